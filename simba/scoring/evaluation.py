"""Accuracy on labelled clips."""

import logging
from typing import Any

import numpy as np
from tabulate import tabulate

from simba.data.clips import name_key
from simba.data.dataset import Dataset
from simba.data.splits import Selection, Split, protocols
from simba.errors import SimbaError
from simba.scoring.runtime import fuse
from simba.storage.card import Card
from simba.storage.record import TrainingData

log = logging.getLogger(__name__)


def clips_to_test(
    card: Card, dataset: Dataset, split: str | None, globs: tuple[str, ...]
) -> np.ndarray:
    """The clips that training tested on; of other data its test split, or else all of it."""
    catalogue, record = dataset.catalogue, TrainingData.of(card)
    trained_with = record.selection
    if not split and not globs:
        try:
            same = Split.choose(catalogue, trained_with)
            if same.digest(catalogue) == record.data:
                return same.test
        except SimbaError:
            pass  # The selection does not even apply, so this is other data.
    if not split and trained_with.split in protocols(catalogue):
        split = trained_with.split
    extends = set(card.classes) <= set(dataset.classes[: trained_with.first_classes])
    selection = Selection(
        split=split, test=globs, first_classes=trained_with.first_classes if extends else None
    )
    chosen = Split.choose(catalogue, selection)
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


def accuracies(
    card: Card, dataset: Dataset, clips: np.ndarray, scores: np.ndarray
) -> dict[str, Any]:
    """`scores` is (clips, streams, classes). `unseen` leaves out clips that were trained on."""
    labels = model_labels(card, dataset, clips)
    unseen = ~TrainingData.of(card).saw(dataset.catalogue.fingerprints[clips])

    def top1(probabilities: np.ndarray) -> dict[str, float | None]:
        right = probabilities.argmax(1) == labels
        return {
            "top1": float(right.mean()),
            "top1_unseen": float(right[unseen].mean()) if unseen.any() else None,
        }

    return {
        **top1(fuse(scores)),
        "clips": len(clips),
        "clips_unseen": int(unseen.sum()),
        "streams": {stream: top1(scores[:, n]) for n, stream in enumerate(card.streams)},
    }


def format_results(results: dict[str, Any]) -> str:
    headers = {"top1": f"top-1 on {results['clips']} clips"}
    if copies := results["clips"] - results["clips_unseen"]:
        headers["top1_unseen"] = f"without the {copies} that were trained on"
    rows = [
        [name, *("-" if row[key] is None else f"{row[key]:.2%}" for key in headers)]
        for name, row in (*results["streams"].items(), ("fused", results))
    ]
    return tabulate(
        rows, ["stream", *headers.values()], colalign=["left", *["right"] * len(headers)]
    )
