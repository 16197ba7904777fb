"""Starts a run from a trained model."""

import hashlib
import logging
from pathlib import Path

import numpy as np
from torch import Tensor, nn

from simba.errors import SimbaError
from simba.models.architecture import Architecture, parts_of
from simba.storage.card import Card
from simba.storage.reading import read_streams
from simba.storage.record import TrainingData
from simba.storage.weights import build_network, load_weights, tensors_of

log = logging.getLogger(__name__)


def _axes_of_the_classes(card: Card, state: dict[str, Tensor]) -> dict[str, int]:
    """The head is whatever grows with another class."""
    larger = build_network(card.model_copy(update={"classes": (*card.classes, "")})).state_dict()
    return {
        key: axis
        for key, tensor in state.items()
        for axis, size in enumerate(tensor.shape)
        if larger[key].shape[axis] != size
    }


class Pretrained:
    def __init__(self, path: Path, sizes: Architecture) -> None:
        self.files = read_streams(path)
        self.card = self.files[0].card
        if differences := self.card.model.differences(sizes):
            raise SimbaError(
                f"Fine-tuning keeps the sizes of {path}, not {'; '.join(differences)}."
            )

    def digest(self) -> str:
        digest = hashlib.sha256()
        for file in self.files:
            digest.update(file.content)
        return digest.hexdigest()[:16]

    def fingerprints(self) -> np.ndarray:
        return TrainingData.of(self.card).fingerprints()

    def initialise(self, network: nn.Module, card: Card) -> None:
        """From the same stream where the model has it, and otherwise from its first."""
        file = next((f for f in self.files if f.card.streams == card.streams), self.files[0])
        if len(parts_of(file.card.streams[0])) != len(parts_of(card.streams[0])):
            raise SimbaError(
                f"{file.path} cannot start {card.streams[0]}: give streams=... as it has."
            )
        weights, fresh = tensors_of(file), network.state_dict()
        known = [(new, name) for new, name in enumerate(card.classes) if name in self.card.classes]
        for key, axis in _axes_of_the_classes(card, fresh).items():
            for new, name in known:
                old = weights[key].select(axis, self.card.classes.index(name))
                fresh[key].select(axis, new).copy_(old)
            weights[key] = fresh[key]
        load_weights(network, weights, file.path)
        log.info(
            "%s starts from %s. Kept: the whole body, and the head of %d class(es) "
            "that it knew. Reset: the head of %d new class(es), and the optimiser.",
            card.streams[0], file.path, len(known), len(card.classes) - len(known),
        )  # fmt: skip
