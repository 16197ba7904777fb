"""Shift-GCN (Cheng et al., 2020), the paper's baseline."""

from itertools import accumulate
from operator import mul
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simba.models import fused
from simba.models.blocks import Pointwise, Shortcut, SpatialShift
from simba.models.fusing import fusable
from simba.models.network import SkeletonNetwork
from simba.ops.norm import BatchNorm


class LearntShift(nn.Module):
    """Each channel reads the frames at its own real offset, by linear interpolation."""

    def __init__(self, channels: int, stride: int = 1) -> None:
        super().__init__()
        self.stride = stride
        self.offset = nn.Parameter(torch.empty(channels).uniform_(-1, 1))

    def weights(self, frames: int) -> Tensor:
        """(channels, frames out, frames in). Frames outside the clip count as zero."""
        given = torch.arange(frames, device=self.offset.device)
        wanted = given[:: self.stride] + (self.stride - 1) / 2 + self.offset[:, None]
        return (1 - (wanted[..., None] - given).abs()).relu()

    def forward(self, x: Tensor) -> Tensor:
        channels, joints, frames, batch = x.shape
        y = self.weights(frames).to(x.dtype) @ x.transpose(1, 2).flatten(2)
        return y.view(channels, -1, joints, batch).transpose(1, 2).contiguous()

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.offset], "signed": True}]


class ShiftGcnLayer(nn.Module):
    def __init__(self, c_in: int, c_out: int, stride: int, joints: int, residual: bool) -> None:
        super().__init__()
        self.spatial = SpatialShift(c_in, c_out, joints)
        self.norm_in = BatchNorm(c_out)
        self.shift_in = LearntShift(c_out)
        self.conv = Pointwise(c_out, c_out)
        self.bias = nn.Parameter(torch.zeros(c_out))
        self.shift_out = LearntShift(c_out, stride)
        self.norm_out = BatchNorm(c_out)
        self.shortcut = Shortcut(c_in, c_out, stride) if residual else None

    @fusable(fused.shift_gcn_layer)
    def forward(self, x: Tensor) -> Tensor:
        y = self.shift_in(self.norm_in(self.spatial(x)))
        y = self.norm_out(self.shift_out(F.relu(self.conv(y) + self.bias.view(-1, 1, 1, 1))))
        return F.relu(y if self.shortcut is None else y + self.shortcut(x))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [
            {"params": [self.spatial.conv.weight], "sgd_decay_factor": 10},
            {"params": [self.spatial.mask], "sgd_decay_factor": 0},
        ]


class ShiftGcn(SkeletonNetwork):
    capturable = True

    def widths(self) -> list[int]:
        return list(accumulate(self.sizes.strides(), mul, initial=self.sizes.channels))[1:]

    def new_layer(self, c_in: int, c_out: int, stride: int) -> nn.Module:
        return ShiftGcnLayer(c_in, c_out, stride, len(self.layout.joints), bool(self.layers))
