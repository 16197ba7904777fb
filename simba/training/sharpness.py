"""Sharpness-aware steps: the gradient is taken a little uphill, which favours flat minima.

This is the adaptive form (Kwon et al., 2021), in which each weight moves in step with its size.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch.nn.functional as F
from torch import Tensor

from simba.training.vectors import joined, overwrite

LEAST_SIZE = 0.01  # So that a weight of zero can move too.


@contextmanager
def uphill(weights: Sequence[Tensor], gradient: Tensor, radius: float) -> Iterator[None]:
    """Moves the weights up `gradient`, one vector of any scale, for the length of the block."""
    values = joined(weights)
    sizes = values.abs() + LEAST_SIZE
    # A gradient that overflowed in fp16 moves nothing.
    overwrite(
        weights, values + (radius * sizes * F.normalize(sizes * gradient, dim=0)).nan_to_num()
    )
    yield
    overwrite(weights, values)
