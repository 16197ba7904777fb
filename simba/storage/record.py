"""The record of a model's training. Loading and scoring a model never read it."""

import base64
from typing import Any, Self

import numpy as np
from pydantic import ConfigDict, field_validator

from simba.data.splits import Selection
from simba.schema import Record
from simba.settings import TrainSettings
from simba.storage.card import Card


class TrainingData(Record):
    """The part that evaluation needs. It passes over whatever a later release has added."""

    model_config = ConfigDict(extra="ignore")

    selection: Selection = Selection()
    data: str = ""
    """A digest of the training and test clips."""
    trained_on: str = ""
    """The training clips' fingerprints, as base64 of little-endian uint64."""

    @field_validator("selection", mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        known = Selection.model_fields
        return {k: v for k, v in given.items() if k in known} if isinstance(given, dict) else given

    @classmethod
    def of(cls, card: Card, origin: object = "The model") -> Self:
        return cls.parse(card.training, f"{origin}'s record of its training")

    def fingerprints(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.trained_on), "<u8")

    def saw(self, fingerprints: np.ndarray) -> np.ndarray:
        """Which of these clips were trained on."""
        return np.isin(fingerprints, self.fingerprints())


class TrainingRecord(TrainingData):
    """All of it, for training and resuming. A setting that it lacks has its default."""

    model_config = ConfigDict(extra="forbid")

    train: TrainSettings = TrainSettings()
    seed: int = 0
    init: str | None = None
    """A digest of the weights that were fine-tuned."""
    unmirrored: tuple[str, ...] = ()
    """The classes that `train.mirror=auto` found to be tied to a side."""


def pack_fingerprints(fingerprints: np.ndarray) -> str:
    return base64.b64encode(np.unique(fingerprints).astype("<u8").tobytes()).decode()


def recipe_differences(old: Card, new: Card, origin: object) -> list[str]:
    """Leaves out the stream, the precision, and whatever the data's digest stands for."""
    measured: tuple[str, ...] = ("body_size", "least_motion", "class_frames", "poses", "trained_on")
    measured += ("familiar", "rate", "background", "held_out", "unmirrored")
    ignored = ("streams", "training", "train.precision", "selection", *measured)
    records = TrainingRecord.of(old, origin), TrainingRecord.of(new)
    lines = old.differences(new) + records[0].differences(records[1])
    return [line for line in lines if not line.startswith(ignored)]
