"""Finds the joints that a pose estimator did not detect, and fills them in.

An export traces this code, so it branches on its data only through `perhaps`.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from simba.data.clips import perhaps
from simba.layouts import Layout

JOINTS_OF_A_HAND = 21


def _all(conditions: np.ndarray) -> np.ndarray:
    """Over the last axis, which is too short for NumPy's own reduction to be quick."""
    found = conditions[..., 0]
    for axis in range(1, conditions.shape[-1]):
        found = found & conditions[..., axis]
    return found


def _doubted(confidences: np.ndarray) -> np.ndarray:
    """Zero throughout says nothing, whether of a body or of the hands that MediaPipe adds to it."""
    doubted = confidences <= 0
    if doubted.any():
        silent = ~(confidences > 0).any((0, 1))
        if silent.all() or silent.sum() >= JOINTS_OF_A_HAND:
            doubted &= ~silent
    return doubted


@lru_cache(8)
def _closeness(layout: Layout) -> np.ndarray:
    """For each joint: highest at itself, one less at each ancestor, and 0 at all other joints."""
    joints, parents = np.arange(len(layout.joints)), np.array(layout.parents)
    found, ancestors = np.zeros((len(joints), len(joints)), np.float32), joints
    for closeness in range(len(joints), 0, -1):
        found[joints, ancestors] = np.maximum(found[joints, ancestors], closeness)
        ancestors = parents[ancestors]
    return found


def _mean_of(chosen: Any, points: Any) -> Any:
    """For each row of `chosen`, the mean of the points that it marks."""
    weights = chosen.astype(np.float32)
    return (weights / np.maximum(weights.sum(-1, keepdims=True), 1)) @ points


def _true_zeros(points: Any, zero: Any, seen: Any, layout: Layout) -> Any:
    """Where a joint lies at the origin because the body was centred on it, or on its start."""
    joints, there = np.arange(len(layout.joints)), seen.any(2, keepdims=True)
    first, points = there & (there.cumsum(0) == 1), np.where(seen[..., None], points, 0)
    pose, known = np.where(first[..., None], points, 0).sum(0), (seen & first).any(0)
    spread = pose - _mean_of(known[:, None], pose)
    size = _mean_of(known[:, None], spread * spread).sum(2)
    beside_it = np.where(known, (pose * pose).sum(2), 1e30).min(1, keepdims=True) <= size
    if points.shape[-1] == 2:  # An image has its origin in a corner.
        beside_it = beside_it & ((points > 0).sum() <= 0.95 * 2 * seen.sum())
    to_parent = _closeness(layout) == len(joints) - 1
    neighbours = known[:, None] & (to_parent | to_parent.T)
    around, pinned = _mean_of(neighbours, pose), ~(there & ~zero).any(0)
    gaps = np.where(pinned, np.where(neighbours.any(2), (around * around).sum(2), 1e29), 1e30)
    always = there & pinned & (joints == gaps.argmin(1)[:, None])
    at_first = first & ~pinned.any(1, keepdims=True) & (joints == layout.origin_joint)
    return beside_it & (always | at_first)


def points_of(values: Any, columns: str) -> Any:
    with np.errstate(over="ignore"):
        return values[..., : len(columns.rstrip("c"))].astype(np.float32, order="C")


def detected_joints(points: Any, values: Any, layout: Layout) -> Any:
    """A joint is undetected if it is NaN, -1 or 0 in all its coordinates, or has no confidence."""
    detected = _all(~np.isnan(points))
    if values.shape[-1] > points.shape[-1]:
        detected = detected & ~_doubted(values[..., -1])
    if perhaps(marked := points == -1):
        detected = detected & ~_all(marked)
    if perhaps(marked := points == 0) and perhaps((zero := _all(marked)) & detected):
        with np.errstate(invalid="ignore", over="ignore"):
            detected = detected & (~zero | _true_zeros(points, zero, detected & ~zero, layout))
    return detected


def lead_poses(values: np.ndarray, columns: str, layout: Layout) -> np.ndarray:
    """Of the person who is seen most, with NaN for what was not detected."""
    points = points_of(values, columns)
    detected = detected_joints(points, values, layout)
    lead = detected.sum((0, 2)).argmax()
    return np.where(detected[:, lead, :, None], points[:, lead], np.nan)


def _interpolated(points: Any, has_no_gap: Any) -> Any:
    frames, persons, joints, axes = points.shape
    tracks = has_no_gap.reshape(-1, persons * joints).T.reshape(-1)  # One after the other.
    seen, gaps = np.flatnonzero(tracks), np.flatnonzero(~tracks)
    track, seen_before = gaps // frames, gaps - np.arange(gaps.shape[0], like=gaps)
    frame, last = gaps - track * frames, seen.shape[0] - 1
    before = seen[np.maximum(seen_before - 1, 0)] - track * frames
    after = seen[np.minimum(seen_before, last)] - track * frames
    before = np.where(before < 0, after, before)
    after = np.where(after < frames, after, before)
    rows = points.reshape(-1, axes)
    start, end = (rows[own * (persons * joints) + track] for own in (before, after))
    share = (frame - before) / np.maximum(after - before, 1)
    rows[frame * (persons * joints) + track] = start + (end - start) * share[:, None]
    return rows.reshape(-1, persons, joints, axes)


def fill_undetected(values: Any, columns: str, layout: Layout) -> Any:
    """Turns (frames, persons, joints, columns) into keypoints, without the confidence.

    A gap in a joint's track is interpolated, and a joint never seen sits on its parent. The
    person seen most stays for the whole clip; others are absent before and after they are seen.
    """
    points = points_of(values, columns)
    detected, (_, persons, _, axes) = detected_joints(points, values, layout), points.shape
    if not perhaps(~detected):
        return points
    known, blank = detected.any(0), persons > 1 and ~(points != 0).any(3).any(2)
    with np.errstate(invalid="ignore"):
        points = _interpolated(points, detected | ~known)
        if perhaps(~known):
            closeness = _closeness(layout) * known[:, None]
            stand_ins = (closeness == closeness.max(2, keepdims=True)) & known[:, None]
            points = _mean_of(stand_ins, np.where(known[..., None], points, 0))
    if persons == 1:
        return points
    present = detected.any(2)
    so_far, in_all = present.cumsum(0), present.sum(0)
    stays = present | ((so_far > 0) & (so_far < in_all)) | (np.arange(persons) == in_all.argmax())
    if axes == 3:  # Beside another person, zeros are how NTU's cleaned clips say that one has left.
        stays = stays & ~(blank & present.any(1, keepdims=True))
    return np.where(stays[..., None, None], points, 0)


def with_long_gaps_open(keypoints: np.ndarray, frames: int) -> np.ndarray:
    """Gives NaN again where nobody was seen for so many frames, and all joints glide in lines."""
    rows = keypoints.reshape(len(keypoints), -1)
    rounding = 8 * np.spacing(max(rows.max(), -rows.min()))
    straight = np.abs(np.diff(rows, 2, axis=0)).max(1) <= rounding
    ends = 1 + np.flatnonzero(np.diff(straight, prepend=False, append=False)).reshape(-1, 2)
    gaps = ends[ends[:, 1] - ends[:, 0] >= frames]
    opened = keypoints.copy() if len(gaps) else keypoints
    for start, stop in gaps:
        opened[start:stop] = np.nan
    return opened
