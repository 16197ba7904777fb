"""Fills in the joints that a pose estimator did not detect."""

import numpy as np

from simba.data.clips import presence
from simba.layouts import Layout


def _zeros_mean_undetected(points: np.ndarray) -> bool:
    """True of image coordinates, whose origin is a corner; false of a centred body."""
    seen = points[np.isfinite(points).all(-1) & points.any(-1)]
    return points.shape[-1] == 2 and len(seen) > 0 and bool((seen > 0).mean() > 0.95)


def _fill_person(points: np.ndarray, detected: np.ndarray, layout: Layout) -> None:
    frames, known = np.arange(len(points)), np.asarray(detected.any(0))
    for joint in np.flatnonzero(known & ~detected.all(0)):
        seen = detected[:, joint]
        for track in points[:, joint].T:
            track[~seen] = np.interp(frames[~seen], frames[seen], track[seen])
    centre = points[:, known].mean(1)
    for joint in np.flatnonzero(~known):
        ancestor = int(joint)
        while not known[ancestor] and layout.parents[ancestor] != ancestor:
            ancestor = layout.parents[ancestor]
        points[:, joint] = points[:, ancestor] if known[ancestor] else centre


def fill_undetected(values: np.ndarray, columns: str, layout: Layout) -> np.ndarray:
    """Turns (frames, persons, joints, columns) into keypoints, without the confidence.

    A gap in a joint's track is interpolated, and a joint never seen sits on its parent. The
    person seen most stays for the whole clip; others are absent before and after they are seen.
    """
    with np.errstate(over="ignore"):
        points = values[..., : len(columns.rstrip("c"))].astype(np.float32)
    detected = ~np.isnan(points).any(-1)
    if columns.endswith("c"):
        detected &= values[..., -1] > 0
    if _zeros_mean_undetected(points):
        detected &= points.any(-1)
    if detected.all():
        return points
    present = presence(np.where(np.expand_dims(detected, -1), points, 0))
    detected &= present[..., None]
    keypoints = np.zeros_like(points)
    for person in np.flatnonzero(present.any(0)):
        seen = np.flatnonzero(present[:, person])
        stay = slice(None) if person == present.sum(0).argmax() else slice(seen[0], seen[-1] + 1)
        keypoints[stay, person] = points[stay, person]
        _fill_person(keypoints[stay, person], detected[stay, person], layout)
    return keypoints
