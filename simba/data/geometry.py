"""Tells from the points themselves whether they were read as a body that moves.

Each function takes one person's poses as (frames, joints, coordinates), with NaN where undetected.
"""

import math
from collections.abc import Sequence

import numpy as np

from simba.data.joint_names import mirror_pairs, spelling
from simba.layouts import DERIVED, Layout

FRAMES_MEASURED = 12
MOST_DISTANCES = 2**22
FEWEST_JOINTS = 8
STEADY = 0.5  # The least correlation between a body's distances in different frames.
UNRELATED_STEP = 0.2  # In body sizes.
UNRELATED_SHARE = 0.7  # Of the distance between frames that lie far apart.
UPRIGHT = 0.7  # The mean cosine between the bodies and an axis.
_HIGH, _LOW = ("shoulder", "neck", "head", "nose"), ("hip", "pelvis", "knee", "ankle")


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Of those that are not NaN, without NumPy's warning where none is left."""
    known = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(known, values, 0).sum(axis) / known.sum(axis)


def _distances(poses: np.ndarray) -> np.ndarray:
    """Between all joints, in a few frames."""
    poses = poses[(~np.isnan(poses[..., 0])).sum(1) > 1]
    count = min(len(poses), FRAMES_MEASURED, MOST_DISTANCES // poses.shape[1] ** 2)
    poses = poses[np.linspace(0, len(poses) - 1, count).astype(int)].astype(float)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.sqrt(((poses[:, :, None] - poses[:, None]) ** 2).sum(-1))


def _is_steady(distances: np.ndarray) -> bool:
    """False of numbers that are no body in any order, about which the bones say nothing."""
    if len(distances) < 2:
        return len(distances) == 1
    one, other = (_mean(distances[start::2], 0) for start in (0, 1))
    both = np.triu(np.isfinite(one + other), 1)
    if both.sum() < 3 or not one[both].std() * other[both].std():
        return False
    return bool(np.corrcoef(one[both], other[both])[0, 1] > STEADY)


def shortest_tree(lengths: np.ndarray, root: int = 0) -> np.ndarray:
    """The parents of the minimum spanning tree."""
    lengths = np.nan_to_num(lengths, nan=np.finfo(float).max)
    parents, nearest = np.full(len(lengths), root), lengths[root].copy()
    waiting = np.arange(len(lengths)) != root
    for _ in range(len(lengths) - 1):
        joint = np.where(waiting, nearest, np.inf).argmin()
        waiting[joint] = False
        closer = waiting & (lengths[joint] < nearest)
        parents[closer], nearest[closer] = joint, lengths[joint, closer]
    return parents


def misfit(poses: np.ndarray, layout: Layout) -> float | None:
    """How long the layout's bones are, from 0 for the shortest tree to 1 for joints at random."""
    distances = _distances(poses)
    if not _is_steady(distances):
        return None
    lengths = _mean(distances, 0)
    known = np.flatnonzero(np.isfinite(lengths.diagonal()))
    bones = [
        lengths[joint, parent] for joint, parent in enumerate(layout.parents) if joint != parent
    ]
    if len(known) < FEWEST_JOINTS or np.isfinite(bones).sum() < FEWEST_JOINTS - 1:
        return None
    lengths = lengths[np.ix_(known, known)]
    shortest = _mean(lengths[np.arange(len(known)), shortest_tree(lengths)][1:], 0)
    at_random = np.nanmedian(lengths[np.triu_indices(len(known), 1)])
    if shortest >= at_random:
        return 1  # A few of the points lie far from all others, so they are other numbers.
    return float((np.nanmean(bones) - shortest) / (at_random - shortest))


def _step(before: np.ndarray, after: np.ndarray) -> float:
    """How far the typical joint lies from where it was, in body sizes. None may be NaN."""
    moves, ones = after - before, np.ones(before.shape[1], before.dtype)
    spread = before - (ones @ before)[:, None] / len(ones)
    squares, size = np.einsum("fjc,fjc->fj", moves, moves).ravel(), float(np.vdot(spread, spread))
    squares.partition(middle := len(squares) // 2)
    return math.sqrt(squares[middle] * len(squares) / size) if 0 < size < math.inf else 0


@np.errstate(invalid="ignore", over="ignore")
def are_unrelated(poses: np.ndarray) -> bool:
    """True of stills: bodies that resemble the next one no more than one that is far away."""
    if len(poses) < 5:
        return False
    stride = max(1, len(poses) // 16) | 1
    some, following = poses[:-1:stride], poses[1::stride]
    if (near := _step(some, following)) < UNRELATED_STEP:
        return False
    far = _step(some, np.roll(poses, len(poses) // 2, 0)[:-1:stride])
    return near > UNRELATED_SHARE * far and _is_steady(_distances(poses))


def are_one_motion(persons: np.ndarray) -> bool:
    """True where supposed persons stand in one place, as the frames of one person do."""
    return _step(persons[:-1], persons[1:]) < UNRELATED_STEP and _is_steady(_distances(persons))


def up_of(clips: Sequence[np.ndarray], joints: Sequence[str]) -> str | None:
    """The axis along which the bodies clearly stand. Along x they are taken to lie."""
    parts = [spelling(joint).part for joint in joints]
    high, low = ([n for n, part in enumerate(parts) if part in end] for end in (_HIGH, _LOW))
    if not high or not low:
        return None
    trunks = np.array([_mean(_mean(p[:, high], 1) - _mean(p[:, low], 1), 0) for p in clips])
    with np.errstate(invalid="ignore"):
        direction = np.nan_to_num(_mean(trunks / np.linalg.norm(trunks, axis=1)[:, None], 0))
    axis = int(np.abs(direction).argmax())
    if axis == 0 or abs(direction[axis]) < UPRIGHT or not _is_steady(_distances(clips[0])):
        return None
    return "-" * bool(direction[axis] < 0) + "xyz"[axis]


def derived_layout(clips: Sequence[np.ndarray], joints: Sequence[str]) -> Layout:
    """Joins the joints that stay close to each other. The most central one is the root."""
    means, squares = [], []
    for distances in filter(len, map(_distances, clips)):
        distances /= _mean(distances.ravel(), 0) or 1
        means.append(_mean(distances, 0))
        squares.append(_mean(distances**2, 0))
    if not means:
        means = squares = [np.ones((len(joints), len(joints)))]
    mean = _mean(np.array(means), 0)
    # A hand often hangs beside a hip, but does not stay there.
    lengths = mean + 2 * np.sqrt(np.maximum(_mean(np.array(squares), 0) - mean**2, 0))
    root = int(np.nan_to_num(_mean(lengths, 0), nan=np.inf).argmin())
    values = {
        "name": DERIVED,
        "joints": joints,
        "parents": shortest_tree(lengths, root).tolist(),
        "mirror": mirror_pairs(joints),
        "up": up_of(clips, joints) or ("-y" if clips[0].shape[-1] == 2 else "y"),
    }
    return Layout.parse(values, "The layout of the data")
