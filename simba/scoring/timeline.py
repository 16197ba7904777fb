"""Labels a recording that was not trimmed into clips, as it arrives.

Windows of a few lengths slide over it. For each length, a frame takes the best score of the windows
that cover it. Those are averaged, weighted towards the length that the class had in training.
"""

import logging
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from simba.data.sampling import motion
from simba.errors import SimbaError
from simba.storage.calibration import fuse
from simba.storage.card import Card

log = logging.getLogger(__name__)

THRESHOLD = 0.5
WINDOWS_OVER_A_FRAME = 2
SHORTEST_HOP = 9  # Short windows would otherwise be most of the work.
MOST_LENGTHS = 2
LENGTH_TOLERANCE = 0.5  # A standard deviation, in doublings.
STILL = 0.5  # Of the motion in the calmest training clips.
EDGE = 0.25  # Of a window. The next window has that part in its middle.
SHORTEST = 0.3  # Of the class's usual length.
CURRENT_HOP = 3
CURRENT_LENGTH = 0.7  # Of the windows' lengths, so that an action is named before it ends.
STILL_GOING = 0.1  # The score below which the current action has ended.
FRAMES_AT_ONCE = 16_384  # Each round ends in a batch of a new size, which costs setting up.


class _Frames(NamedTuple):
    start_frame: int
    end_frame: int
    """The last frame, counted from 0 like the first."""
    prediction: str
    confidence: float


class Segment(_Frames):
    start_seconds: float | None = None
    end_seconds: float | None = None
    """Of the last frame. Both are known where the frame rate is."""
    person: Hashable = None
    """Set where several are followed."""

    def __repr__(self) -> str:
        known = "".join(f", {k}={v!r}" for k, v in vars(self).items() if v is not None)
        return f"{super().__repr__()[:-1]}{known})"


class Scorer(Protocol):
    """What a timeline needs of a model."""

    card: Card

    def clean(self, clip: Any, name: str, may_be_empty: bool = False) -> np.ndarray: ...

    def stream_scores(self, clips: Iterable[np.ndarray]) -> np.ndarray: ...


def pace_of(card: Card, fps: float | None) -> float:
    """How many frames of a recording stand for one of the training clips."""
    if fps is not None and not 0 < fps < math.inf:
        raise SimbaError(f"The frames a second must be above 0, not {fps}.")
    return fps / card.rate if fps and card.rate else 1


@cache
def _warn_of_no_rate() -> None:
    log.warning(
        "The model does not know the frame rate of its training clips, so it is taken to be this "
        "recording's. Train with data.fps to use it at other rates."
    )


