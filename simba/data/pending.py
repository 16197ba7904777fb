"""Clips that have been found but not yet read, and reading them in parallel."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from simba.data.clips import MAX_FRAMES, Clip, Signature, name_matcher
from simba.errors import SimbaError
from simba.layouts import Layout
from simba.progress import progress

log = logging.getLogger(__name__)

MAX_COORDINATE = 1e9
MAX_THREADS = 8
JOBS_PER_TASK = 8
LISTED_SKIPS = 20


@dataclass(frozen=True)
class Options:
    """What the user, or the model that will score the clips, says about them."""

    layout: Layout | None = None
    persons: int | None = None
    columns: str | None = None
    """The values of one joint: `xy`, `xyc`, `xyz` or `xyzc`, where c is a confidence."""
    model: Signature | None = None


class Job(NamedTuple):
    origin: str
    """Names the file in messages."""
    load: Callable[[], Clip]
    """Raises SimbaError with a reason that reads on from the origin."""


@dataclass
class PendingClips:
    name: str
    signature: Signature
    classes: Sequence[str]
    jobs: Iterable[Job]
    count: int
    skipped: list[str] = field(default_factory=list)

    def clips(self, show_progress: bool = True) -> Iterator[Clip]:
        """In order. A bad file is added to `skipped`; if no file is good, that is an error."""
        usable = 0
        with progress("Reading", self.count, show_progress) as bar:
            for result in _in_parallel(self.jobs):
                bar.update()
                if isinstance(result, Clip):
                    usable += 1
                    yield result
                else:
                    self.skipped.append(result)
        if not usable:
            raise nothing_usable(self.name, self.skipped)
        if self.skipped:
            log.warning("Skipped %d file(s):\n%s", len(self.skipped), listed(self.skipped))

    def first(self, glob: str) -> Clip:
        matches, example = name_matcher([glob]), ""
        for clip in self.clips():
            if matches(example := clip.name):
                return clip
        raise SimbaError(f"{glob} matches no clip of {self.name}. One is named {example}.")


def listed(reasons: Sequence[str], most: int = LISTED_SKIPS) -> str:
    more = [f"and {len(reasons) - most} more"] if len(reasons) > most else []
    return "\n".join(f"  {line}" for line in [*reasons[:most], *more])


def nothing_usable(name: str, reasons: Sequence[str]) -> SimbaError:
    if len(reasons) == 1:
        return SimbaError(f"{reasons[0]}.")
    return SimbaError(f"{name} holds no usable clip.\n{listed(reasons, 5)}".strip())


def check_keypoints(keypoints: np.ndarray) -> None:
    if not 1 <= len(keypoints) <= MAX_FRAMES:
        raise SimbaError(f"has {len(keypoints):,} frames; a clip has 1 to {MAX_FRAMES:,}")
    largest = np.abs(keypoints).max()
    if not largest <= MAX_COORDINATE:
        raise SimbaError(f"has the coordinate {largest:g}; the limit is {MAX_COORDINATE:g}")
    if largest == 0:
        raise SimbaError("shows no person")


def _attempt(job: Job) -> Clip | str:
    try:
        clip = job.load()
        check_keypoints(clip.keypoints)
    except SimbaError as error:
        return f"{job.origin} {error}"
    return clip


def _in_parallel(jobs: Iterable[Job]) -> Iterator[Clip | str]:
    """Keeps a bounded number of jobs ahead of the consumer."""
    threads, waiting = min(MAX_THREADS, os.cpu_count() or 1), iter(jobs)
    running: deque[Future[list[Clip | str]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while task := list(islice(waiting, JOBS_PER_TASK)):
            running.append(pool.submit(list, map(_attempt, task)))
            if len(running) > 2 * threads:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
