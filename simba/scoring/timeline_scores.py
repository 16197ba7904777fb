"""Scores a timeline against the first and last frames of labelled actions."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from simba.data.clips import Action, name_key
from simba.data.pending import PendingClips
from simba.errors import SimbaError
from simba.scoring.evaluation import percent
from simba.scoring.metrics import precision_and_recall
from simba.scoring.model import Model
from simba.scoring.timeline import Segment


def _overlap(action: Action, segment: Segment) -> int:
    if name_key(action.label) != name_key(segment.prediction):
        return 0
    return max(0, min(action.last, segment.end_frame) - max(action.first, segment.start_frame) + 1)


def _counts(actions: Sequence[Action], segments: Sequence[Segment]) -> Counter[tuple[str, str]]:
    """By class. An action is found if one segment of its class covers half of it."""
    counts = Counter[tuple[str, str]]()
    for action in actions:
        covered = max((_overlap(action, segment) for segment in segments), default=0)
        counts[name_key(action.label), "actions"] += 1
        counts[name_key(action.label), "found"] += 2 * covered > action.last - action.first
    for segment in segments:
        counts[name_key(segment.prediction), "segments"] += 1
        wrong = not any(_overlap(action, segment) for action in actions)
        counts[name_key(segment.prediction), "false_alarms"] += wrong
    return counts


def _right_frames(actions: Sequence[Action], segments: Sequence[Segment], frames: int) -> int:
    labelled, answered = np.zeros((2, frames), bool)
    for action in actions:
        labelled[action.first : action.last + 1] = True
    for segment in segments:
        answered[segment.start_frame : segment.end_frame + 1] = True
    agreed = sum(_overlap(action, segment) for action in actions for segment in segments)
    return agreed + int((~labelled & ~answered).sum())


def _row(counts: Counter[tuple[str, str]], classes: Sequence[str]) -> dict[str, Any]:
    keys = ("actions", "found", "segments", "false_alarms")
    row: dict[str, Any] = {k: sum(counts[name_key(name), k] for name in classes) for k in keys}
    shares = precision_and_recall(row["found"], row["found"] + row["false_alarms"], row["actions"])
    return row | shares


def timeline_results(model: Model, source: PendingClips, threshold: float) -> dict[str, Any]:
    counts, frames, right, recordings = Counter[tuple[str, str]](), 0, 0, 0
    classes = [name for name in model.classes if name != model.card.background]
    for clip in source.clips(show_progress=False):
        if not clip.actions:
            continue
        if unknown := {name_key(a.label) for a in clip.actions} - set(map(name_key, classes)):
            raise SimbaError(f"The labels have classes that the model lacks: {min(unknown)}.")
        segments = model.segments(clip, threshold)
        counts.update(_counts(clip.actions, segments))
        right += _right_frames(clip.actions, segments, len(clip.keypoints))
        frames, recordings = frames + len(clip.keypoints), recordings + 1
    if not recordings:
        raise SimbaError("--timeline needs --labels FILE, with each action's start and end.")
    return {
        **_row(counts, classes),
        "frame_accuracy": right / frames,
        "recordings": recordings,
        "classes": {name: _row(counts, [name]) for name in classes},
    }


def format_timeline_results(results: dict[str, Any]) -> str:
    rows = [
        [name, row["actions"], row["found"], row["false_alarms"]]
        + [percent(row[key]) for key in ("precision", "recall", "f1")]
        for name, row in (*results["classes"].items(), ("all", results))
    ]
    headers = ["class", "actions", "found", "false alarms", "precision", "recall", "F1"]
    table = tabulate(rows, headers, disable_numparse=[0], colalign=["left", *["right"] * 6])
    return f"{table}\n\n{results['frame_accuracy']:.1%} of the frames have the right label."
