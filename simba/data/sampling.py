"""Turns clips of any length into the network's input, for training and for scoring alike.

`plan_batch` decides in NumPy which frames to read and how to move them. `apply_plan` carries
that out for a whole batch, on NumPy arrays or on torch tensors on any device.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from simba.data import distortion
from simba.data.clips import presence
from simba.layouts import Layout
from simba.schema import Record

Rotation = Literal["none", "view", "tilt"]
VIEW_DEGREES = 60
TILT_RADIANS = 0.3
TEST_WINDOW = 0.95


class Preprocessing(Record):
    """The part of sampling that a model needs again when it scores."""

    frames: int = Field(default=52, ge=2, le=4096)
    """The length that every clip is resampled to."""
    sampling: Literal["pick", "window"] = "pick"
    """`pick` takes single frames from the whole clip; `window` crops it and interpolates."""
    scaling: Literal["axes", "body", "none"] = "axes"
    """`axes` stretches each axis to [-1, 1]; `body` divides all by the first person's size."""
    absent_person: Literal["zeros", "copy"] = "zeros"
    """`copy` fills the place of a person who never appears with the first one."""


class Augmentation(NamedTuple):
    rotation: Rotation
    generators: Sequence[np.random.Generator | None]
    """One for each clip, so that a clip's draws do not depend on its batch."""
    mirror: bool = False
    distort: bool = False


class Plan(NamedTuple):
    """Each array's first axis is the clip."""

    before: Any  # (frames, 1, 1): rows of the frame table.
    after: Any
    blend: Any  # (frames, 1, 1, 1): the share of `after`.
    persons: Any  # (1, persons, 1): whose joints fill each place.
    joints: Any  # (1, 1, joints): which joint fills each place.
    origin: Any  # (1, 1, 1, coordinates): subtracted first.
    matrix: Any  # (coordinates, coordinates)
    offset: Any  # (1 or frames, 1, 1 or joints, coordinates): added last.


def _positions(
    length: int, how: Preprocessing, random: np.random.Generator | None, distort: bool
) -> np.ndarray:
    """Which frames to read; a fraction lies between two."""
    if random and distort:
        positions = distortion.warped_times(how.frames, random) * (length - 1)
        return positions.round() if how.sampling == "pick" else positions
    if how.sampling == "pick":
        if random:
            return np.sort(random.integers(length, size=how.frames))
        return np.linspace(0, length - 1, how.frames).astype(int)
    if random:
        kept = min(max(math.floor(length * random.uniform(0.5, 1)), how.frames), length)
        start = int(random.integers(length - kept + 1))
    else:
        start = int((1 - TEST_WINDOW) * length / 2)
        kept = length - 2 * start
    return start + np.clip((np.arange(how.frames) + 0.5) * kept / how.frames - 0.5, 0, kept - 1)


def _turn(axis: int, angle: float) -> np.ndarray:
    matrix, i, j = np.eye(3), (axis + 1) % 3, (axis + 2) % 3
    matrix[i, i] = matrix[j, j] = math.cos(angle)
    matrix[i, j], matrix[j, i] = math.sin(angle), -math.sin(angle)
    return matrix


def _rotation(
    kind: Rotation, coordinates: int, layout: Layout, random: np.random.Generator | None
) -> np.ndarray:
    if not random or kind == "none":
        return np.eye(coordinates)
    if coordinates == 2:
        return _turn(2, random.uniform(-TILT_RADIANS, TILT_RADIANS))[:2, :2]
    if kind == "tilt":
        x, y, z = random.uniform(-TILT_RADIANS, TILT_RADIANS, 3)
        return _turn(0, x) @ _turn(1, y) @ _turn(2, z)
    yaw, pitch = np.radians(random.integers(-VIEW_DEGREES, VIEW_DEGREES + 1, 2))
    up = "xyz".index(layout.up[-1])
    return _turn(up, yaw) @ _turn(1 if up == 0 else 0, pitch)


