"""A trained model, with one interface over every runtime."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, get_args

import numpy as np
from tqdm import tqdm

from simba.card import Card, read_cards
from simba.data.clips import Clip, with_persons
from simba.data.readings import array_grids, keypoints_for
from simba.data.sampling import apply_plan, body_size, plan_batch
from simba.data.source import Options, check_keypoints
from simba.errors import SimbaError, suggestion
from simba.settings import Precision

UNIT_TOLERANCE = 10
BRIEF_JOB_CLIPS = 16


class Runtime(Protocol):
    card: Card
    batch_size: int

    def __call__(self, batch: np.ndarray, brief: bool) -> np.ndarray:
        """Maps sampled clips to (clips, streams, classes) probabilities.

        `brief` says that the whole job is too small to be worth waiting for a compiler.
        """


def fuse(scores: np.ndarray) -> np.ndarray:
    """Streams count equally."""
    return scores.mean(-2)


class Model:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.card = runtime, runtime.card
        self.classes = list(self.card.classes)
        self.streams = list(self.card.streams)

    def predict(self, clips: Iterable[Any]) -> np.ndarray:
        """Maps (T, V, C) or (T, M, V, C) arrays of any length to (N, classes) probabilities."""
        return fuse(self.stream_scores(self._cleaned(n, clip) for n, clip in enumerate(clips)))

    def _cleaned(self, number: int, clip: Any) -> np.ndarray:
        try:
            array = np.asarray(clip.keypoints if isinstance(clip, Clip) else clip)
            if array.ndim == 2:
                raise SimbaError(f"has shape {array.shape}; to score one clip, put it in a list")
            keypoints = keypoints_for(array_grids(array), Options(), self.card.signature)
            check_keypoints(keypoints)
        except (SimbaError, ValueError) as error:
            raise SimbaError(f"Clip {number} {error}.") from None
        return keypoints

    def stream_scores(self, clips: Iterable[np.ndarray], count: int | None = None) -> np.ndarray:
        """Gives (clips, streams, classes) for cleaned clips."""
        nothing = np.empty((0, len(self.streams), len(self.classes)), np.float32)
        return np.concatenate([nothing, *self.score_batches(clips, count)])

    def score_batches(self, clips: Iterable[np.ndarray], count: int | None) -> Iterator[np.ndarray]:
        """Holds one batch at a time. `count` is the size of the whole job, where it is known."""
        waiting, brief = iter(clips), count is not None and count <= BRIEF_JOB_CLIPS
        with tqdm(desc="Scoring", total=count, unit="clip", delay=1, disable=not count) as bar:
            while batch := list(islice(waiting, self.runtime.batch_size)):
                scores = self.runtime(self.sample(batch), brief)
                if not np.isfinite(scores).all():
                    raise SimbaError("The model's scores are not finite. Try the precision fp32.")
                bar.update(len(batch))
                yield scores

    def sample(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """The network's input for cleaned clips."""
        card = self.card
        if card.preprocess.scaling == "none":
            self._check_unit(clips[0])
        table = np.concatenate([with_persons(clip, card.signature.persons) for clip in clips])
        stops = np.cumsum([len(clip) for clip in clips])
        spans = np.stack([np.append(0, stops[:-1]), stops], axis=1)
        return apply_plan(table, plan_batch(table, spans, card.preprocess, card.signature.layout))

    def _check_unit(self, clip: np.ndarray) -> None:
        size, usual = body_size(clip), self.card.body_size
        if not usual / UNIT_TOLERANCE <= size <= usual * UNIT_TOLERANCE:
            raise SimbaError(
                f"A body measures {size:.3g} in these clips, but {usual:.3g} in the model's "
                "training clips. Convert the coordinates to the unit that it was trained on."
            )


def load(
    path: str | os.PathLike[str],
    *,
    streams: Sequence[str] | None = None,
    precision: str = "auto",
    device: str | None = None,
) -> Model:
    """Opens a run folder, whose streams are fused, or a `.safetensors` file."""
    if precision not in get_args(Precision):
        hint = suggestion(precision, get_args(Precision))
        raise SimbaError(f"Unknown precision {precision}. {hint}")
    if isinstance(streams, str):
        streams = streams.split(",")
    cards = read_cards(Path(path).expanduser(), streams)
    from simba.deploy.torch_runtime import TorchRuntime

    return Model(TorchRuntime(cards, precision, device))
