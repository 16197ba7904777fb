"""I-Mamba: the standard Mamba-1 block across the frames of a clip, with the paper's equations."""

import math
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simba.models import fused
from simba.models.fusing import fusable
from simba.ops.conv import causal_conv
from simba.ops.dispatch import activation_dtype
from simba.ops.products import cast_once, linear, packed
from simba.ops.residual.reference import flatten_frames, unflatten_frames
from simba.ops.scan import selective_scan

EXPANSION, STATES, CONV_WIDTH = 2, 16, 4


class Projection(nn.Linear):
    """The product alone. The step's bias, which is Eq. 8's P, joins in the scan, in fp32."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)

    def freeze_for_scoring(self, dtype: torch.dtype) -> None:
        weight = self.weight.data if dtype == torch.float16 else cast_once(self.weight.data, dtype)
        self.weight = nn.Parameter(packed(weight), requires_grad=False)


class CausalConv(nn.Conv1d):
    """Each channel over its own last few frames, for (frames, batch, channels)."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, CONV_WIDTH, groups=channels)

    def forward(self, x: Tensor) -> Tensor:
        return causal_conv(x, self.weight, cast(Tensor, self.bias))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.weight], "matrices": False}]


class Mamba(nn.Module):
    """Takes (frames, batch, width). Parameters have mamba-ssm's names and shapes."""

    frozen_rates: Tensor | None = None

    def __init__(self, width: int) -> None:
        super().__init__()
        inner, self.rank = EXPANSION * width, math.ceil(width / 16)
        self.in_proj = Projection(width, 2 * inner, bias=False)
        self.conv1d = CausalConv(inner)
        self.x_proj = Projection(inner, self.rank + 2 * STATES, bias=False)
        self.dt_proj = Projection(self.rank, inner)
        self.out_proj = Projection(inner, width, bias=False)
        self.A_log = nn.Parameter(torch.arange(1, STATES + 1).log().expand(inner, -1).clone())
        self.D = nn.Parameter(torch.ones(inner))
        # Steps start log-uniform in [0.001, 0.1]; the bias is their inverse softplus.
        steps = 10 ** (torch.rand(inner) * 2 - 3)
        self.dt_proj.bias = nn.Parameter(steps.expm1().log())

    def rates(self) -> Tensor:
        """A, of Eq. 4."""
        return -self.A_log.exp() if self.frozen_rates is None else self.frozen_rates

    @fusable(fused.branches)
    def branches(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, z = self.in_proj(x).chunk(2, dim=-1)
        return F.silu(self.conv1d(y)), z

    def forward(self, x: Tensor) -> Tensor:
        y, z = self.branches(x)  # Eq. 9; the scan applies z's SiLU.
        low_rank, b, c = self.x_proj(y).split([self.rank, STATES, STATES], dim=-1)  # Eq. 8
        delta, p = self.dt_proj(low_rank), self.dt_proj.bias
        return self.out_proj(
            selective_scan(y, delta, z, b, c, self.rates(), self.D, p)
        )  # Eq. 6, 10

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": [self.A_log], "matrices": False}]

    def freeze_for_scoring(self, dtype: torch.dtype) -> None:
        self.frozen_rates = self.rates()


class IntermediateMamba(nn.Module):
    """Eq. 10: `RMSNorm(Mamba(x)) + x`, with each frame flattened joint by joint."""

    def __init__(self, channels: int, joints: int) -> None:
        super().__init__()
        self.mamba = Mamba(joints * channels)
        self.norm = nn.RMSNorm(joints * channels, eps=1e-5)

    def _in_range(self, sequence: Tensor) -> Tensor:
        """The norm that follows hides Mamba's scale, so training can grow it past fp16's range."""
        if sequence.dtype != torch.float16:
            return self.mamba(sequence)
        with torch.autocast(sequence.device.type, enabled=False):
            return self.mamba(sequence.float())

    @fusable(fused.add_normalised)
    def add_normalised(self, x: Tensor, features: Tensor) -> Tensor:
        widest = torch.promote_types(features.dtype, next(self.parameters()).dtype)
        normalised = self.norm(features.to(widest))
        return x + unflatten_frames(normalised.to(x.dtype), len(x))

    def forward(self, x: Tensor) -> Tensor:
        frames = flatten_frames(x.to(activation_dtype(x)))  # Eq. 16
        return self.add_normalised(x, self._in_range(frames))  # Eq. 17 and 18
