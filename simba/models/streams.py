"""Derives a stream from joint positions. It is part of the network, so it is exported too."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from simba.models.architecture import Stream
from simba.models.network import SkeletonNetwork
from simba.ops.streams import derive_stream


class DeriveStream(nn.Module):
    """Maps (clips, frames, persons, joints, coordinates) to the same shape."""

    origins: Tensor
    relative: Tensor

    def __init__(self, stream: Stream, parents: Sequence[int]) -> None:
        super().__init__()
        root = next(joint for joint, parent in enumerate(parents) if joint == parent)
        origins = parents if stream.startswith("bone") else [root] * len(parents)
        relative = (torch.arange(len(parents)) != root)[:, None]
        self.register_buffer("origins", torch.tensor(origins), persistent=False)
        self.register_buffer("relative", relative, persistent=False)
        self.motion = stream.endswith("motion")

    def forward(self, x: Tensor) -> Tensor:
        return derive_stream(x, self.origins, self.relative, self.motion)

    def as_hook(self, network: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.origins.device != inputs[0].device:
            self.to(inputs[0].device)
        return self(inputs[0].to(next(network.parameters()).dtype)), *inputs[1:]


def attach_stream(network: nn.Module, derive: DeriveStream) -> None:
    """The network then takes joint positions, and keeps its class and its state's names."""
    if isinstance(network, SkeletonNetwork):
        network.stream = derive
    else:
        network.register_forward_pre_hook(derive.as_hook, prepend=True)


def features_of(network: Any, derive: DeriveStream, clips: Tensor) -> Tensor:
    if not isinstance(network, SkeletonNetwork):
        (clips,) = derive.as_hook(network, (clips,))
    return network.forward_features(clips).flatten(1)
