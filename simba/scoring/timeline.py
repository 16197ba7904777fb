"""Labels a recording that was not trimmed into clips, as it arrives.

Windows of a few lengths slide over it. For each length, a frame takes the best score of the windows
that cover it. Those are averaged, weighted towards the length that the class had in training.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from simba.data.sampling import motion
from simba.errors import SimbaError
from simba.storage.calibration import fuse
from simba.storage.card import Card

THRESHOLD = 0.5
WINDOWS_OVER_A_FRAME = 2
SHORTEST_HOP = 9  # Short windows would otherwise be most of the work.
MOST_LENGTHS = 2
LENGTH_TOLERANCE = 0.5  # A standard deviation, in doublings.
STILL = 0.5  # Of the motion in the calmest training clips.
SHORTEST = 0.3  # Of the class's usual length.
FRAMES_AT_ONCE = 16_384  # Each round ends in a batch of a new size, which costs setting up.


class Segment(NamedTuple):
    start_frame: int
    end_frame: int
    """The last frame, counted from 0 like the first."""
    prediction: str
    confidence: float


class Scorer(Protocol):
    """What a timeline needs of a model."""

    card: Card

    def clean(self, clip: Any, name: str, may_be_empty: bool = False) -> np.ndarray: ...

    def stream_scores(self, clips: Iterable[np.ndarray]) -> np.ndarray: ...


class Timeline:
    """Takes frames, and gives each segment once no later frame can change it."""

    def __init__(self, model: Scorer, threshold: float = THRESHOLD, cleaned: bool = False) -> None:
        if not 0 < threshold < 1:
            raise SimbaError(f"The threshold must lie between 0 and 1, not {threshold}.")
        self._model, self._threshold, self._cleaned = model, threshold, cleaned
        self._usual = usual = np.maximum(model.card.class_frames, 2)
        count = min(MOST_LENGTHS, 1 + round(math.log2(usual.max() / usual.min())))
        ends = np.geomspace(usual.min(), usual.max(), 2 * count + 1)
        self._lengths: list[int] = ends[1::2].round().astype(int).tolist()
        distances = np.log2(np.outer(self._lengths, 1 / usual)) / LENGTH_TOLERANCE
        weights = np.exp(((distances**2).min(0) - distances**2) / 2)
        self._weights = weights / weights.sum(0)
        self._start()

    def _start(self) -> None:
        self._frames: list[np.ndarray] = []  # From frame `_settled` on, like the scores.
        self._scores = np.zeros((0, *self._weights.shape))
        self._settled = self._scored = 0
        self._label, self._since, self._total = -1, 0, 0.0

    @property
    def delay(self) -> int:
        """How many frames pass between an action's end and its segment."""
        return self._lengths[-1]

    def feed(self, frame: Any) -> list[Segment]:
        """One frame, as (joints, values) or (persons, joints, values)."""
        return self.extend([frame])

    def extend(self, frames: Iterable[Any]) -> list[Segment]:
        segments: list[Segment] = []
        for frame in frames:
            self._frames.append(self._checked(frame))
            if len(self._frames) >= FRAMES_AT_ONCE + self.delay:
                segments += self._advance(final=False)
        return segments + self._advance(final=False)

    def finish(self) -> list[Segment]:
        """Ends the recording. The timeline is then ready for another."""
        segments = [*self._advance(final=True), *self._close(self._settled)]
        self._start()
        return segments

    def _checked(self, frame: Any) -> np.ndarray:
        number, array = self._settled + len(self._frames), np.array(frame)
        if array.ndim not in (2, 3) or (self._frames and array.shape != self._frames[0].shape):
            raise SimbaError(
                f"Frame {number} has shape {array.shape}. All frames need one shape: (joints, "
                "values) or (persons, joints, values), with NaN for what was not detected."
            )
        return array

    def _windows(self, end: int, final: bool) -> Iterator[tuple[int, int, int]]:
        """The new ones, as (which length, start, stop) within the frames that are kept."""
        for which, length in enumerate(self._lengths):
            hop = min(length, max(SHORTEST_HOP, -(-length // WINDOWS_OVER_A_FRAME)))
            stops = list(range((self._scored // hop + 1) * hop, end + 1, hop))
            stops = [stop for stop in stops if stop >= length]
            if final and end and (end % hop or end < length):
                stops.append(end)
            for stop in stops:
                yield which, max(0, stop - length) - self._settled, stop - self._settled

    def _moving(self, window: np.ndarray, start: int) -> np.ndarray | None:
        """The cleaned window, unless nobody moves in it."""
        if not self._cleaned:
            name = f"The window from frame {self._settled + start}"
            window = self._model.clean(window, name, may_be_empty=True)
        still = not window.any() or motion(window) < STILL * self._model.card.least_motion
        return None if still else window

    def _advance(self, final: bool) -> list[Segment]:
        end, new = self._settled + len(self._frames), len(self._frames) - len(self._scores)
        self._scores = np.pad(self._scores, ((0, new), (0, 0), (0, 0)))
        frames, scored = np.array(self._frames), []
        for which, start, stop in self._windows(end, final):
            if (window := self._moving(frames[start:stop], start)) is not None:
                scored.append((which, start, stop, window))
        scores = fuse(self._model.stream_scores(window for *_, window in scored))
        scores *= np.ptp(scores, axis=1, keepdims=True) > 0  # Those that got no answer.
        for (which, start, stop, _), probabilities in zip(scored, scores, strict=True):
            covered = self._scores[start:stop, which]
            np.maximum(covered, probabilities, out=covered)
        self._scored = end
        return self._settle(len(frames) if final else max(0, len(frames) - self.delay))

    def _settle(self, count: int) -> list[Segment]:
        scores, segments = (self._scores[:count] * self._weights).sum(1), []
        best = scores.max(1, initial=0)
        labels = np.where(best >= self._threshold, scores.argmax(1), -1)
        for frame, (label, score) in enumerate(zip(labels, best, strict=True), self._settled):
            if label != self._label:
                segments += self._close(frame)
                self._label, self._since, self._total = label, frame, 0.0
            self._total += score
        self._settled += count
        self._frames, self._scores = self._frames[count:], self._scores[count:]
        return segments

    def _close(self, stop: int) -> list[Segment]:
        length = stop - self._since
        if self._label < 0 or length < SHORTEST * self._usual[self._label]:
            return []
        name = self._model.card.classes[self._label]
        return [Segment(self._since, stop - 1, name, float(self._total / length))]
