"""Treats many tensors of one type as one vector, which takes few launches and one collective."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """A copy, outside autograd."""
    with torch.no_grad():
        return torch.cat([tensor.reshape(-1) for tensor in tensors])


def parts_of(vector: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Views."""
    return list(torch._utils._unflatten_dense_tensors(vector, like))


def overwrite(tensors: Sequence[Tensor], vector: Tensor) -> None:
    with torch.no_grad():
        torch._foreach_copy_(list(tensors), parts_of(vector, tensors))


@contextmanager
def restoring(tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    """Yields the tensors' present values, and gives them back afterwards, bit for bit."""
    values = joined(tensors)
    yield values
    overwrite(tensors, values)
