"""I-Mamba: the standard Mamba-1 block across the frames of a clip."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from simba.ops.conv import split_conv_silu
from simba.ops.products import linear
from simba.ops.residual import add_rms_norm
from simba.ops.scan import selective_scan

EXPANSION, STATES, CONV_WIDTH = 2, 16, 4
RMS_EPSILON = 1e-5


class Mamba(nn.Module):
    """Takes (frames, batch, width). Parameters have mamba-ssm's names and shapes."""

    frozen_rates: Tensor | None = None

    def __init__(self, width: int) -> None:
        super().__init__()
        inner, self.rank = EXPANSION * width, math.ceil(width / 16)
        self.in_proj = nn.Linear(width, 2 * inner, bias=False)
        self.conv1d = nn.Conv1d(inner, inner, CONV_WIDTH, groups=inner)
        self.x_proj = nn.Linear(inner, self.rank + 2 * STATES, bias=False)
        self.dt_proj = nn.Linear(self.rank, inner)
        self.out_proj = nn.Linear(inner, width, bias=False)
        self.A_log = nn.Parameter(torch.arange(1, STATES + 1).log().expand(inner, -1).clone())
        self.D = nn.Parameter(torch.ones(inner))
        # Steps start log-uniform in [0.001, 0.1]; the bias is their inverse softplus.
        steps = 10 ** (torch.rand(inner) * 2 - 3)
        self.dt_proj.bias = nn.Parameter(steps.expm1().log())

    def rates(self) -> Tensor:
        return -self.A_log.exp() if self.frozen_rates is None else self.frozen_rates

    def forward(self, x: Tensor) -> Tensor:
        projected = linear(x, self.in_proj.weight)
        u, gate = split_conv_silu(projected, self.conv1d.weight, cast(Tensor, self.conv1d.bias))
        low_rank, b, c = linear(u, self.x_proj.weight).split([self.rank, STATES, STATES], dim=-1)
        delta = linear(low_rank, self.dt_proj.weight)
        y = selective_scan(u, delta, gate, b, c, self.rates(), self.D, self.dt_proj.bias)
        return linear(y, self.out_proj.weight)


class IntermediateMamba(nn.Module):
    """Eq. 10: `RMSNorm(Mamba(x)) + x`, with each frame flattened joint by joint."""

    def __init__(self, channels: int, joints: int) -> None:
        super().__init__()
        self.mamba = Mamba(joints * channels)
        self.norm = nn.RMSNorm(joints * channels, eps=RMS_EPSILON)

    def _in_range(self, sequence: Tensor) -> Tensor:
        """The norm that follows hides Mamba's scale, so training can grow it past fp16's range."""
        if sequence.dtype != torch.float16:
            return self.mamba(sequence)
        with torch.autocast(sequence.device.type, enabled=False):
            return self.mamba(sequence.float())

    def forward(self, x: Tensor) -> Tensor:
        channels, joints, frames, _ = x.shape
        features = x.transpose(0, 1).reshape(joints * channels, -1).T
        y = self._in_range(features.unflatten(0, (frames, -1)))
        return add_rms_norm(x, y, self.norm.weight, RMS_EPSILON)
