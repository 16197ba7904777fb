"""Requests to checkpoint and stop: SIGTERM, or the file that a SLURM job's signal creates."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

from simba.errors import SimbaError

STOP_FILE_VARIABLE = "SIMBA_STOP_FILE"

SigtermWatch = Callable[[], AbstractContextManager[Callable[[], bool]]]
"""While it is open, what it yields tells whether the process was told to end."""


def no_watch() -> AbstractContextManager[Callable[[], bool]]:
    return nullcontext(lambda: False)


class StoppedError(Exception):
    """Training stopped on request, after a checkpoint."""


EARLY_ENDS = (StoppedError, SimbaError, OSError)
"""After one of these the run's other streams write their checkpoints, and stop too."""


def raise_the_cause(problems: Iterable[BaseException | None]) -> None:
    """Of streams that ended together. A failure is what made the others stop."""
    stops = []
    for problem in filter(None, problems):
        if not isinstance(problem, StoppedError):
            raise problem
        stops.append(str(problem))
    if stops:
        raise StoppedError(" ".join(dict.fromkeys(stops)))


def stop_file_exists() -> bool:
    return os.path.exists(os.environ.get(STOP_FILE_VARIABLE, ""))
