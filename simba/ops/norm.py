"""Batch norm for activations laid out as (channels, joints, frames, batch)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup

from simba.ops.dispatch import widened

EPSILON = 1e-5
MOMENTUM = 0.1


class BatchNorm(nn.Module):
    """Has statistics for each channel or, given `joints`, for each channel and joint.

    Calling it runs the plain reference; the CPU kernels read its tensors instead.
    """

    running_mean: Tensor
    running_var: Tensor
    group: ProcessGroup | None = None
    """The processes that pool their clips for the statistics."""
    frozen = False
    """Set for scoring: its tensors will not change again."""

    def __init__(self, channels: int, joints: int = 1) -> None:
        super().__init__()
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
        return x.numel() // self.weight.numel() * self.sharing_ranks

    def scale_and_offset(self) -> tuple[Tensor, Tensor]:
        """The norm with its running statistics, as `x * scale + offset`."""
        scale = self.weight * (self.running_var + EPSILON).rsqrt()
        return scale[..., None, None], (self.bias - self.running_mean * scale)[..., None, None]

    def forward(self, x: Tensor) -> Tensor:
        return normalise([(self, x)])[0]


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


def _batch_statistics(pairs: Sequence[tuple[BatchNorm, Tensor]]) -> list[tuple[Tensor, Tensor]]:
    local = [
        torch.var_mean(x.reshape(*norm.weight.shape, -1), -1, correction=0) for norm, x in pairs
    ]
    group, ranks, dtype = pairs[0][0].group, pairs[0][0].sharing_ranks, pairs[0][1].dtype
    if group is None:
        return local
    # In fp64, because a variance is a small difference of these two.
    moments = [
        torch.stack([mean.double(), var + mean.double() ** 2]) / ranks for var, mean in local
    ]
    return [
        ((square - mean**2).abs().to(dtype), mean.to(dtype))
        for mean, square in sum_over_ranks(moments, group)
    ]


def normalise(pairs: Sequence[tuple[BatchNorm, Tensor]]) -> list[Tensor]:
    """Applies each norm to its input, in at least fp32. Across ranks they share one collective."""
    pairs = [(norm, widened(x)) for norm, x in pairs]
    results = []
    if not pairs[0][0].training:
        for norm, x in pairs:
            scale, offset = norm.scale_and_offset()
            results.append(x * scale + offset)
        return results
    for (norm, x), (var, mean) in zip(pairs, _batch_statistics(pairs), strict=True):
        with torch.no_grad():
            count = norm.count(x)
            norm.running_mean.lerp_(mean, MOMENTUM)
            norm.running_var.lerp_(var * (count / max(count - 1, 1)), MOMENTUM)
        scale = (norm.weight * (var + EPSILON).rsqrt())[..., None, None]
        results.append((x - mean[..., None, None]) * scale + norm.bias[..., None, None])
    return results
