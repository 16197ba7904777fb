"""OpenPose's output: a JSON file for each frame, with its people in no fixed order."""

import re
from dataclasses import dataclass, field

import numpy as np
from pydantic_core import from_json

from simba.data.clips import MAX_FRAMES, MAX_PERSONS
from simba.data.folders_and_zips import File
from simba.data.interpretations import Grid
from simba.errors import SimbaError
from simba.layouts import LAYOUTS

FRAME_NAME = re.compile(r"(.*?)_?(\d+)_keypoints\.json", re.IGNORECASE)
MAX_PEOPLE_IN_FRAME = 200
FARTHEST_STEP = 0.5  # Between two sightings, in body sizes.
FRAMES_REMEMBERED = 30
_LAYOUTS = {25: LAYOUTS["body25"], 18: LAYOUTS["openpose18"]}


@dataclass
class _Track:
    latest: np.ndarray  # Each joint as it was last detected.
    sightings: dict[int, np.ndarray] = field(default_factory=dict)

    def add(self, frame: int, pose: np.ndarray) -> None:
        self.sightings[frame] = pose
        self.latest = np.where(pose[:, 2:] > 0, pose, self.latest)

    def prominence(self) -> float:
        return sum(_size(pose) * pose[:, 2].sum() for pose in self.sightings.values())


def _size(pose: np.ndarray) -> float:
    return float(np.hypot(*np.ptp(pose[pose[:, 2] > 0, :2], axis=0)))


def _people(file: File) -> list[np.ndarray]:
    try:
        people = from_json(file.read())["people"]
        poses = [np.array(p["pose_keypoints_2d"], np.float32).reshape(-1, 3) for p in people]
    except (SimbaError, ValueError, KeyError, TypeError) as error:
        raise SimbaError(f"has a bad frame, {file.base}: {error}") from None
    if len(poses) > MAX_PEOPLE_IN_FRAME:
        raise SimbaError(f"has over {MAX_PEOPLE_IN_FRAME} people in {file.base}")
    return [pose for pose in poses if (pose[:, 2] > 0).any()]


def _distances(tracks: list[_Track], poses: list[np.ndarray]) -> np.ndarray:
    """The mean distance between the joints that a track and a pose share, in body sizes."""
    old, new = np.array([track.latest for track in tracks])[:, None], np.array(poses)
    shared = (old[..., 2] > 0) & (new[..., 2] > 0)
    total = (np.linalg.norm(old[..., :2] - new[..., :2], axis=-1) * shared).sum(-1)
    scale = shared.sum(-1) * np.array([_size(track.latest) for track in tracks])[:, None]
    return np.divide(total, scale, out=np.full(total.shape, np.inf), where=scale > 0)


def _follow(frames: dict[int, list[np.ndarray]]) -> list[_Track]:
    """Matches the nearest pairs of a known person and a new pose first."""
    if max(map(len, frames.values())) == 1:  # One person is the same one, however far they jump.
        sightings = {frame: poses[0] for frame, poses in frames.items() if poses}
        return [_Track(next(iter(sightings.values())), sightings)]
    tracks: list[_Track] = []
    live: list[_Track] = []
    for frame, poses in frames.items():
        live = [t for t in live if frame - next(reversed(t.sightings)) <= FRAMES_REMEMBERED]
        owners: dict[int, _Track] = {}
        if live and poses:
            distances = _distances(live, poses)
            while distances.min() <= FARTHEST_STEP:
                known, new = np.unravel_index(distances.argmin(), distances.shape)
                owners[int(new)] = live[known]
                distances[known] = distances[:, new] = np.inf
        for number, pose in enumerate(poses):
            if number not in owners:
                owners[number] = _Track(pose)
                tracks.append(owners[number])
                live.append(owners[number])
            owners[number].add(frame, pose)
    return tracks


def openpose_grids(files: list[File]) -> list[Grid]:
    numbered = {int(match[2]): f for f in files if (match := FRAME_NAME.fullmatch(f.base))}
    if len(numbered) > MAX_FRAMES:
        raise SimbaError(f"has {len(numbered):,} frames; the limit is {MAX_FRAMES:,}")
    frames = {row: _people(numbered[number]) for row, number in enumerate(sorted(numbered))}
    counts = {len(pose) for poses in frames.values() for pose in poses}
    if len(counts) != 1:
        raise SimbaError("mixes poses of different joint counts" if counts else "shows no person")
    joints = counts.pop()
    tracks = sorted(_follow(frames), key=_Track.prominence, reverse=True)[:MAX_PERSONS]
    values = np.zeros((len(frames), len(tracks), joints, 3), np.float32)
    for person, track in enumerate(tracks):
        values[list(track.sightings), person] = list(track.sightings.values())
    regulars = max(1, sum(2 * len(track.sightings) >= len(frames) for track in tracks))
    rows = values.reshape(len(frames), -1)
    return [Grid(rows, joints, ["xyc"], _LAYOUTS.get(joints), regulars=regulars)]
