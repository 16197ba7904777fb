"""Turns clips of any length into the network's input, for training and for scoring alike.

`plan_batch` decides in NumPy which frames to read and how to move them. `apply_plan` carries
that out for a whole batch, on NumPy arrays or on torch tensors on any device. An export traces
both, so they branch on their data only through `perhaps`.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from simba.data import distortion
from simba.data.clips import perhaps, presence
from simba.layouts import Layout
from simba.schema import Record

Rotation = Literal["none", "view", "tilt"]
VIEW_DEGREES = 60
TILT_RADIANS = 0.3
CROPPED_AT_EACH_END = 40  # A test window leaves out one in so many frames.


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
    facing: bool = False
    """Turns a 3D clip about its up axis, so that the person faces the same way in all."""


class Augmentation(NamedTuple):
    rotation: Rotation
    generators: Sequence[np.random.Generator | None]
    """One for each clip, so that a clip's draws do not depend on its batch."""
    mirror: Sequence[float] | None = None
    """Each clip's chance of being mirrored."""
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
    length: Any, how: Preprocessing, random: np.random.Generator | None, distort: bool
) -> np.ndarray:
    """Which frames to read; a fraction lies between two."""
    if random and distort:
        positions = distortion.warped_times(how.frames, random) * (length - 1)
        return positions.round() if how.sampling == "pick" else positions
    if how.sampling == "pick":
        if random:
            return np.sort(random.integers(length, size=how.frames))
        return np.arange(how.frames) * (length - 1) // (how.frames - 1)
    if random:
        kept = min(max(math.floor(length * random.uniform(0.5, 1)), how.frames), length)
        start = int(random.integers(length - kept + 1))
    else:
        start = length // CROPPED_AT_EACH_END
        kept = length - 2 * start
    centres = (np.arange(how.frames) + 0.5) * kept / how.frames - 0.5
    return start + np.minimum(np.maximum(centres, 0), kept - 1)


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
        return _turn(2, distortion.STRENGTH[2] * random.uniform(-TILT_RADIANS, TILT_RADIANS))[
            :2, :2
        ]
    if kind == "tilt":
        x, y, z = random.uniform(-TILT_RADIANS, TILT_RADIANS, 3)
        return _turn(0, x) @ _turn(1, y) @ _turn(2, z)
    yaw, pitch = np.radians(random.integers(-VIEW_DEGREES, VIEW_DEGREES + 1, 2))
    up = "xyz".index(layout.up[-1])
    return _turn(up, yaw) @ _turn(1 if up == 0 else 0, pitch)


def sideways_axis(layout: Layout) -> int:
    return int(layout.up[-1] == "x")


@lru_cache(8)
def mirrored_joints(layout: Layout) -> np.ndarray:
    joints = np.arange(len(layout.joints))
    for left, right in layout.mirror:
        joints[left], joints[right] = right, left
    return joints


def _lead_poses(clip: Any, present: Any) -> Any:
    """Of the first person who appears at all, in the frames that have them."""
    lead = present.any(0).argmax()
    return clip[:, lead][present[:, lead]]


def _size(poses: Any) -> Any:
    return np.sqrt(poses.swapaxes(1, 2).copy().var(-1).sum(-1).mean())


def body_size(clip: np.ndarray) -> float:
    """The root mean square distance of the first person's joints from their centre."""
    return float(_size(_lead_poses(clip, presence(clip))))


