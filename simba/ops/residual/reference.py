"""The RMS norm and the residual in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor

from simba.ops.dispatch import widened


def flatten_frames(x: Tensor) -> Tensor:
    """From (channels, joints, frames, batch) to (frames, batch, joints * channels)."""
    channels, joints, frames, _ = x.shape
    return x.transpose(0, 1).reshape(joints * channels, -1).T.unflatten(0, (frames, -1))


def unflatten_frames(features: Tensor, channels: int) -> Tensor:
    return features.unflatten(-1, (-1, channels)).permute(3, 2, 0, 1)


def add_rms_norm(x: Tensor, features: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    y = F.rms_norm(widened(features), weight.shape, weight, epsilon).to(x.dtype)
    return x + unflatten_frames(y, x.shape[0])
