"""Writes predictions as CSV, one batch at a time."""

import csv
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from simba.data.pending import PendingClips
from simba.errors import SimbaError
from simba.files import atomic_path
from simba.progress import progress
from simba.scoring.model import Model
from simba.scoring.runtime import fuse
from simba.scoring.timeline import Segment, Timeline


def as_text(name: str) -> str:
    """Stops a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


@contextmanager
def output_file(path: Path | None) -> Iterator[TextIO]:
    """Standard output, or a file that replaces only earlier scores, and only once it is whole."""
    if path is None:
        yield sys.stdout
        return
    if path.exists():
        with path.open("rb") as old:
            if not b"clip,".startswith(old.read(5)):
                raise SimbaError(f"{path} exists and holds no scores. Choose another --out.")
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        yield file


def write_scores(model: Model, source: PendingClips, file: TextIO) -> None:
    classes = [as_text(name) for name in model.classes]
    names: deque[str] = deque()

    def keypoints() -> Iterator[np.ndarray]:
        for clip in source.clips(show_progress=False):
            names.append(clip.name)
            yield clip.keypoints

    writer = csv.writer(file, lineterminator="\n")
    for number, scores in enumerate(model.score_batches(keypoints(), source.count)):
        if number == 0:  # Not before, so that a refused input leaves no output.
            writer.writerow(["clip", "prediction", "confidence", *classes])
        for row in fuse(scores):
            values = [f"{value:.6g}" for value in (row.max(), *row.tolist())]
            writer.writerow([as_text(names.popleft()), classes[row.argmax()], *values])


def write_segments(model: Model, source: PendingClips, file: TextIO, threshold: float) -> None:
    writer, timeline = (
        csv.writer(file, lineterminator="\n"),
        Timeline(model, threshold, cleaned=True),
    )
    for number, clip in enumerate(source.clips(show_progress=False)):
        with progress(clip.name, None, iterable=clip.keypoints, unit="frame") as frames:
            segments = timeline.extend(frames) + timeline.finish()
        if number == 0:
            writer.writerow(["clip", *Segment._fields])
        for start, end, name, confidence in segments:
            writer.writerow([as_text(clip.name), start, end, as_text(name), f"{confidence:.6g}"])
