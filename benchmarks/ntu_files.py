"""Writes synthetic clips as NTU `.skeleton` files, for benchmarks and tests."""

from collections.abc import Iterator, Sequence

import numpy as np

from simba.data.synthetic import ACTIONS, animate

# Kinect v2's five extra joints sit on the neck and the hands.
_FROM_KINECT_V1 = [*range(20), 2, 7, 7, 11, 11]
_REST_OF_JOINT = "277.419 191.8218 1036.233 519.1677 -0.2059419 0.05349901 0.9692109 -0.1239193 2"


def skeleton_text(frames: Sequence[dict[int, np.ndarray]]) -> str:
    """Each frame maps body ids to (25, 3) poses."""
    lines = [str(len(frames))]
    for bodies in frames:
        lines.append(str(len(bodies)))
        for body, pose in bodies.items():
            lines += [f"{72057594037930000 + body} 0 1 1 1 1 0 0.02 0.05 2", "25"]
            lines += [f"{x:.7G} {y:.7G} {z:.7G} {_REST_OF_JOINT}" for x, y, z in pose.tolist()]
    return "\r\n".join(lines) + "\r\n"


def performance(label: int, random: np.random.Generator, persons: int = 1, frames: int = 0) -> str:
    action = list(ACTIONS)[label % len(ACTIONS)]
    tracks = [animate(action, random)[:, 0, _FROM_KINECT_V1] for _ in range(persons)]
    length = frames or len(tracks[0])
    return skeleton_text(
        [{body: track[t % len(track)] for body, track in enumerate(tracks)} for t in range(length)]
    )


def sample_names(classes: int) -> Iterator[tuple[str, int]]:
    """Names and labels, in an order that fills every split early."""
    for repetition in range(1, 999):
        for setup, camera, performer in ((1, 1, 1), (2, 2, 3), (3, 3, 2), (18, 2, 4)):
            for label in range(classes):
                yield (
                    f"S{setup:03}C{camera:03}P{performer:03}R{repetition:03}A{label + 1:03}",
                    label,
                )
