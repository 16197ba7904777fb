"""Takes an absent person through the layers once, and not once for each clip that lacks them.

Four in five NTU clips have one person. The shapes then depend on the data, so only a CPU does this.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from simba.ops.norm import standing_for

Pooling = Callable[[Tensor], Tensor]
"""From (channels, joints, frames, sequences) to (channels, sequences)."""


def with_one_copy(pool: Pooling, x: Tensor, absent: Tensor) -> Tensor:
    """`absent` is (clips, persons). A place's first absent person stands for all the others."""
    numbers = torch.arange(absent.numel()).view(absent.shape)
    firsts = numbers.gather(0, absent.int().argmax(0, keepdim=True))
    sources = firsts.where(absent, numbers).flatten()
    kept, places, copies = sources.unique(return_inverse=True, return_counts=True)
    with standing_for(copies):
        return pool(x.index_select(3, kept)).index_select(1, places)


def with_known_features(pool: Pooling, x: Tensor, absent: Tensor, of_nobody: Tensor) -> Tensor:
    """`of_nobody` is (channels, persons)."""
    pooled, present = of_nobody.repeat(1, len(absent)), ~absent.flatten()
    if present.any():
        pooled[:, present] = pool(x[..., present])
    return pooled
