"""`report.html`: one page that needs no script and no network."""

import base64
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from simba.data.dataset import Dataset
from simba.files import write_atomically
from simba.scoring.evaluation import model_labels, percent
from simba.scoring.metrics import NO_ANSWER, answers
from simba.storage.calibration import fuse
from simba.storage.card import METRICS_FILE, MODEL_FILE, Card
from simba.viewing.animation import animate

MARK = b'<meta name="generator" content="Simba">'
MISTAKES = 12
MATRIX_CLASSES = 150  # Past this, the matrix shows the classes with the most errors.
CURVES = {
    "loss": "Training loss",
    "train_top1": "Training top-1",
    "validation_loss": "Validation loss",
    "validation_top1": "Validation top-1",
}
TICKS = 5


def _round_step(top: float, whole: bool) -> float:
    """1, 2 or 5 times a power of ten, so that at most `TICKS` of them reach `top`."""
    power = 10.0 ** math.floor(math.log10(top / TICKS))
    step = next(n * power for n in (1, 2, 5, 10) if n * power * TICKS >= top - 1e-9)
    return max(1, step) if whole else step


def _curves(run: Path, card: Card) -> list[dict[str, Any]]:
    """Each chart's lines, as points in a unit square."""
    files = {stream: run / stream / METRICS_FILE for stream in card.streams}
    if run.name == MODEL_FILE or (run / MODEL_FILE).exists():
        files = {card.streams[0]: (run if run.is_dir() else run.parent) / METRICS_FILE}
    history = {
        stream: lines
        for stream, path in files.items()
        if path.is_file() and (lines := list(map(json.loads, path.read_bytes().splitlines())))
    }
    charts = []
    for key, title in CURVES.items() if history else ():
        if not (every := [line for lines in history.values() for line in lines if key in line]):
            continue
        top, epochs = max(1, *(line[key] for line in every)), max(line["epoch"] for line in every)
        step, stride = _round_step(top, whole=False), int(_round_step(epochs, whole=True))
        levels = [step * n for n in range(math.ceil(top / step - 1e-9) + 1)]
        points = {
            stream: [
                (line["epoch"] / epochs, line[key] / levels[-1]) for line in lines if key in line
            ]
            for stream, lines in history.items()
        }
        charts.append({
            "title": title, "lines": points,
            "levels": {f"{level:g}": level / levels[-1] for level in levels},
            "epochs": {epoch: epoch / epochs for epoch in range(0, epochs + 1, stride)},
        })  # fmt: skip
    return charts


def _classes(card: Card, labels: np.ndarray, predicted: np.ndarray) -> list[dict[str, Any]]:
    """Those with test clips, worst first."""
    rows = []
    for label in np.unique(labels):
        own = predicted[labels == label]
        wrong = np.bincount(own[(own != label) & (own != NO_ANSWER)], minlength=1)
        rows.append({
            "label": label, "clips": len(own), "top1": (own == label).mean(),
            "rival": card.classes[wrong.argmax()], "rival_clips": wrong.max(),
        })  # fmt: skip
    return sorted(rows, key=lambda row: row["top1"])


def _matrix(card: Card, labels: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
    labels, predicted = labels[predicted != NO_ANSWER], predicted[predicted != NO_ANSWER]
    wrong, count = labels != predicted, len(card.classes)
    errors = np.bincount(np.append(labels[wrong], predicted[wrong]), minlength=count)
    shown = np.sort(np.argsort(-errors, kind="stable")[:MATRIX_CLASSES])
    rows = [np.bincount(predicted[labels == label], minlength=count) for label in shown]
    return {
        "labels": shown.tolist(),
        "rows": [(row[shown].tolist(), max(1, row.sum())) for row in rows],
    }


def write_report(
    path: Path,
    model_path: Path,
    card: Card,
    dataset: Dataset,
    clips: np.ndarray,
    scores: np.ndarray,
    results: dict[str, Any],
) -> None:
    """`scores` is (clips, streams, classes)."""
    labels, fused = model_labels(card, dataset, clips), fuse(scores, card.sharpness)
    predicted, confidence = answers(fused), fused.max(1)
    wrong, mistakes = np.flatnonzero((predicted != labels) & (predicted != NO_ANSWER)), []
    for n in wrong[np.argsort(-confidence[wrong], kind="stable")][:MISTAKES]:
        clip = dataset[int(clips[n])]
        gif = animate(clip.keypoints, card.signature.layout, size=150, most_frames=48)
        mistakes.append({
            "name": clip.name, "label": labels[n], "predicted": predicted[n],
            "confidence": confidence[n], "gif": base64.b64encode(gif).decode(),
        })  # fmt: skip
    templates = Environment(
        loader=PackageLoader("simba.viewing", "."), autoescape=True, undefined=StrictUndefined,
        trim_blocks=True, lstrip_blocks=True,
    )  # fmt: skip
    templates.filters["percent"] = percent
    page = templates.get_template("report.html.jinja").render(
        title=model_path.resolve().name, data=Path(dataset.name).name, card=card,
        results=results, curves=_curves(model_path, card),
        classes=_classes(card, labels, predicted), matrix=_matrix(card, labels, predicted),
        mistakes=mistakes, wrong=len(wrong),
    )  # fmt: skip
    write_atomically(path, page)
