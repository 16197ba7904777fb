"""Simba: layers that are each a U-net of shift blocks around Mamba. Numbers are the paper's."""

from itertools import pairwise

import torch.nn.functional as F
from torch import Tensor, nn

from simba.errors import SimbaError
from simba.layouts import Layout
from simba.models import fused
from simba.models.architecture import Architecture
from simba.models.blocks import PartitionGate, Shortcut, SpatialShift, TemporalShift
from simba.models.fusing import fusable
from simba.models.mamba import IntermediateMamba
from simba.models.network import SkeletonNetwork


class Layer(nn.Module):
    def __init__(self, sizes: Architecture, layout: Layout, c_in: int, stride: int) -> None:
        super().__init__()
        if sizes.gate and not layout.parts:
            raise SimbaError(f"model.gate needs `parts` in the layout {layout.name}.")
        joints = len(layout.joints)
        c, d = sizes.channels, sizes.bottleneck_for(joints)
        steps = list(pairwise((c, c // 2, c // 4, d)))
        self.lift = SpatialShift(c_in, c, joints)
        self.gate = PartitionGate(c_in, c, layout.parts) if sizes.gate else None
        self.down = nn.ModuleList(SpatialShift(wide, thin, joints) for wide, thin in steps)
        self.middle = IntermediateMamba(d, joints) if sizes.mamba else nn.Identity()
        self.up = nn.ModuleList(SpatialShift(thin, wide, joints) for wide, thin in steps[::-1])
        self.temporal = TemporalShift(c, stride)
        self.shortcut = Shortcut(c_in, c, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.lift(x)  # Eq. 14
        if self.gate is not None:
            y = self.gate(x, y)  # Eq. 24
        skips = []
        for block in self.down:  # Eq. 15
            skips.append(y)
            y = block(y)  # Eq. 1 to 3
        y = self.middle(y)  # Eq. 16 to 18
        for block in self.up:  # Eq. 19
            y = self.decode(y, block, skips.pop())
        return self.output(y, x)

    @fusable(fused.decode)
    def decode(self, y: Tensor, block: nn.Module, skip: Tensor) -> Tensor:
        return block(y) + skip  # Eq. 11 to 13

    @fusable(fused.output)
    def output(self, y: Tensor, x: Tensor) -> Tensor:
        return F.relu(self.temporal(y) + self.shortcut(x))  # Eq. 20


class Simba(SkeletonNetwork):
    layer_type = Layer
    capturable = True

    def new_layer(self, c_in: int, c_out: int, stride: int) -> nn.Module:
        return self.layer_type(self.sizes, self.layout, c_in, stride)
