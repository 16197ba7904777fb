"""A summary of the training poses, from which exports make realistic clips to check themselves.

It holds averages only, so a model file passes on none of its training clips.
"""

import numpy as np

from simba.schema import Record

COMPONENTS = 12


class Poses(Record):
    mean: tuple[float, ...]
    components: tuple[tuple[float, ...], ...]
    """The main directions in which poses vary, each as long as its standard deviation."""

    @classmethod
    def of(cls, batch: np.ndarray) -> "Poses":
        """`batch` is sampled clips, as the network gets them."""
        frames = batch.reshape(batch.shape[0] * batch.shape[1], -1).astype(np.float64)
        mean = frames.mean(0)
        _, spread, directions = np.linalg.svd(frames - mean, full_matrices=False)
        components = (spread[:, None] * directions)[:COMPONENTS] / np.sqrt(len(frames))
        return cls(mean=mean.round(5).tolist(), components=components.round(5).tolist())

    def clips(self, count: int, shape: tuple[int, ...]) -> np.ndarray:
        """Smooth movements through the poses; `shape` is (frames, persons, joints, axes)."""
        random, size = np.random.default_rng(0), (count, 1, len(self.components))
        time = np.linspace(0, 2 * np.pi, shape[0])[:, None]
        waves = np.sin(time * random.uniform(0.3, 1.5, size) + random.uniform(0, 2 * np.pi, size))
        weights = 0.8 * (random.normal(size=size) + waves)
        poses = weights @ np.array(self.components) + self.mean
        return poses.reshape(count, *shape).astype(np.float32)
