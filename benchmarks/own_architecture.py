"""Simba with a layer of one's own, as `--architectures` takes it."""

from torch import nn

import simba
from simba.models import Layer, Simba


class DroppingLayer(Layer):
    def forward(self, x):
        return nn.functional.dropout(super().forward(x), 0.05, self.training)


@simba.register("dropping")
class Dropping(Simba):
    layer_type = DroppingLayer
