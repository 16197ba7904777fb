"""Treats many tensors of one type as one vector, which takes few launches and one collective."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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


def by_type[Key](tensors: Mapping[Key, Tensor]) -> list[dict[Key, Tensor]]:
    groups: dict[torch.dtype, dict[Key, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        groups[tensor.dtype][key] = tensor
    return list(groups.values())


@contextmanager
def restoring(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Gives tensors of any types their present values back afterwards, bit for bit."""
    groups = [list(group.values()) for group in by_type(dict(enumerate(tensors)))]
    kept = list(map(joined, groups))
    yield
    for group, values in zip(groups, kept, strict=True):
        overwrite(group, values)
