"""The Shift-GCN blocks and the partition gate, on (channels, joints, frames, batch) activations.

In this layout a 1x1 convolution is one matrix product, and shifts move contiguous rows.
Biases that a batch norm would cancel are left out.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simba.ops.gate import blend_with_parts
from simba.ops.norm import BatchNorm
from simba.ops.products import mix_channels
from simba.ops.shifts import ops_for


class Pointwise(nn.Module):
    """A 1x1 convolution, initialised from N(0, gain / c_out)."""

    def __init__(self, c_in: int, c_out: int, gain: float = 2.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(c_out, c_in) * (gain / c_out) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return mix_channels(self.weight, x)


def every_nth_frame(x: Tensor, stride: int) -> Tensor:
    return x if stride == 1 else x[:, :, ::stride].contiguous()


class Shortcut(nn.Module):
    """The identity, or a strided 1x1 convolution and a norm where the shape changes."""

    def __init__(self, c_in: int, c_out: int, stride: int = 1) -> None:
        super().__init__()
        changes = c_in != c_out or stride != 1
        self.stride = stride
        self.conv = Pointwise(c_in, c_out) if changes else nn.Identity()
        self.norm = BatchNorm(c_out) if changes else None

    def forward(self, x: Tensor) -> tuple[Tensor, BatchNorm | None]:
        """Leaves the norm for the caller to fuse into its sum."""
        return self.conv(every_nth_frame(x, self.stride)), self.norm


class SpatialShift(nn.Module):
    """Shift S-GCN: shift the joints, mix the channels, shift back."""

    def __init__(self, c_in: int, c_out: int, joints: int) -> None:
        super().__init__()
        self.mask = nn.Parameter(torch.zeros(c_in, joints))
        self.conv = Pointwise(c_in, c_out, gain=1.0)
        self.norm = BatchNorm(c_out, joints)
        self.shortcut = Shortcut(c_in, c_out)

    def forward(self, x: Tensor, skip: Tensor | None = None) -> Tensor:
        ops = ops_for(x)
        mixed, x = ops.shift_joints_mix(x, self.mask, self.conv.weight)
        return ops.norm_add_relu(mixed, self.norm, *self.shortcut(x), unshift=True, skip=skip)


class TemporalShift(nn.Module):
    """Shift T-GCN, then the sum with the layer's residual."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.norm_in = BatchNorm(channels)
        self.conv = Pointwise(channels, channels)
        self.bias = nn.Parameter(torch.zeros(channels))
        self.norm_out = BatchNorm(channels)

    def forward(self, x: Tensor, residual: Tensor, residual_norm: BatchNorm | None) -> Tensor:
        ops = ops_for(x)
        x = every_nth_frame(ops.norm_shift_frames(x, self.norm_in), self.stride)
        x = self.conv(x)
        return ops.norm_add_relu(x, self.norm_out, residual, residual_norm, bias=self.bias)


class PartitionGate(nn.Module):
    """Blends each joint's features with those of its body part."""

    members: Tensor
    pool: Tensor

    def __init__(self, c_in: int, c_out: int, parts: Sequence[int]) -> None:
        super().__init__()
        members = F.one_hot(torch.tensor(parts).unique(return_inverse=True)[1]).float()
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("pool", (members / members.sum(0)).T.contiguous(), persistent=False)
        self.projection = nn.Parameter(torch.empty(c_out, c_in).uniform_(-1, 1) * c_in**-0.5)
        self.blend = nn.Parameter(torch.full((c_out, 1), 0.5))

    def forward(self, layer_input: Tensor, lifted: Tensor) -> Tensor:
        per_part = self.pool @ layer_input.flatten(2)
        per_part = mix_channels((1 - self.blend) * self.projection, per_part)
        blended = blend_with_parts(lifted.flatten(2), self.blend, per_part, self.members)
        return blended.view(lifted.shape)
