"""The Shift-GCN blocks and the partition gate. Equations have the paper's numbers.

Activations are (channels, joints, frames, batch). In this layout a 1x1 convolution is one matrix
product, and shifts move contiguous rows. Biases that a batch norm would cancel are left out.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simba.models import fused
from simba.models.fusing import fusable
from simba.ops.gate import blend_with_parts
from simba.ops.norm import BatchNorm
from simba.ops.products import cast_once, every_nth_frame, mix_channels
from simba.ops.shifts import shift_frames, shift_joints
from simba.ops.shifts.reference import keep_scale


class Pointwise(nn.Module):
    """A 1x1 convolution, initialised from N(0, gain / c_out)."""

    def __init__(self, c_in: int, c_out: int, gain: float = 2.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(c_out, c_in) * (gain / c_out) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return mix_channels(self.weight, x)

    def freeze_for_scoring(self, dtype: torch.dtype) -> None:
        self.weight.data = cast_once(self.weight.data, dtype)


class Shortcut(nn.Module):
    """The identity, or a strided 1x1 convolution and a norm where the shape changes."""

    def __init__(self, c_in: int, c_out: int, stride: int = 1) -> None:
        super().__init__()
        changes = c_in != c_out or stride != 1
        self.stride = stride
        self.conv = Pointwise(c_in, c_out) if changes else nn.Identity()
        self.norm = BatchNorm(c_out) if changes else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(every_nth_frame(x, self.stride)))


class SpatialShift(nn.Module):
    """ShiftSGCN, of Eq. 1 to 3 and 11 to 14: shift the joints, mix the channels, shift back."""

    def __init__(self, c_in: int, c_out: int, joints: int) -> None:
        super().__init__()
        self.mask = nn.Parameter(torch.zeros(c_in, joints))
        self.conv = Pointwise(c_in, c_out, gain=1.0)
        self.norm = BatchNorm(c_out, joints)
        self.shortcut = Shortcut(c_in, c_out)

    @fusable(fused.spatial_shift)
    def forward(self, x: Tensor) -> Tensor:
        y = shift_joints(x) * (1 + self.mask.tanh())[..., None, None]
        y = shift_joints(self.conv(y), -1)
        return F.relu(self.norm(y) + self.shortcut(x))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.mask], "matrices": False}]

    def freeze_for_scoring(self, dtype: torch.dtype) -> None:
        keep_scale(self.mask)


class TemporalShift(nn.Module):
    """ShiftTCN, of Eq. 20: shift the frames, mix the channels, shift again."""

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.norm_in = BatchNorm(channels)
        self.conv = Pointwise(channels, channels)
        self.bias = nn.Parameter(torch.zeros(channels))
        self.norm_out = BatchNorm(channels)

    def forward(self, x: Tensor) -> Tensor:
        y = every_nth_frame(shift_frames(self.norm_in(x)), self.stride)
        y = F.relu(self.conv(y) + self.bias.view(-1, 1, 1, 1))
        return self.norm_out(shift_frames(y))


class PartitionGate(nn.Module):
    """Blends each joint's features with those of its body part."""

    members: Tensor
    pool: Tensor

    def __init__(self, c_in: int, c_out: int, parts: Sequence[int]) -> None:
        super().__init__()
        members = F.one_hot(torch.tensor(parts).unique(return_inverse=True)[1]).float()  # Eq. 21
        self.register_buffer("members", members, persistent=False)
        self.register_buffer("pool", (members / members.sum(0)).T.contiguous(), persistent=False)
        self.projection = nn.Parameter(torch.empty(c_out, c_in).uniform_(-1, 1) * c_in**-0.5)
        self.blend = nn.Parameter(torch.full((c_out, 1), 0.5))

    def forward(self, layer_input: Tensor, lifted: Tensor) -> Tensor:
        z = self.pool @ layer_input.flatten(2)  # Eq. 22
        e = mix_channels((1 - self.blend) * self.projection, z)  # Eq. 23, times 1 - W
        return blend_with_parts(lifted.flatten(2), self.blend, e, self.members).view_as(
            lifted
        )  # 24

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.blend], "matrices": False}]
