"""What Simba and Shift-GCN share: the stream, an input norm, their layers, and a linear head."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from simba.layouts import Layout
from simba.models.architecture import Architecture
from simba.ops.dispatch import activation_dtype
from simba.ops.norm import BatchNorm


class SkeletonNetwork(nn.Module):
    """Maps joint positions (clips, frames, persons, joints, coordinates) to logits.

    `sizes` are the keys under `model` in a config.
    """

    def __init__(
        self, *, layout: Layout, persons: int, coordinates: int, classes: int, **sizes: Any
    ) -> None:
        super().__init__()
        self.sizes, self.layout = Architecture.parse(sizes, type(self).__name__), layout
        self.stream: nn.Module = nn.Identity()
        self.input_norm = BatchNorm(coordinates, len(layout.joints) * persons)
        self.layers, widths = nn.Sequential(), [coordinates, *self.widths()]
        for (c_in, c_out), stride in zip(pairwise(widths), self.sizes.strides(), strict=True):
            self.layers.append(self.new_layer(c_in, c_out, stride))
        self.head = nn.Linear(widths[-1], classes)
        nn.init.normal_(self.head.weight, std=(2 / classes) ** 0.5)

    def widths(self) -> list[int]:
        """Of each layer's output."""
        return [self.sizes.channels] * self.sizes.layers

    def new_layer(self, c_in: int, c_out: int, stride: int) -> nn.Module:
        """It maps (channels, joints, frames, batch), where the batch has each clip's persons."""
        raise NotImplementedError

    def forward_features(self, x: Tensor) -> Tensor:
        """Gives (clips, channels)."""
        (_, frames, persons, joints, _), dtype = x.shape, next(self.parameters()).dtype
        x = self.stream(x.to(dtype)).permute(4, 3, 2, 1, 0)
        x = self.input_norm(x.reshape(x.shape[0], joints * persons, frames, -1))
        x = x.unflatten(1, (joints, persons)).permute(0, 1, 3, 4, 2).flatten(3)
        x = self.layers(x.to(activation_dtype(x)).contiguous())
        pooled = x.flatten(1, 2).mean(1, dtype=dtype)
        return pooled.unflatten(1, (-1, persons)).mean(2).T

    def forward(self, x: Tensor) -> Tensor:
        features = self.forward_features(x)
        # The head is tiny, and half-precision logits would blur close calls.
        with torch.autocast(x.device.type, enabled=False):
            return self.head(features)
