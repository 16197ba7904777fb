"""Derives a stream from joint positions. It is part of the network, so it is exported too."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from simba.models.architecture import Stream, parts_of
from simba.models.network import SkeletonNetwork
from simba.ops.streams import derive_stream


class DeriveStream(nn.Module):
    """Keeps the shape (clips, frames, persons, joints, coordinates); `all` has 4 times the last."""

    parents: Tensor
    roots: Tensor
    relative: Tensor

    def __init__(self, stream: Stream, parents: Sequence[int]) -> None:
        super().__init__()
        root = next(joint for joint, parent in enumerate(parents) if joint == parent)
        relative = (torch.arange(len(parents)) != root)[:, None]
        self.register_buffer("parents", torch.tensor(parents), persistent=False)
        self.register_buffer("roots", torch.full([len(parents)], root), persistent=False)
        self.register_buffer("relative", relative, persistent=False)
        self.parts = parts_of(stream)

    def arguments(self) -> list[tuple[Tensor, Tensor, bool]]:
        """Of `derive_stream`, for each part."""
        return [
            (self.parents if "bone" in part else self.roots, self.relative, "motion" in part)
            for part in self.parts
        ]

    def forward(self, x: Tensor) -> Tensor:
        parts = [derive_stream(x, *own) for own in self.arguments()]
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def as_hook(self, network: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if self.roots.device != inputs[0].device:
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
