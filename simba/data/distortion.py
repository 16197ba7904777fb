"""Random changes that make a training clip look like another person's, seen by another sensor."""

import numpy as np
from numpy.random import Generator

PIECES, LOG_SPEED, CROP = 4, 0.5, 0.15
SHEAR = 0.2
JOINT_OFFSET, JITTER = 0.03, 0.05  # In body sizes.
# In a picture, small differences are all there is of depth, and the camera is nearly level.
STRENGTH = {2: 1 / 3, 3: 1}  # By the number of coordinates.


def warped_times(frames: int, random: Generator) -> np.ndarray:
    """Rising times in [0, 1]: both ends are cropped, and each piece has a speed of its own."""
    knots = np.append(0, np.exp(random.uniform(-LOG_SPEED, LOG_SPEED, PIECES)).cumsum())
    times = np.interp(np.linspace(0, PIECES, frames), range(PIECES + 1), knots / knots[-1])
    start, end = random.uniform(0, CROP, 2)
    return start + times * (1 - start - end)


def shear(coordinates: int, random: Generator) -> np.ndarray:
    """A matrix that stretches and slants the body, but never mirrors it."""
    slant = random.uniform(-SHEAR, SHEAR, (coordinates, coordinates))
    return np.eye(coordinates) + STRENGTH[coordinates] * slant


def joint_noise(frames: int, joints: int, coordinates: int, random: Generator) -> np.ndarray:
    """Each joint sits a little off for the whole clip, and trembles from frame to frame."""
    offset = random.normal(0, JOINT_OFFSET, (joints, coordinates))
    jitter = random.normal(0, random.uniform(0, JITTER), (frames, 1, joints, coordinates))
    return STRENGTH[coordinates] * (offset + jitter)
