"""A trained model, with one interface over every runtime."""

import logging
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, get_args

import numpy as np

from simba.data.cleaning import with_long_gaps_open
from simba.data.clips import Clip, with_persons
from simba.data.interpretations import keypoints_for
from simba.data.pending import check_keypoints
from simba.data.sampling import sample
from simba.errors import SimbaError, suggestion
from simba.models.architecture import Stream
from simba.progress import progress
from simba.scoring.diagnosis import cause_of_doubt, has_odd_size, other_unit
from simba.scoring.evaluation import unanswered_note
from simba.scoring.live import LiveTimeline
from simba.scoring.metrics import NO_ANSWER, answers
from simba.scoring.runtime import Runtime, run_ahead
from simba.scoring.timeline import THRESHOLD, Segment, Timeline
from simba.settings import Precision
from simba.storage.calibration import fuse, softmax
from simba.storage.card import Card, pick_streams
from simba.storage.reading import fused_card, read_streams

log = logging.getLogger(__name__)

BRIEF_JOB_CLIPS = 16
CLIPS_DIAGNOSED = 32


def sample_for(card: Card, clips: Sequence[np.ndarray]) -> np.ndarray:
    table = np.concatenate([with_persons(clip, card.signature.persons) for clip in clips])
    stops = np.cumsum([len(clip) for clip in clips]).tolist()
    spans = list(zip([0, *stops], stops, strict=False))
    return sample(table, spans, card.preprocess, card.signature.layout)


class Model:
    def __init__(self, runtime: Runtime, streams: Sequence[Stream]) -> None:
        self.runtime, self.card = runtime, runtime.card.for_streams(*streams)
        self._places = [runtime.card.streams.index(stream) for stream in streams]
        self._sharpness = self.card.sharpness
        self.classes = list(self.card.classes)
        self.streams = list(self.card.streams)

    def predict(self, clips: Iterable[Any]) -> np.ndarray:
        """Maps (T, V, C) or (T, M, V, C) arrays of any length to (N, classes) probabilities.

        A clip that is unlike anything in training gets the same probability for every class.
        """
        cleaned = (self.clean(clip, f"Clip {n}") for n, clip in enumerate(clips))
        self._check_unit(first := list(islice(cleaned, CLIPS_DIAGNOSED)))
        probabilities = self.fuse(self.stream_scores(chain(first, cleaned)))
        if len(unknown := np.flatnonzero(answers(probabilities) == NO_ANSWER)):
            cause = cause_of_doubt(self.card, first, self.sample) or ""
            log.warning("%s %s", unanswered_note([f"clip {n}" for n in unknown]), cause)
        return probabilities

    def fuse(self, scores: np.ndarray) -> np.ndarray:
        return fuse(scores, self._sharpness)

    def _check_unit(self, clips: Sequence[np.ndarray]) -> None:
        if cause := other_unit(self.card, clips):
            raise SimbaError(cause)

    def check(self, clips: Sequence[np.ndarray]) -> None:
        """Stops where most of these cleaned clips would fit only if they were read otherwise."""
        self._check_unit(clips)
        if cause := cause_of_doubt(self.card, clips, self.sample):
            raise SimbaError(f"{cause} To score it as it is, put `check: false` in --describe.")

    def embed(self, clips: Iterable[Any]) -> np.ndarray:
        """Gives (N, features): what each stream's head gets, one stream after another."""
        if not hasattr(self.runtime, "embed"):
            raise SimbaError("An export has no embeddings. Load the run, or its .safetensors.")
        cleaned = (self.clean(clip, f"Clip {n}") for n, clip in enumerate(clips))
        found = [self.runtime.embed(batch) for batch in map(self.sample, self._batches(cleaned))]
        nothing = np.zeros((1, *self.card.input_shape), np.float32)
        return np.concatenate(found) if found else self.runtime.embed(nothing)[:0]

    def _batches(self, clips: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        waiting = iter(clips)
        return iter(lambda: list(islice(waiting, self.runtime.batch_size)), [])

    def timeline(self, threshold: float = THRESHOLD, fps: float | None = None) -> LiveTimeline:
        """Labels a recording that is fed to it frame by frame, at `fps` frames a second."""
        return LiveTimeline(self, threshold, fps)

    def segments(self, recording: Clip, threshold: float = THRESHOLD) -> list[Segment]:
        timeline = Timeline(self, threshold, recording.rate, cleaned=True)
        keypoints = with_long_gaps_open(recording.keypoints, timeline.longest_bridge)
        with progress(recording.name, None, iterable=keypoints, unit="frame") as frames:
            segments = timeline.extend(frames) + timeline.finish()
        if (seconds := recording.seconds) is not None:
            for segment in segments:
                segment.start_seconds, segment.end_seconds = seconds[list(segment[:2])].tolist()
        return segments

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
        known = deque[np.ndarray]()

        def batches() -> Iterator[Any]:
            for own in self._batches(clips):
                batch, familiar = self.sample(own), self.card.familiar
                fits = np.array([not has_odd_size(self.card, clip) for clip in own])
                known.append(fits & familiar.admits(batch) if familiar else fits)
                batch[~known[-1]] = 0  # Such values could overflow.
                yield own if getattr(self.runtime, "takes_raw_clips", False) else batch

        with progress("Scoring", count, shown=bool(count)) as bar:
            for logits in run_ahead(self.runtime, batches(), brief):
                if not np.isfinite(logits).all():
                    raise SimbaError("The model's scores are not finite. Try the precision fp32.")
                bar.update(len(logits))
                yield softmax(logits[:, self._places] * known.popleft()[:, None, None])

    def sample(self, clips: Sequence[np.ndarray]) -> np.ndarray:
        """The network's input for cleaned clips."""
        return sample_for(self.card, clips)


def _exported_runtime(path: Path, precision: str, device: str | None) -> Runtime:
    from simba.scoring.onnx_runtime import OnnxRuntime
    from simba.scoring.tensorrt_runtime import TensorRtRuntime

    is_onnx = path.suffix.lower() == ".onnx"
    match = re.fullmatch(r"cuda(?::(\d+))?" + "|cpu" * is_onnx, device or "cuda")
    if not match:
        raise SimbaError(f"{path} cannot run on {device}. Use {'cpu, ' * is_onnx}cuda or cuda:N.")
    runtime = (
        OnnxRuntime(path, device) if is_onnx else TensorRtRuntime.open(path, int(match[1] or 0))
    )
    if precision not in ("auto", runtime.precision):
        raise SimbaError(f"{path} is in {runtime.precision}. For {precision}, export it again.")
    return runtime


def card_of(path: Path) -> Card:
    """Of any kind of model, without the hardware that it needs."""
    if path.is_file() and path.suffix.lower() == ".engine":
        from simba.scoring.tensorrt_runtime import read_engine_card

        return read_engine_card(path).card
    if path.is_file() and path.suffix.lower() == ".onnx":
        return load(path, device="cpu").card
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
