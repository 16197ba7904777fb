"""A trained model, with one interface over every runtime."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import numpy as np

from simba.data.clips import Clip, with_persons
from simba.data.interpretations import keypoints_for
from simba.data.pending import check_keypoints
from simba.data.sampling import apply_plan, body_size, plan_batch
from simba.errors import SimbaError, suggestion
from simba.models.architecture import Stream
from simba.progress import progress
from simba.scoring.runtime import Runtime, fuse, run_ahead
from simba.scoring.timeline import THRESHOLD, Timeline
from simba.settings import Precision
from simba.storage.card import Card, pick_streams
from simba.storage.reading import fused_card, read_streams

UNIT_TOLERANCE = 10
BRIEF_JOB_CLIPS = 16


def _softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


class Model:
    def __init__(self, runtime: Runtime, streams: Sequence[Stream]) -> None:
        self.runtime, self.card = runtime, runtime.card.for_streams(*streams)
        self._places = [runtime.card.streams.index(stream) for stream in streams]
        self.classes = list(self.card.classes)
        self.streams = list(self.card.streams)

    def predict(self, clips: Iterable[Any]) -> np.ndarray:
        """Maps (T, V, C) or (T, M, V, C) arrays of any length to (N, classes) probabilities."""
        return fuse(self.stream_scores(self.clean(c, f"Clip {n}") for n, c in enumerate(clips)))

    def embed(self, clips: Iterable[Any]) -> np.ndarray:
        """Gives (N, features): what each stream's head gets, one stream after another."""
        if not hasattr(self.runtime, "embed"):
            raise SimbaError("An export has no embeddings. Load the run, or its .safetensors.")
        cleaned = (self.clean(clip, f"Clip {n}") for n, clip in enumerate(clips))
        found = [self.runtime.embed(batch) for batch in self._sampled_batches(cleaned)]
        nothing = np.zeros((1, *self.card.input_shape), np.float32)
        return np.concatenate(found) if found else self.runtime.embed(nothing)[:0]

    def _sampled_batches(self, clips: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        waiting = iter(clips)
        return map(self.sample, iter(lambda: list(islice(waiting, self.runtime.batch_size)), []))

    def timeline(self, threshold: float = THRESHOLD) -> Timeline:
        """Labels a recording that is fed to it frame by frame."""
        return Timeline(self, threshold)

    def clean(self, clip: Any, name: str, may_be_empty: bool = False) -> np.ndarray:
        try:
            array = np.asarray(clip.keypoints if isinstance(clip, Clip) else clip)
            if array.ndim == 2:
                raise SimbaError(f"has shape {array.shape}; to score one clip, put it in a list")
            keypoints = keypoints_for(array, self.card.signature)
            if keypoints.any() or not may_be_empty:
                check_keypoints(keypoints)
        except (SimbaError, ValueError) as error:
            raise SimbaError(f"{name} {error}.") from None
        return keypoints

    def stream_scores(self, clips: Iterable[np.ndarray], count: int | None = None) -> np.ndarray:
        """Gives (clips, streams, classes) for cleaned clips."""
        nothing = np.empty((0, len(self.streams), len(self.classes)), np.float32)
        return np.concatenate([nothing, *self.score_batches(clips, count)])

    def score_batches(self, clips: Iterable[np.ndarray], count: int | None) -> Iterator[np.ndarray]:
        """Holds a few batches at a time. `count` is the whole job's size, where it is known."""
        brief = count is not None and count <= BRIEF_JOB_CLIPS
        with progress("Scoring", count, shown=bool(count)) as bar:
            for logits in run_ahead(self.runtime, self._sampled_batches(clips), brief):
                if not np.isfinite(logits).all():
                    raise SimbaError("The model's scores are not finite. Try the precision fp32.")
                bar.update(len(logits))
                yield _softmax(logits[:, self._places])

    def sample(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """The network's input for cleaned clips."""
        card = self.card
        if card.preprocess.scaling == "none":
            for clip in clips:
                self._check_unit(clip)
        table = np.concatenate([with_persons(clip, card.signature.persons) for clip in clips])
        stops = np.cumsum([len(clip) for clip in clips])
        spans = np.stack([np.append(0, stops[:-1]), stops], axis=1)
        return apply_plan(table, plan_batch(table, spans, card.preprocess, card.signature.layout))

    def _check_unit(self, clip: np.ndarray) -> None:
        size, usual = body_size(clip), self.card.body_size
        if size and not usual / UNIT_TOLERANCE <= size <= usual * UNIT_TOLERANCE:
            raise SimbaError(
                f"A body measures {size:.3g} in these clips, but {usual:.3g} in the model's "
                "training clips. Convert the coordinates to the unit that it was trained on."
            )


def _exported_runtime(path: Path, precision: str, device: str | None) -> Runtime:
    from simba.scoring.onnx_runtime import OnnxRuntime
    from simba.scoring.tensorrt_runtime import TensorRtRuntime

    is_onnx = path.suffix.lower() == ".onnx"
    match = re.fullmatch(r"cpu()" if is_onnx else r"cuda(?::(\d+))?", device or "")
    if device and not match:
        raise SimbaError(f"{path} cannot run on {device}: ONNX files use the CPU, engines a GPU.")
    index = int((match and match[1]) or 0)
    runtime = OnnxRuntime(path) if is_onnx else TensorRtRuntime.open(path, index)
    if precision not in ("auto", runtime.precision):
        raise SimbaError(f"{path} is in {runtime.precision}. For {precision}, export it again.")
    return runtime


def card_of(path: Path) -> Card:
    """Of any kind of model, without the hardware that it needs."""
    if path.is_file() and path.suffix.lower() == ".engine":
        from simba.scoring.tensorrt_runtime import read_engine_card

        return read_engine_card(path).card
    if path.is_file() and path.suffix.lower() == ".onnx":
        return load(path).card
    return fused_card(read_streams(path))


def load(
    path: str | os.PathLike[str],
    *,
    streams: Sequence[str] | None = None,
    precision: str = "auto",
    device: str | None = None,
) -> Model:
    """Opens a run folder, whose streams are fused, a `.safetensors`, `.onnx` or `.engine`."""
    if precision not in get_args(Precision):
        hint = suggestion(precision, get_args(Precision))
        raise SimbaError(f"Unknown precision {precision}. {hint}")
    if isinstance(streams, str):
        streams = streams.split(",")
    path = Path(path).expanduser()
    if not path.exists():
        raise SimbaError(f"{path} does not exist.")
    runtime: Runtime
    if path.is_file() and path.suffix.lower() in (".onnx", ".engine"):
        runtime = _exported_runtime(path, precision, device)
    else:
        files = read_streams(path, streams)
        from simba.scoring.torch_runtime import TorchRuntime

        runtime = TorchRuntime(files, precision, device)
    return Model(runtime, pick_streams(runtime.card.streams, streams, path))
