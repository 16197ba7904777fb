"""Derives a stream from joint positions. It is part of the network, so it is exported too."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simba.models.architecture import Stream


class DeriveStream(nn.Module):
    """Maps (clips, frames, persons, joints, coordinates) to the same shape."""

    origins: Tensor
    relative: Tensor

    def __init__(self, stream: Stream, parents: Sequence[int]) -> None:
        super().__init__()
        root = next(joint for joint, parent in enumerate(parents) if joint == parent)
        origins = parents if stream.startswith("bone") else [root] * len(parents)
        relative = (torch.arange(len(parents)) != root).float()[:, None]
        self.register_buffer("origins", torch.tensor(origins), persistent=False)
        self.register_buffer("relative", relative, persistent=False)
        self.motion = stream.endswith("motion")

    def forward(self, x: Tensor) -> Tensor:
        x = x - x.index_select(3, self.origins) * self.relative
        if self.motion:
            x = F.pad(x[:, 1:] - x[:, :-1], (0, 0, 0, 0, 0, 0, 0, 1))
        return x
