"""Writes predictions as CSV, one batch at a time."""

import csv
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

import numpy as np

from simba.data.pending import PendingClips
from simba.files import atomic_path, check_replaceable
from simba.progress import progress
from simba.scoring.model import Model
from simba.scoring.runtime import fuse
from simba.scoring.timeline import Segment, Timeline


def as_text(name: str) -> str:
    """Stops a spreadsheet from running a name as a formula."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _sealed(confidence: float, *row: object) -> str:
    """Three digits past the sixth tell a timeline that we wrote from one that a user corrected."""
    return f"{confidence:.6f}{zlib.crc32(repr(list(map(str, row))).encode()) % 1000:03}"


def _is_our_row(header: list[str], row: list[str]) -> bool:
    if "start_frame" in header:
        start, end, name, confidence = (row[header.index(key)] for key in Segment._fields[:4])
        return confidence == _sealed(float(confidence[:-3]), start, end, name)
    first = header.index("confidence") + 1
    scores = dict(zip(header[first:], map(float, row[first:]), strict=True))
    best = max(scores.values())
    return (
        float(row[first - 1])
        == best
        == scores.get(row[first - 2], None if row[first - 2] else best)
    )


def _are_our_scores(path: Path) -> bool:
    with path.open(encoding="utf-8", newline="") as file, suppress(ValueError, csv.Error):
        rows = csv.reader(file)
        header = next(rows)
        if header[:1] == ["clip"] and {"prediction", "confidence"} <= set(header):
            return all(len(row) == len(header) and _is_our_row(header, row) for row in rows)
    return False


@contextmanager
def output_file(path: Path | None) -> Iterator[TextIO]:
    """Standard output, or a file that replaces only earlier scores, and only once it is whole."""
    if path is None:
        yield sys.stdout
        return
    check_replaceable(path, _are_our_scores)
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
            row = start, end, as_text(name)
            writer.writerow([as_text(clip.name), *row, _sealed(confidence, *row)])
