"""What a model file says about itself. Free of torch, so that every runtime shares it."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, model_validator

from simba.data.clips import Signature
from simba.data.familiarity import Familiar
from simba.data.poses import Poses
from simba.data.sampling import Preprocessing
from simba.errors import SimbaError, suggestion
from simba.models.architecture import Architecture, Stream
from simba.schema import Versioned
from simba.storage.calibration import HeldOut, best_sharpness

METADATA_KEY, CHECKSUM_KEY = "simba", "simba.checksum"
MODEL_FILE, METRICS_FILE = "model.safetensors", "metrics.jsonl"
_TRAINING_KEYS_BEFORE_4 = ("train", "seed", "selection", "data", "init", "trained_on")


class Card(Versioned):
    """What scoring needs. A new setting of training is no new format."""

    format: int = 5
    checksum_since: ClassVar[int] = 4
    streams: tuple[Stream, ...] = Field(min_length=1)
    classes: tuple[str, ...]
    signature: Signature
    preprocess: Preprocessing
    model: Architecture
    body_size: float
    """Typical of the training clips, in their unit."""
    least_motion: float
    """Of the calmest twentieth of the training clips."""
    class_frames: tuple[int, ...]
    """Each class's median length."""
    poses: Poses
    familiar: Familiar | None = None
    rate: float | None = None
    """The training clips' frames a second, where they said."""
    background: str | None = None
    """The class of the stretches between actions, which a timeline leaves unlabelled."""
    held_out: dict[Stream, HeldOut] = {}  # noqa: RUF012
    training: dict[str, Any] = {}  # noqa: RUF012
    """Carried as it is; `record.py` reads it."""

    @model_validator(mode="before")
    @classmethod
    def _from_earlier_formats(cls, values: Any) -> Any:
        if not isinstance(values, dict) or "train" not in values:
            return values
        record = {key: values[key] for key in _TRAINING_KEYS_BEFORE_4 if key in values}
        others = {key: value for key, value in values.items() if key not in record}
        return others | {"format": cls.model_fields["format"].default, "training": record}

    @property
    def sharpness(self) -> float:
        """The power that calibrates the fused probabilities of these streams."""
        return best_sharpness([self.held_out.get(stream) for stream in self.streams])

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        """Of one sampled clip: frames, persons, joints and coordinates."""
        return self.preprocess.frames, *self.signature.frame_shape

    @property
    def activation_values(self) -> int:
        """About as many as one clip's widest activation has."""
        return self.model.channels * math.prod(self.input_shape[:3])

    def for_streams(self, *streams: Stream) -> "Card":
        return self.model_copy(update={"streams": streams})


def pick_streams(
    have: Sequence[Stream], wanted: Sequence[str] | None, origin: Path
) -> list[Stream]:
    for stream in wanted or ():
        if stream not in have:
            raise SimbaError(f"{origin} has no stream {stream}. {suggestion(stream, have)}")
    return [stream for stream in have if not wanted or stream in wanted]
