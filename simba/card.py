"""What a model file says about itself. Free of torch, so that every runtime shares it."""

import base64
import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from pydantic import Field
from safetensors import SafetensorError, safe_open

from simba.data.clips import Signature
from simba.data.poses import Poses
from simba.data.sampling import Preprocessing
from simba.data.splits import Selection
from simba.errors import SimbaError, suggestion
from simba.models.architecture import STREAMS, Architecture, Stream
from simba.schema import Versioned
from simba.settings import TrainSettings

METADATA_KEY = "simba"
MODEL_FILE, METRICS_FILE = "model.safetensors", "metrics.jsonl"


class Card(Versioned):
    format: int = 4
    """Earlier formats lack some of `train`'s settings, and mean their defaults."""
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
    train: TrainSettings
    seed: int
    selection: Selection
    data: str
    """A digest of the training and test clips."""
    init: str | None = None
    """A digest of the weights that were fine-tuned."""
    trained_on: str
    """The training clips' fingerprints, as base64 of little-endian uint64."""

    @property
    def input_shape(self) -> tuple[int, int, int, int]:
        """Of one sampled clip: frames, persons, joints and coordinates."""
        return self.preprocess.frames, *self.signature.frame_shape

    @property
    def activation_values(self) -> int:
        """In one clip's widest activation."""
        return self.model.channels * math.prod(self.input_shape[:3])

    def saw(self, fingerprints: np.ndarray) -> np.ndarray:
        """Which of these clips were trained on."""
        return np.isin(fingerprints, self.fingerprints())

    def fingerprints(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self.trained_on), "<u8")

    def for_streams(self, *streams: Stream) -> "Card":
        return self.model_copy(update={"streams": streams})

    def recipe_differences(self, other: "Card") -> list[str]:
        """Leaves out the stream, the precision, and whatever the data's digest stands for."""
        measured = ("body_size", "least_motion", "class_frames", "poses", "trained_on")
        ignored = ("streams", "train.precision", "selection", *measured)
        return [line for line in self.differences(other) if not line.startswith(ignored)]


def fused_card(cards: Collection[Card]) -> Card:
    return next(iter(cards)).for_streams(*(card.streams[0] for card in cards))


def pack_fingerprints(fingerprints: np.ndarray) -> str:
    return base64.b64encode(np.unique(fingerprints).astype("<u8").tobytes()).decode()


@contextmanager
def open_tensors(path: Path, framework: str = "numpy") -> Iterator[safe_open]:
    """Mapping the file would open it twice, and a running job may replace it in between."""
    try:
        with safe_open(path, framework, backend="pread") as file:
            if METADATA_KEY not in (file.metadata() or {}):
                raise SimbaError(f"{path} was not written by Simba.")
            yield file
    except SafetensorError as error:
        raise SimbaError(f"{path} is damaged or is no safetensors file ({error}).") from None


def read_card(path: Path) -> Card:
    with open_tensors(path) as file:
        return Card.from_json(file.metadata()[METADATA_KEY], path)


def pick_streams(
    have: Sequence[Stream], wanted: Sequence[str] | None, origin: Path
) -> list[Stream]:
    for stream in wanted or ():
        if stream not in have:
            raise SimbaError(f"{origin} has no stream {stream}. {suggestion(stream, have)}")
    return [stream for stream in have if not wanted or stream in wanted]


def read_cards(path: Path, streams: Sequence[str] | None = None) -> dict[Path, Card]:
    """The weight files of a run folder, a stream's folder or a single file."""
    if not path.exists():
        raise SimbaError(f"{path} does not exist.")
    if path.is_file() or (path / MODEL_FILE).is_file():
        file = path if path.is_file() else path / MODEL_FILE
        card = read_card(file)
        pick_streams(card.streams, streams, path)
        return {file: card}
    started = [stream for stream in STREAMS if (path / stream).is_dir()]
    if not started:
        raise SimbaError(f"{path} is not a run folder: it has no <stream>/{MODEL_FILE}.")
    cards: dict[Path, Card] = {}
    for stream in pick_streams(started, streams, path):
        if not (file := path / stream / MODEL_FILE).is_file():
            raise SimbaError(
                f"The {stream} stream of {path} is unfinished. Run the same training command "
                "again, or name the finished streams with --streams."
            )
        cards[file] = read_card(file)
        first = next(iter(cards.values()))
        for line in first.differences(cards[file]):
            if line.startswith(("classes", "signature", "preprocess", "data")):
                raise SimbaError(f"{file} cannot be fused with the other streams: {line}.")
    return cards
