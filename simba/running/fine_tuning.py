"""Starts a run from a trained model."""

import hashlib
import logging
from pathlib import Path

import numpy as np
from torch import nn

from simba.card import Card, read_cards
from simba.errors import SimbaError
from simba.models.architecture import Architecture
from simba.models.weights import read_weights

log = logging.getLogger(__name__)


class Pretrained:
    def __init__(self, path: Path, sizes: Architecture) -> None:
        self.cards = read_cards(path)
        self.card = next(iter(self.cards.values()))
        if differences := self.card.model.differences(sizes):
            raise SimbaError(
                f"Fine-tuning keeps the sizes of {path}, not {'; '.join(differences)}."
            )

    def digest(self) -> str:
        digest = hashlib.sha256()
        for path in self.cards:
            digest.update(path.read_bytes())
        return digest.hexdigest()[:16]

    def fingerprints(self) -> np.ndarray:
        return self.card.fingerprints()

    def initialise(self, network: nn.Module, card: Card) -> None:
        """From the same stream where the model has it, and otherwise from its first."""
        same = (path for path, old in self.cards.items() if old.streams == card.streams)
        path = next(same, next(iter(self.cards)))
        weights, fresh = read_weights(path), network.state_dict()
        known = [(new, name) for new, name in enumerate(card.classes) if name in self.card.classes]
        for key in ("head.weight", "head.bias"):
            for new, name in known:
                fresh[key][new] = weights[key][self.card.classes.index(name)]
            weights[key] = fresh[key]
        network.load_state_dict(weights)
        log.info(
            "%s starts from %s. Kept: the input norm, all %d layers, and the head of %d class(es) "
            "that it knew. Reset: the head of %d new class(es), and the optimiser.",
            card.streams[0], path, card.model.layers, len(known), len(card.classes) - len(known),
        )  # fmt: skip
