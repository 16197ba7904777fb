"""Simba: layers that are each a U-net of shift blocks around Mamba."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from simba.models.architecture import Architecture, Stream
from simba.models.blocks import PartitionGate, Shortcut, SpatialShift, TemporalShift
from simba.models.mamba import IntermediateMamba
from simba.models.shift_gcn import ShiftGcnLayer
from simba.models.streams import DeriveStream
from simba.ops.dispatch import activation_dtype
from simba.ops.norm import BatchNorm


class Layer(nn.Module):
    def __init__(
        self, sizes: Architecture, c_in: int, stride: int, joints: int, parts: Sequence[int]
    ) -> None:
        super().__init__()
        c, d = sizes.channels, sizes.bottleneck_for(joints)
        steps = list(pairwise((c, c // 2, c // 4, d)))
        self.lift = SpatialShift(c_in, c, joints)
        self.gate = PartitionGate(c_in, c, parts) if sizes.gate else None
        self.down = nn.ModuleList(SpatialShift(wide, thin, joints) for wide, thin in steps)
        self.middle = IntermediateMamba(d, joints) if sizes.mamba else nn.Identity()
        self.up = nn.ModuleList(SpatialShift(thin, wide, joints) for wide, thin in steps[::-1])
        self.temporal = TemporalShift(c, stride)
        self.shortcut = Shortcut(c_in, c, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.lift(x)
        if self.gate is not None:
            y = self.gate(x, y)
        skips = []
        for block in self.down:
            skips.append(y)
            y = block(y)
        y = self.middle(y)
        for block in self.up:
            y = block(y, skips.pop())
        return self.temporal(y, *self.shortcut(x))


class Simba(nn.Module):
    """Maps joint positions (clips, frames, persons, joints, coordinates) to logits.

    With `stream=None` the input is used as it is.
    """

    def __init__(
        self,
        sizes: Architecture,
        *,
        stream: Stream | None,
        parents: Sequence[int],
        parts: Sequence[int] = (),
        persons: int,
        coordinates: int,
        classes: int,
    ) -> None:
        super().__init__()
        joints = len(parents)
        self.stream = DeriveStream(stream, parents) if stream else nn.Identity()
        self.input_norm = BatchNorm(coordinates, joints * persons)
        self.layers, widths = nn.Sequential(), [coordinates, *sizes.widths()]
        for (c_in, c_out), stride in zip(pairwise(widths), sizes.strides(), strict=True):
            if sizes.kind == "simba":
                self.layers.append(Layer(sizes, c_in, stride, joints, parts))
            else:
                self.layers.append(ShiftGcnLayer(c_in, c_out, stride, joints, bool(self.layers)))
        self.head = nn.Linear(widths[-1], classes)
        nn.init.normal_(self.head.weight, std=(2 / classes) ** 0.5)

    def forward_features(self, x: Tensor) -> Tensor:
        """Gives (clips, channels)."""
        _, frames, persons, joints, coordinates = x.shape
        x = self.stream(x.to(self.head.weight.dtype)).permute(4, 3, 2, 1, 0)
        x = self.input_norm(x.reshape(coordinates, joints * persons, frames, -1))
        x = x.unflatten(1, (joints, persons)).permute(0, 1, 3, 4, 2).flatten(3)
        x = self.layers(x.to(activation_dtype(x)).contiguous())
        pooled = x.flatten(1, 2).mean(1, dtype=self.head.weight.dtype)
        return pooled.unflatten(1, (-1, persons)).mean(2).T

    def forward(self, x: Tensor) -> Tensor:
        features = self.forward_features(x)
        # The head is tiny, and half-precision logits would blur close calls.
        with torch.autocast(x.device.type, enabled=False):
            return self.head(features)
