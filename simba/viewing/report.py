"""`report.html`: one page that needs no script and no network."""

import base64
import json
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from simba.data.dataset import Dataset
from simba.files import write_atomically
from simba.scoring.evaluation import accuracies, model_labels
from simba.scoring.runtime import fuse
from simba.storage.card import METRICS_FILE, MODEL_FILE, Card
from simba.viewing.animation import animate

MARK = b'<meta name="generator" content="Simba">'
MISTAKES = 12
MATRIX_CLASSES = 150  # Past this, the matrix shows the classes with the most errors.
CURVES = {"loss": "Training loss", "train_top1": "Training top-1"}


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
        every = [line for lines in history.values() for line in lines]
        top, epochs = max(1, *(line[key] for line in every)), max(line["epoch"] for line in every)
        points = {
            stream: [(line["epoch"] / epochs, line[key] / top) for line in lines]
            for stream, lines in history.items()
        }
        charts.append({"title": title, "top": top, "epochs": epochs, "lines": points})
    return charts


def _classes(card: Card, labels: np.ndarray, predicted: np.ndarray) -> list[dict[str, Any]]:
    """Those with test clips, worst first."""
    rows = []
    for label in np.unique(labels):
        answers = predicted[labels == label]
        wrong = np.bincount(answers[answers != label], minlength=1)
        rows.append({
            "label": label, "clips": len(answers), "top1": (answers == label).mean(),
            "rival": card.classes[wrong.argmax()], "rival_clips": wrong.max(),
        })  # fmt: skip
    return sorted(rows, key=lambda row: row["top1"])


def _matrix(card: Card, labels: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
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
) -> None:
    """`scores` is (clips, streams, classes)."""
    labels, fused = model_labels(card, dataset, clips), fuse(scores)
    predicted, confidence = fused.argmax(1), fused.max(1)
    wrong, mistakes = np.flatnonzero(predicted != labels), []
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
    templates.filters["percent"] = lambda share: "-" if share is None else f"{share:.1%}"
    page = templates.get_template("report.html.jinja").render(
        title=model_path.resolve().name, data=Path(dataset.name).name, card=card,
        results=accuracies(card, dataset, clips, scores), curves=_curves(model_path, card),
        classes=_classes(card, labels, predicted), matrix=_matrix(card, labels, predicted),
        mistakes=mistakes, wrong=len(wrong),
    )  # fmt: skip
    write_atomically(path, page)
