"""A layer of Shift-GCN (Cheng et al., 2020), the paper's baseline."""

import torch
from torch import Tensor, nn

from simba.models.blocks import Pointwise, Shortcut, SpatialShift
from simba.ops.norm import BatchNorm
from simba.ops.shifts import ops_for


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

    def forward(self, x: Tensor) -> Tensor:
        ops = ops_for(x)
        y = self.shift_in(ops.norm_shift_frames(self.spatial(x), self.norm_in, shift=False))
        y = self.shift_out(ops.bias_shift_frames_relu(self.conv(y), self.bias, shift=False))
        side = self.shortcut(x) if self.shortcut else (torch.zeros_like(y), None)
        return ops.norm_add_relu(y, self.norm_out, *side)
