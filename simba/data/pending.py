"""Clips that have been found but not yet read, and reading them in parallel."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

import numpy as np

from simba.data.clips import MAX_FRAMES, Clip, Signature, counted, name_matcher
from simba.data.description import Description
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
    derive: bool = False
    """The bones are to be measured in the data."""
    description: Description = field(default_factory=Description)
    labels: Path | None = None
    between: str | None = None
    """The class of the stretches that have no label."""
    fps: float | None = None
    untrimmed: bool = False
    """Recordings stay whole, whatever labels they have."""
    each_person: bool = False
    """For a model of one person, each tracked person becomes a clip."""

    @property
    def wanted_layout(self) -> Layout | None:
        return self.layout or (self.model.layout if self.model else None)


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
    notes: Sequence[str] = ()
    """How the files were read."""
    by_person: bool = False
    """Some clips are one person of several."""
    threaded: bool = True
    """False where loading a clip is mostly Python, which threads would only slow."""
    relabelled: bool = False
    """`Options.labels` has been applied."""

    def clips(self, show_progress: bool = True) -> Iterator[Clip]:
        """In order. A bad file is added to `skipped`; if no file is good, that is an error."""
        names: set[tuple[str, str]] = set()
        with progress("Reading", self.count, show_progress) as bar:
            for origin, result in (in_parallel if self.threaded else map)(_attempt, self.jobs):
                bar.update()
                if isinstance(result, str):
                    self.skipped.append(f"{origin} {result}")
                    continue
                if (result.name, result.person) in names:
                    result = replace(result, name=origin)
                names.add((result.name, result.person))
                yield result
        if not names:
            raise nothing_usable(self.name, self.skipped)
        if self.skipped:
            log.warning(
                "Skipped %s:\n%s", counted(len(self.skipped), "input"), listed(self.skipped)
            )

    def first(self, glob: str) -> Clip:
        matches, example = name_matcher([glob]), ""
        for clip in self.clips():
            if matches(example := clip.name):
                return clip
        raise SimbaError(f"{glob} matches no clip of {self.name}. One is named {example}.")


def listed(reasons: Sequence[str], most: int = LISTED_SKIPS) -> str:
    """Only the first reason that comes with a description to start from keeps it."""
    first = next((reason for reason in reasons if "\n" in reason), None)
    lines = [reason if reason is first else reason.partition("\n")[0] for reason in reasons[:most]]
    more = [f"and {len(reasons) - most} more"] if len(reasons) > most else []
    return indent("\n".join([*lines, *more]), "  ")


def sentence(text: str) -> str:
    return text if "\n" in text else f"{text}."


def nothing_usable(name: str, reasons: Sequence[str]) -> SimbaError:
    if len(reasons) == 1:
        return SimbaError(sentence(reasons[0]))
    return SimbaError(f"{name} holds no usable clip.\n{listed(reasons, 5)}".strip())


def check_keypoints(keypoints: np.ndarray) -> None:
    if not 1 <= len(keypoints) <= MAX_FRAMES:
        raise SimbaError(f"has {len(keypoints):,} frames; a clip has 1 to {MAX_FRAMES:,}")
    largest = np.maximum(keypoints.max(), -keypoints.min())
    if not largest <= MAX_COORDINATE:
        raise SimbaError(f"has the coordinate {largest:g}; the limit is {MAX_COORDINATE:g}")
    if largest == 0:
        raise SimbaError("shows no person")


def _attempt(job: Job) -> tuple[str, Clip | str]:
    try:
        clip = job.load()
        check_keypoints(clip.keypoints)
    except SimbaError as error:
        return job.origin, str(error)
    return job.origin, clip


def in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """In order. Keeps a bounded number of items ahead of the consumer."""
    threads, waiting = min(MAX_THREADS, os.cpu_count() or 1), iter(items)
    running: deque[Future[list[Result]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        while task := list(islice(waiting, JOBS_PER_TASK)):
            running.append(pool.submit(lambda own: list(map(function, own)), task))
            if len(running) > 2 * threads:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()
