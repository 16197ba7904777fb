"""Figures of how right a model's probabilities are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

NO_ANSWER = -1
CONFIDENCE_BINS = 10
Z_95 = 1.959964


def answers(probabilities: np.ndarray) -> np.ndarray:
    """A clip that the model does not know has the same probability for every class."""
    return np.where(np.ptp(probabilities, axis=-1) > 0, probabilities.argmax(-1), NO_ANSWER)


def wilson_interval(share: float, count: int) -> list[float]:
    """At 95%."""
    weight = Z_95**2 / count
    half = Z_95 * math.sqrt(share * (1 - share) / count + weight / count / 4)
    return [(share + weight / 2 + side * half) / (1 + weight) for side in (-1, 1)]


def calibration_error(confidences: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over bins of confidence."""
    bins = np.minimum((confidences * CONFIDENCE_BINS).astype(int), CONFIDENCE_BINS - 1)
    # Rounded, because the last digits depend on how the clips were divided among ranks.
    return round(float(np.abs(np.bincount(bins, confidences - right)).sum() / len(right)), 4)


def precision_and_recall(hits: int, answered: int, present: int) -> dict[str, float | None]:
    return {
        "precision": hits / answered if answered else None,
        "recall": hits / present if present else None,
        "f1": 2 * hits / (answered + present) if answered + present else None,
    }


def by_class(labels: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    hits, answered, present = (
        np.bincount(own, minlength=len(classes)).tolist()
        for own in (labels[labels == predicted], predicted[predicted != NO_ANSWER], labels)
    )
    rows: dict[str, dict[str, Any]] = {
        name: {**precision_and_recall(*counts), "clips": counts[2]}
        for name, *counts in zip(classes, hits, answered, present, strict=True)
    }
    tested = [row for row in rows.values() if row["clips"]]
    return {
        "balanced_accuracy": float(np.mean([row["recall"] for row in tested])),
        "macro_f1": float(np.mean([row["f1"] for row in tested])),
        "classes": rows,
    }