class Timeline:
    """Takes frames, and gives each segment once no later frame can change it."""

    def __init__(
        self, model: Scorer, threshold: float = THRESHOLD, fps: float | None = None,
        cleaned: bool = False, person: Hashable = None, first_frame: int = 0,
    ) -> None:  # fmt: skip
        if not 0 < threshold < 1:
            raise SimbaError(f"The threshold must lie between 0 and 1, not {threshold}.")
        self._model, self._threshold, self._cleaned = model, threshold, cleaned
        self._fps, self._pace = fps, pace_of(model.card, fps)
        self._person, self._first_frame = person, first_frame
        if fps and not model.card.rate:
            _warn_of_no_rate()
        self._usual = usual = np.maximum(np.multiply(model.card.class_frames, self._pace), 2)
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
        self._looked_at, self._current = 0, list[Segment]()

    @property
    def delay(self) -> int:
        """How many frames pass between an action's end and its segment."""
        return self._lengths[-1]

    @property
    def longest_bridge(self) -> int:
        """A longer gap in a cleaned recording must be open, or it would pass for a movement."""
        return max(SHORTEST_HOP, self._lengths[0] // 2)

    @property
    def current(self) -> Segment | None:
        """The action that is going on, from the latest frames alone. Later ones may overturn it."""
        end = self._settled + len(self._frames)
        if end - self._looked_at >= CURRENT_HOP * self._pace:
            self._looked_at, self._current = end, self._going_on(end)
        return next(iter(self._current), None)

    def _going_on(self, end: int) -> list[Segment]:
        frames, card = np.array(self._frames[-self.delay :]), self._model.card
        starts = [max(0, len(frames) - round(CURRENT_LENGTH * n)) for n in self._lengths]
        windows = [self._moving(frames[start:], end - len(frames) + start) for start in starts]
        moving = [which for which, window in enumerate(windows) if window is not None]
        scores = self._probabilities([window for window in windows if window is not None])
        scores, first = (scores * self._weights[moving]).sum(0), end - len(frames) + starts[0]
        # A model that has seen nothing but actions takes half of anything for one.
        sure = self._threshold if card.background else (1 + self._threshold) / 2
        best = int(scores.argmax())
        for own in self._current:
            known = card.classes.index(own.prediction)
            if best == known or scores[best] < sure:
                going = scores[known] >= STILL_GOING
                return [
                    self._segment(own.start_frame - self._first_frame, end, known, scores[known])
                ] * int(going)
        return [self._segment(first, end, best, scores[best])] if scores[best] >= sure else []

    def _probabilities(self, windows: Sequence[np.ndarray]) -> np.ndarray:
        """Zeros for a window without an answer. The calibration is for whole clips alone."""
        card, scores = self._model.card, fuse(self._model.stream_scores(windows))
        is_action = [name != card.background for name in card.classes]
        return scores * (np.ptp(scores, axis=1, keepdims=True) > 0) * is_action

    def _segment(self, start: int, stop: int, label: int, confidence: float) -> Segment:
        name = self._model.card.classes[label]
        segment = Segment(
            self._first_frame + start, self._first_frame + stop - 1, name, float(confidence)
        )
        segment.person = self._person
        if self._fps:
            segment.start_seconds, segment.end_seconds = (end / self._fps for end in segment[:2])
        return segment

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
        if not self._frames and not self._settled:
            return []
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
            hop = min(
                length, max(round(SHORTEST_HOP * self._pace), -(-length // WINDOWS_OVER_A_FRAME))
            )
            stops = list(range((self._scored // hop + 1) * hop, end + 1, hop))
            stops = [stop for stop in stops if stop >= length]
            if final and end and (end % hop or end < length):
                stops.append(end)
            for stop in stops:
                yield which, max(0, stop - length) - self._settled, stop - self._settled

    def _moving(self, window: np.ndarray, start: int) -> np.ndarray | None:
        """The cleaned window, unless nobody moves in it."""
        if not self._cleaned or np.isnan(window).any():
            name = f"The window from frame {self._first_frame + start}"
            window = self._model.clean(window, name, may_be_empty=True)
        return window if self._moves(window) else None

    def _moves(self, frames: np.ndarray) -> bool:
        return bool(frames.any()) and motion(frames) >= STILL * self._model.card.least_motion

    def _moves_within(self, window: np.ndarray) -> bool:
        """With only an action's edge in it, a window would be taken for some other action."""
        edge = int(EDGE * len(window))
        return self._moves(window[edge:]) and self._moves(window[: len(window) - edge])

    def _advance(self, final: bool) -> list[Segment]:
        end, new = self._settled + len(self._frames), len(self._frames) - len(self._scores)
        self._scores = np.concatenate([self._scores, np.zeros((new, *self._weights.shape))])
        if due := list(self._windows(end, final)):
            self._score(due)
        self._scored = end
        return self._settle(len(self._frames) if final else max(0, len(self._frames) - self.delay))

    def _score(self, due: list[tuple[int, int, int]]) -> None:
        frames, scored = np.array(self._frames), []
        for which, start, stop in due:
            window = self._moving(frames[start:stop], self._settled + start)
            if window is not None and self._moves_within(window):
                scored.append((which, start, stop, window))
        scores = self._probabilities([window for *_, window in scored])
        for (which, start, stop, _), probabilities in zip(scored, scores, strict=True):
            covered = self._scores[start:stop, which]
            np.maximum(covered, probabilities, out=covered)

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
        return [self._segment(self._since, stop, self._label, self._total / length)]
