"""Follows people from frame to frame, where a pose estimator lists them in no fixed order."""

from dataclasses import dataclass, field

import numpy as np

from simba.errors import SimbaError

MAX_PEOPLE_IN_FRAME = 200
FARTHEST_STEP = 0.5  # Between two sightings, in body sizes.
FRAMES_REMEMBERED = 30


@dataclass
class _Track:
    latest: np.ndarray  # Each joint as it was last detected.
    last_frame: int = 0
    rows: list[int] = field(default_factory=list)

    def add(self, frame: int, row: int, pose: np.ndarray) -> None:
        self.rows.append(row)
        self.last_frame, self.latest = frame, np.where(pose[:, 2:] > 0, pose, self.latest)


def _size(pose: np.ndarray) -> float:
    return float(np.hypot(*np.ptp(pose[pose[:, 2] > 0, :2], axis=0)))


def _distances(tracks: list[_Track], poses: np.ndarray) -> np.ndarray:
    """The mean distance between the joints that a track and a pose share, in body sizes."""
    old = np.array([track.latest for track in tracks])[:, None]
    shared = (old[..., 2] > 0) & (poses[..., 2] > 0)
    total = (np.linalg.norm(old[..., :2] - poses[..., :2], axis=-1) * shared).sum(-1)
    scale = shared.sum(-1) * np.array([_size(track.latest) for track in tracks])[:, None]
    return np.divide(total, scale, out=np.full(total.shape, np.inf), where=scale > 0)


def follow(frames: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """Gives each pose's track, the most prominent being 0. A joint is x, y and a confidence."""
    order = np.argsort(frames, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(frames[order])) + 1)
    most, found = max(map(len, groups)), np.zeros(len(poses), int)
    if most > MAX_PEOPLE_IN_FRAME:
        raise SimbaError(f"has over {MAX_PEOPLE_IN_FRAME} people in a frame")
    if most == 1:  # One person is the same one, however far they jump.
        return found
    tracks: list[_Track] = []
    live: list[_Track] = []
    for frame, rows in enumerate(groups):
        live = [track for track in live if frame - track.last_frame <= FRAMES_REMEMBERED]
        owners: dict[int, _Track] = {}
        if live:
            distances = _distances(live, poses[rows])
            while distances.min() <= FARTHEST_STEP:  # The nearest pairs first.
                known, new = np.unravel_index(distances.argmin(), distances.shape)
                owners[rows[new]] = live[known]
                distances[known] = distances[:, new] = np.inf
        for row in rows:
            if row not in owners:
                owners[row] = _Track(poses[row])
                tracks.append(owners[row])
                live.append(owners[row])
            owners[row].add(frame, row, poses[row])
    tracks.sort(key=lambda t: -sum(_size(pose) * pose[:, 2].sum() for pose in poses[t.rows]))
    for number, track in enumerate(tracks):
        found[track.rows] = number
    return found
