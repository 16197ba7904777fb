"""Writes predictions as CSV, one batch at a time."""

import csv
import logging
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from simba.data.clips import Clip, at_most
from simba.data.pending import PendingClips
from simba.files import atomic_path, check_replaceable
from simba.scoring.evaluation import unanswered_note
from simba.scoring.metrics import NO_ANSWER, answers
from simba.scoring.model import CLIPS_DIAGNOSED, Model
from simba.scoring.timeline import Segment

log = logging.getLogger(__name__)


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


def _names(clip: Clip, source: PendingClips) -> list[str]:
    return [as_text(clip.name), *[as_text(clip.person)] * source.by_person]


def write_scores(model: Model, source: PendingClips, file: TextIO, check: bool) -> None:
    classes, clips = [as_text(name) for name in model.classes], source.clips(show_progress=False)
    first, waiting, unanswered = list(islice(clips, CLIPS_DIAGNOSED)), deque[Clip](), []
    if check:
        model.check([clip.keypoints for clip in first])

    def keypoints() -> Iterator[np.ndarray]:
        for clip in chain(first, clips):
            waiting.append(clip)
            yield clip.keypoints

    writer = csv.writer(file, lineterminator="\n")
    for number, scores in enumerate(model.score_batches(keypoints(), source.count)):
        if number == 0:  # Not before, so that a refused input leaves no output.
            writer.writerow(
                ["clip", *["person"] * source.by_person, "prediction", "confidence", *classes]
            )
        fused = model.fuse(scores)
        for row, answer in zip(fused.tolist(), answers(fused), strict=True):
            clip, values = waiting.popleft(), [f"{value:.6g}" for value in (max(row), *row)]
            unanswered += [clip.name] * int(answer == NO_ANSWER)
            writer.writerow(
                [*_names(clip, source), "" if answer == NO_ANSWER else classes[answer], *values]
            )
    if unanswered:
        log.warning("%s", unanswered_note(unanswered))


def write_segments(
    model: Model, source: PendingClips, file: TextIO, threshold: float, check: bool
) -> None:
    writer = csv.writer(file, lineterminator="\n")
    timed = False
    for number, clip in enumerate(source.clips(show_progress=False)):
        if check and number == 0:
            pieces = np.array_split(
                clip.keypoints, -(-len(clip.keypoints) // max(model.card.class_frames))
            )
            model.check([piece for piece in at_most(CLIPS_DIAGNOSED, pieces) if piece.any()])
        segments = model.segments(clip, threshold)
        if number == 0:
            timed = clip.rate is not None
            seconds = ["start_seconds", "end_seconds"] * timed
            writer.writerow(["clip", *["person"] * source.by_person, *Segment._fields, *seconds])
        for segment in segments:
            row = *segment[:2], as_text(segment.prediction)
            ends = segment.start_seconds, segment.end_seconds
            seconds = ["" if end is None else f"{end:.3f}" for end in ends] * timed
            writer.writerow(
                [*_names(clip, source), *row, _sealed(segment.confidence, *row), *seconds]
            )
