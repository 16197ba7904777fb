"""Accuracy on labelled clips."""

import hashlib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from tabulate import tabulate

from simba.data.clips import counted, name_key
from simba.data.dataset import Dataset
from simba.data.groups import related
from simba.data.splits import Selection, Split, protocols
from simba.errors import SimbaError
from simba.scoring import metrics
from simba.storage.calibration import fuse
from simba.storage.card import Card
from simba.storage.record import TrainingData

log = logging.getLogger(__name__)

MOST_NAMED, MOST_CLASSES_SHOWN = 5, 30


def clips_to_test(
    card: Card, dataset: Dataset, split: str | None, globs: tuple[str, ...]
) -> np.ndarray:
    """The clips that training tested on; of other data its test split, or else all of it."""
    catalogue, record = dataset.catalogue, TrainingData.of(card)
    trained_with = record.selection
    if not split and not globs:
        try:
            same = Split.choose(dataset, trained_with)
            if same.digest(catalogue) == record.data:
                return same.test
        except SimbaError:
            pass  # The selection does not even apply, so this is other data.
    if not split and trained_with.split in protocols(catalogue):
        split = trained_with.split
    extends = set(card.classes) <= set(dataset.classes[: trained_with.first_classes])
    selection = Selection(
        split=split,
        test=globs,
        validation=0,
        first_classes=trained_with.first_classes if extends else None,
    )
    chosen = Split.choose(dataset, selection)
    if not chosen.held_out:
        return chosen.test
    log.info("The data has no test split, so all of its labelled clips are scored.")
    return np.union1d(chosen.train, chosen.test)


def model_labels(card: Card, dataset: Dataset, clips: np.ndarray) -> np.ndarray:
    """Matches the clips' classes to the model's by name."""
    places = {name_key(name): place for place, name in enumerate(card.classes)}
    classes = dataset.classes
    names = [classes[label] for label in dataset.catalogue.labels[clips]]
    if unknown := sorted({name for name in names if name_key(name) not in places}):
        raise SimbaError(
            f"{dataset.name} has classes that the model lacks: {', '.join(unknown[:10])}. "
            f"The model's {len(places)} include {', '.join(card.classes[:10])}."
        )
    return np.array([places[name_key(name)] for name in names], int)


def unanswered_note(names: Sequence[str]) -> str:
    more = ", and others" * (len(names) > MOST_NAMED)
    return (
        f"No answer for {counted(len(names), 'clip')} unlike anything that the model was trained "
        f"on: {', '.join(names[:MOST_NAMED])}{more}."
    )


def accuracies(
    card: Card, dataset: Dataset, clips: np.ndarray, scores: np.ndarray, notes: Sequence[str] = ()
) -> dict[str, Any]:
    """`scores` is (clips, streams, classes). `unseen` leaves out clips that were trained on."""
    labels, fused = model_labels(card, dataset, clips), fuse(scores, card.sharpness)
    unseen = ~TrainingData.of(card).saw(dataset.catalogue.fingerprints[clips])

    def top1(probabilities: np.ndarray) -> dict[str, float | None]:
        right = metrics.answers(probabilities) == labels
        return {
            "top1": float(right.mean()),
            "top1_unseen": float(right[unseen].mean()) if unseen.any() else None,
        }

    predicted = metrics.answers(fused)
    unanswered = [dataset.catalogue.names[n] for n in clips[predicted == metrics.NO_ANSWER]]
    independent = len(np.unique(related(dataset, clips)))
    if 2 * independent <= len(clips):
        notes = [
            *notes,
            f"The test clips overlap, and count as {independent}. data.folds tests more.",
        ]
    tested = np.sort(dataset.catalogue.fingerprints[clips]).astype("<u8")
    return {
        **top1(fused),
        "top1_interval": metrics.wilson_interval(float((predicted == labels).mean()), independent),
        "clips": len(clips),
        "clips_unseen": int(unseen.sum()),
        "calibration_error": metrics.calibration_error(fused.max(1), predicted == labels),
        **metrics.by_class(labels, predicted, card.classes),
        "streams": {stream: top1(scores[:, n]) for n, stream in enumerate(card.streams)},
        "unanswered": unanswered,
        "notes": [*notes, *([unanswered_note(unanswered)] if unanswered else [])],
        "test_digest": hashlib.sha256(tested.tobytes()).hexdigest()[:16],
    }


def percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None else f"{share:.{digits}%}"


def _class_table(classes: dict[str, Any]) -> str:
    tested = [(name, row) for name, row in classes.items() if row["clips"]]
    title = "class"
    if len(tested) > MOST_CLASSES_SHOWN:
        title = f"the {MOST_CLASSES_SHOWN} worst classes"
        tested = sorted(tested, key=lambda pair: pair[1]["f1"])[:MOST_CLASSES_SHOWN]
    rows = [
        [name, row["clips"], *(percent(row[key]) for key in ("precision", "recall", "f1"))]
        for name, row in tested
    ]
    headers = [title, "clips", "precision", "recall", "F1"]
    return tabulate(rows, headers, disable_numparse=[0], colalign=["left", *["right"] * 4])


def format_results(results: dict[str, Any]) -> str:
    headers = {"top1": f"top-1 on {results['clips']} clips"}
    if copies := results["clips"] - results["clips_unseen"]:
        headers["top1_unseen"] = f"without the {copies} that were trained on"
    rows = [
        [name, *(percent(row[key], 2) for key in headers)]
        for name, row in (*results["streams"].items(), ("fused", results))
    ]
    low, high = map(percent, results["top1_interval"])
    lines = [
        _class_table(results["classes"]),
        "",
        f"95% confidence interval {low} to {high}, balanced accuracy "
        f"{percent(results['balanced_accuracy'])}, macro F1 {percent(results['macro_f1'])}, "
        f"calibration error {results['calibration_error']:.3f}.",
        *results["notes"],
        "",
        tabulate(rows, ["stream", *headers.values()], colalign=["left", *["right"] * len(headers)]),
    ]
    return "\n".join(lines)
