"""A stream in plain PyTorch."""

import torch.nn.functional as F
from torch import Tensor


def derive_stream(x: Tensor, origins: Tensor, relative: Tensor, motion: bool) -> Tensor:
    """Each `relative` joint minus its origin; with `motion`, the next frame's minus this one's.

    `x` is (clips, frames, persons, joints, coordinates), and `relative` (joints, 1).
    """
    x = x - x.index_select(3, origins) * relative
    return F.pad(x[:, 1:] - x[:, :-1], (0, 0, 0, 0, 0, 0, 0, 1)) if motion else x
