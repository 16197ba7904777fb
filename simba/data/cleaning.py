"""Finds the joints that a pose estimator did not detect, and fills them in."""

import numpy as np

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


def _true_zeros(
    points: np.ndarray, zero: np.ndarray, seen: np.ndarray, layout: Layout
) -> np.ndarray:
    """Where a joint lies at the origin because the body was centred on it."""
    true = np.zeros_like(zero)
    for person in np.flatnonzero(seen.any((0, 2))):
        frames = np.flatnonzero(seen[:, person].any(1))
        pose, known = points[frames[0], person], seen[frames[0], person]
        in_an_image = pose.shape[1] == 2 and (points[seen] > 0).mean() > 0.95
        size = np.sqrt(pose[known].var(0).sum())
        if in_an_image or np.linalg.norm(pose[known], axis=1).min() > size:
            continue
        if len(pinned := np.flatnonzero(zero[frames, person].all(0))):
            parents = np.array(layout.parents)
            beside = [
                known & ((parents == j) | (np.arange(len(pose)) == parents[j])) for j in pinned
            ]
            gaps = [np.linalg.norm(pose[near].mean(0)) if near.any() else np.inf for near in beside]
            true[frames, person, pinned[np.array(gaps).argmin()]] = True
        else:
            true[frames[0], person, layout.origin_joint] = True
    return true & zero


def points_of(values: np.ndarray, columns: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.array(values[..., : len(columns.rstrip("c"))], np.float32, order="C")


def detected_joints(points: np.ndarray, values: np.ndarray, layout: Layout) -> np.ndarray:
    """A joint is undetected if it is NaN, -1 or 0 in all its coordinates, or has no confidence."""
    detected = _all(points == points)
    if values.shape[-1] > points.shape[-1]:
        detected &= ~_doubted(values[..., -1])
    if (marked := points == -1).any():
        detected &= ~_all(marked)
    if (marked := points == 0).any() and ((zero := _all(marked)) & detected).any():
        detected &= ~zero | _true_zeros(points, zero, detected & ~zero, layout)
    return detected


def lead_poses(values: np.ndarray, columns: str, layout: Layout) -> np.ndarray:
    """Of the person who is seen most, with NaN for what was not detected."""
    points = points_of(values, columns)
    detected = detected_joints(points, values, layout)
    lead = detected.sum((0, 2)).argmax()
    return np.where(detected[:, lead, :, None], points[:, lead], np.nan)


def _fill_person(points: np.ndarray, detected: np.ndarray, layout: Layout) -> None:
    frames, known = len(points), np.asarray(detected.any(0))
    by_joint = (detected | ~known).T.ravel()  # Each joint's track, one after the other.
    seen, gaps = by_joint.nonzero()[0], (~by_joint).nonzero()[0]
    (joint, frame), following = np.divmod(gaps, frames), gaps - np.arange(len(gaps))
    before, after = (seen.take(n, mode="clip") - joint * frames for n in (following - 1, following))
    before = np.where(before < 0, after, before)
    after = np.where(after < frames, after, before)
    start, share = points[before, joint], (frame - before) / np.maximum(after - before, 1)
    with np.errstate(invalid="ignore"):
        points[frame, joint] = start + (points[after, joint] - start) * share[:, None]
    for unseen in (~known).nonzero()[0]:
        ancestor = int(unseen)
        while not known[ancestor] and layout.parents[ancestor] != ancestor:
            ancestor = layout.parents[ancestor]
        points[:, unseen] = points[:, ancestor] if known[ancestor] else points[:, known].mean(1)


def fill_undetected(values: np.ndarray, columns: str, layout: Layout) -> np.ndarray:
    """Turns (frames, persons, joints, columns) into keypoints, without the confidence.

    A gap in a joint's track is interpolated, and a joint never seen sits on its parent. The
    person seen most stays for the whole clip; others are absent before and after they are seen.
    """
    points = points_of(values, columns)
    detected = detected_joints(points, values, layout)
    if detected.all():
        return points
    if points.shape[1] == 1 and detected.any():
        _fill_person(points[:, 0], detected[:, 0], layout)
        return points
    present, keypoints = np.asarray(detected.any(2)), np.zeros_like(points)
    for person in np.flatnonzero(present.any(0)):
        seen = np.flatnonzero(present[:, person])
        stay = slice(None) if person == present.sum(0).argmax() else slice(seen[0], seen[-1] + 1)
        keypoints[stay, person] = points[stay, person]
        _fill_person(keypoints[stay, person], detected[stay, person], layout)
    if points.shape[-1] == 3 and points.shape[1] > 1:
        # Beside another person, all zeros is how NTU's cleaned clips say that one has left.
        keypoints[~points.any((2, 3)) & present.any(1, keepdims=True)] = 0
    return keypoints
