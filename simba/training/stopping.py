"""Requests to checkpoint and stop: SIGTERM, or the file that a SLURM job's signal creates."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

STOP_FILE_VARIABLE = "SIMBA_STOP_FILE"


class StoppedError(Exception):
    """Training stopped on request, after a checkpoint."""


def stop_file_exists() -> bool:
    return os.path.exists(os.environ.get(STOP_FILE_VARIABLE, ""))


@contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    received: list[int] = []
    previous = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield lambda: bool(received) or stop_file_exists()
    finally:
        signal.signal(signal.SIGTERM, previous)
