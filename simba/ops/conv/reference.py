"""The causal convolution in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor


def causal_conv(x: Tensor, taps: Tensor, bias: Tensor) -> Tensor:
    padded = F.pad(x, (0, 0, 0, 0, len(taps) - 1, 0))
    total = bias
    for k in range(len(taps)):
        total = total + padded[k : k + len(x)] * taps[k]
    return total.to(x.dtype)


def split_conv_silu(x: Tensor, taps: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    u, gate = x.chunk(2, dim=-1)
    return F.silu(causal_conv(u, taps, bias)), gate