def body_size(clip: np.ndarray) -> float:
    """The root mean square distance of the first person's joints from their centre."""
    present = presence(clip)
    lead = present.any(0).argmax()
    poses = np.ascontiguousarray(clip[present[:, lead], lead].swapaxes(1, 2))
    return math.sqrt(poses.var(-1).sum(-1).mean())


def motion(clip: np.ndarray) -> float:
    """How far the joints of the liveliest person stray from their mean places, in body sizes."""
    present = presence(clip)
    tracks = (clip[seen, person] for person, seen in enumerate(present.T) if seen.any())
    return max(math.sqrt(track.var(0).sum(-1).mean()) for track in tracks) / (body_size(clip) or 1)


def _placement(
    clip: np.ndarray, present: np.ndarray, matrix: np.ndarray, how: Preprocessing, joint: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The origin, matrix and offset that centre a clip on `joint`, then rotate and scale it."""
    offset = np.zeros(len(matrix))
    if not present.any():
        return offset, matrix, offset
    lead = present.any(0).argmax()
    origin = clip[present[:, lead].argmax(), lead, joint]
    if how.scaling == "axes":
        points = matrix.T @ (clip[present].reshape(-1, len(matrix)) - origin).T
        low, high = points.min(1), points.max(1)
        flat = high - low <= 1e-6 * (high - low).max()
        scale = np.divide(2, high - low, out=np.zeros_like(low), where=~flat)
        return origin, matrix * scale, -(low + high) / 2 * scale
    if how.scaling == "body":
        return origin, matrix / (body_size(clip) or 1), offset
    return origin, matrix, offset


def plan_batch(
    table: np.ndarray,
    spans: np.ndarray,
    how: Preprocessing,
    layout: Layout,
    augmentation: Augmentation | None = None,
) -> Plan:
    """`table` holds clips end to end, and `spans` the (start, stop) rows of those to use."""
    rotation, generators, mirror, distort = augmentation or Augmentation(
        "none", [None] * len(spans)
    )
    rows = []
    for (start, stop), random in zip(spans, generators, strict=True):
        clip = table[start:stop]
        present = presence(clip)
        positions = start + _positions(len(clip), how, random, distort)
        persons = np.arange(clip.shape[1])
        if how.absent_person == "copy":
            persons[~present.any(0)] = 0
        turn = _rotation(rotation, clip.shape[3], layout, random)
        joints = np.arange(clip.shape[2])
        if random and mirror and random.random() < 0.5:
            for left, right in layout.mirror:
                joints[left], joints[right] = right, left
            turn[int(layout.up[-1] == "x")] *= -1
        if random and distort:
            turn = turn @ distortion.shear(len(turn), random)
        origin, matrix, offset = _placement(clip, present, turn, how, joints[layout.origin_joint])
        offset = offset[None, None, None]
        if random and distort:
            size = body_size(clip) if how.scaling == "none" else 1
            noise = distortion.joint_noise(how.frames, len(joints), len(turn), random)
            offset = offset + size * noise
        rows.append((positions, persons, joints, origin, matrix, offset))
    positions, persons, joints, origin, matrix, offset = map(np.array, zip(*rows, strict=True))
    return Plan(
        before=np.floor(positions).astype(np.int64)[..., None, None],
        after=np.ceil(positions).astype(np.int64)[..., None, None],
        blend=(positions % 1).astype(np.float32)[..., None, None, None],
        persons=persons[:, None, :, None],
        joints=joints[:, None, None],
        origin=origin.astype(np.float32)[:, None, None, None],
        matrix=matrix.astype(np.float32),
        offset=offset.astype(np.float32),
    )


def apply_plan(table: Any, plan: Plan) -> Any:
    """Gives (clips, frames, persons, joints, coordinates). Absent persons stay zero."""

    def placed(rows: Any) -> Any:
        x = table[rows, plan.persons, plan.joints]
        present = (x != 0).reshape(*x.shape[:3], 1, 1, -1).any(-1)
        turned = (x - plan.origin).reshape(len(x), -1, x.shape[-1]) @ plan.matrix
        return (turned.reshape(x.shape) + plan.offset) * present

    before = placed(plan.before)
    return before + (placed(plan.after) - before) * plan.blend
