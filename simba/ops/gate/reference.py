"""The gate's blend in plain PyTorch."""

import torch
from torch import Tensor


def blend_with_parts(x: Tensor, weight: Tensor, per_part: Tensor, members: Tensor) -> Tensor:
    return torch.addcmul(members @ per_part, x, weight.to(x.dtype)[..., None])
