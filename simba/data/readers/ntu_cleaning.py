"""Reduces NTU's tracked bodies to two persons, by the rules that published results rest on."""

from dataclasses import dataclass

import numpy as np

from simba.data.clips import presence
from simba.data.readers.ntu_text import JOINTS, Poses
from simba.errors import SimbaError

LONGEST_GHOST = 11
WIDEST_POSE = 0.8  # x extent over y extent; anything wider is probably furniture.
MOST_WIDE_POSES = 0.69754
SPINE = 1


@dataclass
class Track:
    start: int
    points: np.ndarray
    motion: float

    @property
    def end(self) -> int:
        """The field takes a track to be unbroken, even where it had gaps."""
        return self.start + len(self.points) - 1


def _motion(points: np.ndarray) -> float:
    return float(np.ascontiguousarray(points.reshape(-1, 3).T).var(1).sum())


def _without_furniture(tracks: list[Track]) -> list[Track]:
    kept: list[Track] = []
    for number, track in enumerate(tracks):
        if len(kept) + len(tracks) - number > 1:
            extents = np.ptp(np.ascontiguousarray(track.points[..., :2].T), axis=1)
            wide = extents[0] > WIDEST_POSE * extents[1]
            if wide.mean() >= MOST_WIDE_POSES:
                continue
            if wide.any():
                track.motion = min(track.motion, _motion(track.points[~wide]))
        kept.append(track)
    return kept


def _tracks(poses: Poses) -> list[Track]:
    """The real bodies, the most active first."""
    ids = dict.fromkeys(poses.ids.tolist())
    if len(ids) == 1:
        return [Track(0, poses.points, 0)]
    tracks = []
    for body in ids:
        mine = poses.ids == body
        if len(points := poses.points[mine]) > LONGEST_GHOST:
            tracks.append(Track(int(poses.frames[mine][0]), points, _motion(points)))
    if not tracks:
        raise SimbaError(f"has several bodies, but none for more than {LONGEST_GHOST} frames")
    return sorted(_without_furniture(tracks), key=lambda track: -track.motion)


def clean(poses: Poses) -> np.ndarray:
    """Gives (frames, 2, joints, 3), with the first person's first spine as the origin."""
    if not len(poses.ids):
        raise SimbaError("has no body in any frame")
    first, *others = _tracks(poses)
    clip = np.zeros((max(track.end for track in (first, *others)) + 1, 2, JOINTS, 3), np.float32)
    clip[first.start : first.end + 1, 0] = first.points
    spans = [(first.start, first.end), (0, 0)]
    for track in others:
        for slot, (start, end) in enumerate(spans):
            if min(end, track.end) - max(start, track.start) <= 0:
                clip[track.start : track.end + 1, slot] = track.points
                spans[slot] = min(start, track.start), max(end, track.end)
                break
    rows = clip.reshape(len(clip), 2, -1)
    present = presence(clip)
    origin = np.tile(clip[present[:, 0].argmax(), 0, SPINE], JOINTS)
    rows -= origin * present[..., None]
    return clip[present.any(1)]
