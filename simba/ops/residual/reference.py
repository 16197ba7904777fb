"""The RMS norm and the residual in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from simba.ops.dispatch import widened


def add_rms_norm(x: Tensor, features: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    y = F.rms_norm(widened(features), weight.shape, weight, epsilon).to(x.dtype)
    return x + y.unflatten(-1, (x.shape[1], len(x))).permute(3, 2, 0, 1)
