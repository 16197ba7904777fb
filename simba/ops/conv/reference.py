"""The causal convolution in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor


def split_conv_silu(x: Tensor, taps: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    u, gate = x.chunk(2, dim=-1)
    padded = F.pad(u, (0, 0, 0, 0, len(taps) - 1, 0))
    total = bias
    for k in range(len(taps)):
        total = total + padded[k : k + len(u)] * taps[k]
    return F.silu(total).to(x.dtype), gate