@lru_cache(8)
def _level_axes(layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """1 for each left joint and -1 for each right one, and the two axes that are not up."""
    sides, axes = np.zeros(len(layout.joints), np.float32), np.eye(3, dtype=np.float32)
    for left, right in layout.mirror:
        sides[left], sides[right] = 1, -1
    first, second = np.delete(axes, "xyz".index(layout.up[-1]), 0)
    return sides, first, second


def heading(clip: Any, layout: Layout) -> tuple[Any, Any]:
    """The cosine and sine of the direction from the first person's right to their left."""
    sides, first, second = _level_axes(layout)
    across = sides @ _lead_poses(clip, presence(clip)).sum(0)
    cosine, sine = (across * first).sum() + 1e-12, (across * second).sum()
    length = np.sqrt(cosine * cosine + sine * sine)
    return cosine / length, sine / length


def _facing(clip: Any, layout: Layout) -> Any:
    (cosine, sine), (_, first, second) = heading(clip, layout), _level_axes(layout)
    level = np.outer(first, first) + np.outer(second, second)
    return (
        np.eye(3)
        - level
        + cosine * level
        + sine * (np.outer(second, first) - np.outer(first, second))
    )


def motion(clip: np.ndarray) -> float:
    """How far the joints of the liveliest person stray from their mean places, in body sizes."""
    present = presence(clip)
    tracks = (clip[seen, person] for person, seen in enumerate(present.T) if seen.any())
    return max(math.sqrt(track.var(0).sum(-1).mean()) for track in tracks) / (body_size(clip) or 1)


def _placement(
    clip: Any, present: Any, matrix: Any, how: Preprocessing, joint: int
) -> tuple[Any, Any, Any]:
    """The origin, matrix and offset that centre a clip on `joint`, then rotate and scale it."""
    offset = np.zeros(len(matrix))
    if not perhaps(present):
        return offset, matrix, offset
    poses = _lead_poses(clip, present)
    origin = poses[:1, joint].sum(0)
    if how.scaling == "axes":
        points = matrix.T @ (clip[present].reshape(-1, len(matrix)) - origin).T
        low, high = points.min(1), points.max(1)
        flat = high - low <= 1e-6 * (high - low).max()
        scale = np.where(flat, 0, 2 / np.where(flat, 1, high - low))
        return origin, matrix * scale, -(low + high) / 2 * scale
    if how.scaling == "body":
        size = _size(poses)
        return origin, matrix / (size + (size == 0)), offset
    return origin, matrix, offset


def plan_batch(
    table: Any, spans: Any, how: Preprocessing, layout: Layout,
    augmentation: Augmentation | None = None,
) -> Plan:  # fmt: skip
    """`table` holds clips end to end, and `spans` the (start, stop) rows of those to use."""
    rotation, generators, mirror, distort = augmentation or Augmentation(
        "none", [None] * len(spans)
    )
    rows = []
    for number, ((start, stop), random) in enumerate(zip(spans, generators, strict=True)):
        clip = table[start:stop]
        present = presence(clip)
        positions = start + _positions(clip.shape[0], how, random, distort)
        persons = np.arange(clip.shape[1])
        if how.absent_person == "copy":
            persons = persons * present.any(0)
        turn = _rotation(rotation, clip.shape[3], layout, random)
        joints = np.arange(clip.shape[2])
        if random and mirror is not None and random.random() < mirror[number]:
            joints = mirrored_joints(layout)
            turn[sideways_axis(layout)] *= -1
        if random and distort:
            turn = turn @ distortion.shear(len(turn), random)
        if how.facing:
            turn = _facing(clip, layout) @ turn
        origin, matrix, offset = _placement(clip, present, turn, how, joints[layout.origin_joint])
        offset = offset[None, None, None]
        if random and distort:
            size = body_size(clip) if how.scaling == "none" else 1
            noise = distortion.joint_noise(how.frames, len(joints), len(turn), random)
            offset = offset + size * noise
        rows.append((positions, persons, joints, origin, matrix, offset))
    positions, persons, joints, origin, matrix, offset = map(np.stack, zip(*rows, strict=True))
    positions = positions.astype(float)
    return Plan(
        before=np.floor(positions).astype(np.int64)[..., None, None],
        after=np.ceil(positions).astype(np.int64)[..., None, None],
        blend=(positions - np.floor(positions)).astype(np.float32)[..., None, None, None],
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


def sample(
    table: Any, spans: Any, how: Preprocessing, layout: Layout,
    augmentation: Augmentation | None = None,
) -> Any:  # fmt: skip
    return apply_plan(table, plan_batch(table, spans, how, layout, augmentation))
