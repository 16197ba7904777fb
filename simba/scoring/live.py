"""A timeline for a live feed. A model of one person keeps one for each person in view."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import numpy as np

from simba.errors import SimbaError
from simba.scoring.timeline import Scorer, Segment, Timeline

MAX_PEOPLE = 200


def _by_person(frame: Any) -> Mapping[Hashable, Any]:
    if isinstance(frame, Mapping):
        return frame
    return dict(enumerate([frame] if np.ndim(frame) == 2 else frame))


class LiveTimeline:
    def __init__(self, model: Scorer, threshold: float, fps: float | None) -> None:
        self._settings, self._scene = (model, threshold, fps), Timeline(model, threshold, fps)
        self._takes_one = model.card.signature.persons == 1
        self.delay = self._scene.delay
        """How many frames pass between an action's end and its segment."""
        self._start()

    def _start(self) -> None:
        self._people: dict[Hashable, Timeline] = {}
        self._last_seen: dict[Hashable, tuple[int, tuple[int, ...]]] = {}
        self._frames, self._follows_people = 0, False

    @property
    def current_by_person(self) -> dict[Hashable, Segment]:
        timelines = {None: self._scene, **self._people}
        return {person: now for person, own in timelines.items() if (now := own.current)}

    @property
    def current(self) -> Segment | None:
        """The action that is going on now. Of several persons', the surest."""
        return max(self.current_by_person.values(), key=lambda now: now.confidence, default=None)

    def _is_of_people(self, frame: Any) -> bool:
        """From the first frame that is not of one lone person, all are."""
        if isinstance(frame, Mapping) or (
            self._takes_one and np.ndim(frame) == 3 and len(frame) != 1
        ):
            self._follows_people = True
        return self._follows_people

    def _counted(self, frames: Iterable[Any]) -> Iterator[Any]:
        for frame in frames:
            yield frame
            self._frames += 1

    def feed(self, frame: Any) -> list[Segment]:
        """One frame: (joints, values), (persons, joints, values), or {track: (joints, values)}."""
        return self.extend([frame])

    def extend(self, frames: Iterable[Any]) -> list[Segment]:
        segments = []
        for of_people, run in groupby(frames, self._is_of_people):
            if of_people:
                segments += self._scene.finish()
                for frame in self._counted(run):
                    segments += self._follow(_by_person(frame))
            else:
                segments += self._scene.extend(self._counted(run))
        return segments

    def _follow(self, poses: Mapping[Hashable, Any]) -> list[Segment]:
        if not self._takes_one:
            raise SimbaError(
                "This model looks at persons together. Give (persons, joints, values)."
            )
        if len(poses) > MAX_PEOPLE:
            raise SimbaError(f"Frame {self._frames} has over {MAX_PEOPLE} people.")
        for person, pose in poses.items():
            if person not in self._people:
                self._people[person] = Timeline(
                    *self._settings, person=person, first_frame=self._frames
                )
            self._last_seen[person] = self._frames, np.shape(pose)
        segments = []
        for person, (seen, shape) in list(self._last_seen.items()):
            pose = poses[person] if person in poses else np.full(shape, np.nan, np.float32)
            segments += self._people[person].feed(pose)
            if self._frames - seen > self.delay:
                segments += self._people.pop(person).finish()
                del self._last_seen[person]
        return segments

    def finish(self) -> list[Segment]:
        """Ends the recording. The timeline is then ready for another."""
        segments = [s for own in (self._scene, *self._people.values()) for s in own.finish()]
        self._start()
        return segments
