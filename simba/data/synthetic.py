"""Animates a stick figure, so that the demo needs no download. Its clips are synthetic."""

from collections.abc import Callable
from functools import partial

import numpy as np

from simba.data.clips import Clip, Signature
from simba.data.pending import Job, PendingClips
from simba.layouts import LAYOUTS

LAYOUT = LAYOUTS["kinect_v1"]
CLIPS_PER_CLASS = {"train": 40, "test": 20}

# The length in metres of the bone that ends at each joint.
_TRUNK = {"spine": 0.15, "shoulder_centre": 0.35, "head": 0.2}
_ARM = {"elbow": 0.29, "wrist": 0.25, "hand": 0.08}
_LEG = {"knee": 0.43, "ankle": 0.41, "foot": 0.1}

Wave = np.ndarray | float
# A limb's swing forwards and spread sideways, then its lower half's, in radians from hanging.
Limb = tuple[Wave, Wave, Wave, Wave]
# Given a value that rises from 0 to 1 and falls back, a pose's lean and its moving limbs.
Action = Callable[[np.ndarray], tuple[Wave, dict[str, Limb]]]


def _both(limb: str, angles: Limb) -> dict[str, Limb]:
    return {f"left_{limb}": angles, f"right_{limb}": angles}


ACTIONS: dict[str, Action] = {
    "wave": lambda w: (0, {"right_arm": (0, 1.7, 0, 2.4 + 1.1 * w)}),
    "clap": lambda w: (0, _both("arm", (0.6, 0.2, 1.7, 0.5 - 1.3 * w))),
    "squat": lambda w: (0.5 * w, _both("leg", (1.4 * w, 0.1, -0.7 * w, 0))),
    "kick": lambda w: (-0.2 * w, {"right_leg": (1.3 * w, 0, 2.4 * w * w - w, 0)}),
    "bow": lambda w: (1.2 * w, {}),
    "jumping jack": lambda w: (
        0,
        _both("arm", (0, 2.7 * w, 0, 2.9 * w)) | _both("leg", (0, 0.4 * w, 0, 0.4 * w)),
    ),
}


def _direction(swing: Wave, spread: Wave) -> np.ndarray:
    sideways, down = np.sin(spread), np.cos(spread)
    return np.stack(np.broadcast_arrays(sideways, -down * np.cos(swing), -down * np.sin(swing)), -1)


def animate(action: str, random: np.random.Generator) -> np.ndarray:
    """One performance, with its own build, pace, place, viewpoint and sensor noise."""
    frames = int(random.integers(30, 70))
    phase = np.linspace(0, 2 * np.pi * random.uniform(1, 2.5), frames)
    lean, limbs = ACTIONS[action](random.uniform(0.75, 1) * (1 - np.cos(phase)) / 2)

    at = {"hip_centre": np.zeros((frames, 3))}
    tip = at["hip_centre"]
    for joint, length in _TRUNK.items():
        at[joint] = tip = tip + length * _direction(np.pi - lean, 0)
    for side, sign in (("left", -1), ("right", 1)):
        for limb, top, anchor, width, bones in (
            ("arm", "shoulder", "shoulder_centre", 0.18, _ARM),
            ("leg", "hip", "hip_centre", 0.09, _LEG),
        ):
            resting = limbs.get(f"{side}_{limb}", (0, 0.1, 0, 0.1))
            angles = [angle + random.normal(0, 0.08) for angle in resting]
            at[f"{side}_{top}"] = tip = at[anchor] + [sign * width, -0.05, 0]
            for number, (joint, length) in enumerate(bones.items()):
                swing, spread = angles[2:] if number else angles[:2]
                at[f"{side}_{joint}"] = tip = tip + length * _direction(swing, sign * spread)

    body = np.stack([at[joint] for joint in LAYOUT.joints], axis=1) * random.uniform(0.85, 1.15)
    body[..., 1] -= body[..., 1].min(1, keepdims=True)  # Keeps the lowest joint on the floor.
    yaw = random.uniform(-0.8, 0.8)
    turn = np.array([[np.cos(yaw), 0, -np.sin(yaw)], [0, 1, 0], [np.sin(yaw), 0, np.cos(yaw)]])
    place = random.uniform([-1, -1, 2.5], [1, -0.8, 3.5])
    return (body @ turn + place + random.normal(0, 0.008, body.shape)).astype(np.float32)[:, None]


def _clip(split: str, label: int, action: str, take: int) -> Clip:
    keypoints = animate(action, np.random.default_rng([split == "test", label, take]))
    return Clip(f"synthetic/{split}/{action}/{take:02}", label, keypoints, (split,))


def synthetic_source() -> PendingClips:
    jobs = [
        Job("the synthetic data", partial(_clip, split, label, action, take))
        for split, takes in CLIPS_PER_CLASS.items()
        for label, action in enumerate(ACTIONS)
        for take in range(takes)
    ]
    signature = Signature(layout=LAYOUT, persons=1, coordinates=3)
    return PendingClips(
        "the synthetic data", signature, list(ACTIONS), jobs, len(jobs), threaded=False
    )
