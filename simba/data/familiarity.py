"""Tells a clip that is unlike anything in training, by how far its poses lie from the usual ones.

It looks at the network's input, so it is the same for every architecture and runtime.
"""

from functools import cached_property
from typing import Any

import numpy as np

from simba.schema import Record

USUAL_POSES, ROUNDS, FRAMES_COMPARED = 32, 10, 12
MARGIN, LEAST_MARGIN = 1.25, 1.1  # Over the distance that a hundredth of the training clips exceed.
# Unseen people and views measure up to 0.5, and bodies upside down or shuffled at least 0.9.
LEAST_LIMIT, GREATEST_LIMIT = 0.6, 0.85
SIZE_MARGIN = 1.5
MOST_SWAPPED_SHARE = 0.7


def _poses(batch: Any) -> tuple[Any, Any]:
    """(clips, poses, numbers) about their own centres, and each one's share of its clip."""
    batch = batch[:, :: max(1, batch.shape[1] // FRAMES_COMPARED)]
    _, frames, persons, joints, axes = batch.shape
    poses = (batch - batch.mean(3, keepdims=True)).reshape(-1, frames * persons, joints * axes)
    present = (batch != 0).reshape(-1, frames, persons, joints * axes).any(3)
    is_lead = present.any(1, keepdims=True).cumsum(2) == 1
    shares = (present & is_lead).reshape(-1, frames * persons).astype(np.float32)
    return poses, shares / np.maximum(shares.sum(1, keepdims=True), 1)


def _cluster_means(poses: np.ndarray) -> np.ndarray:
    means = poses[np.linspace(0, len(poses) - 1, USUAL_POSES).astype(int)]
    for _ in range(ROUNDS):
        nearest = ((means**2).sum(1) - 2 * poses @ means.T).argmin(1)
        means = np.array([poses[nearest == n].mean(0) for n in np.unique(nearest)])
    return means


class Familiar(Record):
    poses: tuple[tuple[float, ...], ...]
    """Averages of many training poses each."""
    usual: float = 0
    """The median distance of the training clips."""
    limit: float
    sizes: tuple[float, float]
    """The least and the greatest that a body may have."""
    swapped_share: float = 0
    """With its last two axes swapped, a clip must keep this share of its distance."""

    @classmethod
    def of(cls, plain: np.ndarray, augmented: np.ndarray) -> "Familiar":
        """Of sampled training clips."""
        poses, shares = _poses(np.concatenate([plain, augmented]))
        means = _cluster_means(poses[shares > 0].astype(float)).round(4).tolist()
        distances, sizes, swapped = cls(poses=means, limit=0, sizes=(0, 0)).measure(plain)
        share = np.min(swapped / (distances + 1e-6)) / LEAST_MARGIN
        far = np.quantile(distances, 0.99)
        limit = max(np.clip(MARGIN * far, LEAST_LIMIT, GREATEST_LIMIT), LEAST_MARGIN * far)
        least, greatest = np.quantile(sizes, [0.01, 0.99]).tolist()
        return cls(
            poses=means, usual=float(np.median(distances)), limit=float(limit),
            sizes=(least / SIZE_MARGIN, greatest * SIZE_MARGIN),
            swapped_share=min(float(share), MOST_SWAPPED_SHARE),
        )  # fmt: skip

    @cached_property
    def _means(self) -> np.ndarray:
        return np.array(self.poses, np.float32)

    def measure(self, batch: Any) -> tuple[Any, Any, Any]:
        """In usual sizes: each clip's mean distance to the nearest usual pose, its size, and that
        distance with its last two axes swapped."""
        (poses, shares), means, axes = _poses(batch), self._means, batch.shape[-1]
        lengths, own = (means * means).sum(1), (poses * poses).sum(2)
        unit = np.sqrt(lengths.mean()) or 1

        def distances(usual: np.ndarray) -> Any:
            nearest = np.maximum((lengths - 2 * (poses @ usual.T)).min(2) + own, 0)
            return (np.sqrt(nearest) * shares).sum(1) / unit

        order = [*range(axes - 2), axes - 1, axes - 2]
        swapped = means.reshape(-1, axes)[:, order].reshape(means.shape)
        return distances(means), np.sqrt((own * shares).sum(1)) / unit, distances(swapped)

    def admits(self, batch: Any) -> Any:
        distances, sizes, swapped = self.measure(batch)
        near = (distances <= self.limit) & (swapped >= self.swapped_share * distances)
        return near & (sizes >= self.sizes[0]) & (sizes <= self.sizes[1])
