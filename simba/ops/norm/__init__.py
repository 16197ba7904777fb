"""Batch norm for activations laid out as (channels, joints, frames, batch)."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup

from simba.ops.dispatch import widened
from simba.ops.tracing import is_traced, node

EPSILON = 1e-5
MOMENTUM = 0.1

_copies: ContextVar[tuple[int, ...] | None] = ContextVar("copies", default=None)


@contextmanager
def standing_for(copies: Tensor) -> Iterator[None]:
    """On a CPU, each sequence then counts so many times. Its gradient is the sum of its copies'."""
    token = _copies.set(tuple(copies.tolist()))
    try:
        yield
    finally:
        _copies.reset(token)


def copies_of(x: Tensor) -> tuple[int, ...]:
    """For each sequence."""
    return _copies.get() or (1,) * x.shape[3]


class BatchNorm(nn.Module):
    """Has statistics for each channel or, given `joints`, for each channel and joint.

    Calling it runs the plain reference; the fused kernels read its tensors instead.
    """

    running_mean: Tensor
    running_var: Tensor
    group: ProcessGroup | None = None
    """The processes that pool their clips for the statistics."""
    frozen = False
    """Set for scoring: its tensors will not change again."""

    def __init__(self, channels: int, joints: int = 1) -> None:
        super().__init__()
        self.shape = channels, joints
        self.weight = nn.Parameter(torch.ones(channels, joints))
        self.bias = nn.Parameter(torch.zeros(channels, joints))
        self.register_buffer("running_mean", torch.zeros(channels, joints))
        self.register_buffer("running_var", torch.ones(channels, joints))

    @property
    def sharing_group(self) -> ProcessGroup | None:
        return self.group if self.training else None

    @property
    def sharing_ranks(self) -> int:
        return 1 if self.sharing_group is None else self.sharing_group.size()

    def count(self, x: Tensor) -> int:
        """How many values share one mean, on all ranks together."""
        return (
            math.prod(x.shape[:3]) * sum(copies_of(x)) // math.prod(self.shape) * self.sharing_ranks
        )

    def scale_and_offset(self) -> tuple[Tensor, Tensor]:
        """The norm with its running statistics, as `x * scale + offset`."""
        scale = self.weight * (self.running_var + EPSILON).rsqrt()
        return scale[..., None, None], (self.bias - self.running_mean * scale)[..., None, None]

    def forward(self, x: Tensor) -> Tensor:
        if is_traced():
            return node("Norm", x, self.weight, self.bias, self.running_mean, self.running_var)
        if not self.training:
            scale, offset = self.scale_and_offset()
            return (x * scale + offset).to(x.dtype)
        copies = None if torch.compiler.is_compiling() else _copies.get()
        if copies:
            x = x.repeat_interleave(torch.tensor(copies), 3)
        rows = widened(x).reshape(*self.weight.shape, -1)
        statistics = self.running_mean, self.running_var
        affine = self.weight, self.bias
        rows = normalised(rows, affine, statistics, MOMENTUM, EPSILON, self.group)
        y = rows.view(x.shape).to(x.dtype)
        return y[..., torch.tensor(copies).cumsum(0) - 1] if copies else y

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.weight, self.bias], "matrices": False}]

    def freeze_for_scoring(self, dtype: torch.dtype) -> None:
        self.frozen = True


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: ProcessGroup) -> Tensor:
        ctx.group, total = group, x.clone(memory_format=torch.contiguous_format)
        torch.distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _AllReduce.forward(ctx, grad, ctx.group), None


def sum_over_ranks(parts: Sequence[Tensor], group: ProcessGroup) -> list[Tensor]:
    """One collective for all the parts."""
    total = _AllReduce.apply(torch.cat([part.flatten() for part in parts]), group)
    pieces = total.split([part.numel() for part in parts])
    return [piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True)]


def normalised(
    rows: Tensor, affine: Sequence[Tensor], running: Sequence[Tensor], momentum: float,
    epsilon: float, group: ProcessGroup | None,
) -> Tensor:  # fmt: skip
    """Along the last axis, on all of the group's ranks. It moves the running mean and variance."""
    (var, mean), count = torch.var_mean(rows, -1, correction=0), rows.shape[-1]
    if group is not None:
        # In fp64, because a variance is a small difference of these two.
        moments = torch.stack([mean.double(), var + mean.double() ** 2]) / group.size()
        mean, square = sum_over_ranks([moments], group)[0]
        var, mean = (square - mean**2).abs().to(rows.dtype), mean.to(rows.dtype)
        count *= group.size()
    with torch.no_grad():
        for kept, seen in zip(running, (mean, var * (count / max(count - 1, 1))), strict=False):
            kept.lerp_(seen.to(kept.dtype), momentum)
    weight, bias = affine
    scale = weight * (var + epsilon).rsqrt()
    return (rows - mean[..., None]) * scale[..., None] + bias[..., None]
