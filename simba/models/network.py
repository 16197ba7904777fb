"""What Simba and Shift-GCN share: the stream, an input norm, their layers, and a linear head."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from simba.layouts import Layout
from simba.models.absent import with_known_features, with_one_copy
from simba.models.architecture import Architecture
from simba.models.fusing import is_stock, is_unhooked
from simba.ops.cpu_graph import Replaying
from simba.ops.dispatch import activation_dtype, on_cpu_kernels, recorder
from simba.ops.norm import BatchNorm

MOST_REPLAYED_VALUES = 2**21  # In a training activation. With more, Python's share is small.


def _absent(clips: Tensor) -> Tensor:
    """Gives (clips, persons)."""
    return ~clips.any(1).flatten(2).any(2)


class SkeletonNetwork(nn.Module):
    """Maps joint positions (clips, frames, persons, joints, coordinates) to logits.

    `sizes` are the keys under `model` in a config.
    """

    _scoring: Replaying | None = None
    _of_nobody: Tensor | None = None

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

    def freeze_for_scoring(self, dtype: torch.dtype) -> None:
        if is_stock(self.input_norm, self.layers):
            self._scoring = Replaying()

    def is_stock(self) -> bool:
        ours = type(self).__module__.startswith("simba.") and is_unhooked(self)
        return ours and is_stock(self.input_norm, self.layers, self.head)

    def repays_replaying(self, clips: Tensor, at_once: int) -> bool:
        """For a training batch. A replay cannot leave absent persons out."""
        small = max(self.widths()) * at_once * clips[0, ..., 0].numel() <= MOST_REPLAYED_VALUES
        return small and on_cpu_kernels(clips) and not _absent(clips).any()

    def _sequences(self, x: Tensor) -> Tensor:
        _, frames, persons, joints, coordinates = x.shape
        x = x.permute(4, 3, 2, 1, 0).reshape(coordinates, joints * persons, frames, -1)
        return self.input_norm(x).unflatten(1, (joints, persons)).permute(0, 1, 3, 4, 2).flatten(3)

    def _pool(self, x: Tensor) -> Tensor:
        y = self.layers(x.to(activation_dtype(x)).contiguous())
        return y.flatten(1, 2).mean(1, dtype=x.dtype)

    def _each_person(self, x: Tensor) -> Tensor:
        """Gives (channels, clips * persons)."""
        sequences, pool = self._sequences(x), self._pool
        if not on_cpu_kernels(x) or x.requires_grad or recorder.get():
            return pool(sequences)
        if self._scoring:
            pool = partial(self._scoring, self._pool)
        if x.shape[2] > 1 and (absent := _absent(x)).any():
            if self._scoring:
                if self._of_nobody is None:
                    self._of_nobody = self._pool(self._sequences(torch.zeros_like(x[:1])))
                return with_known_features(pool, sequences, absent, self._of_nobody)
            if absent.sum(0).max() > 1 and is_stock(self.input_norm, self.layers):
                return with_one_copy(pool, sequences, absent)
        return pool(sequences)

    def forward_features(self, x: Tensor) -> Tensor:
        """Gives (clips, channels)."""
        pooled = self._each_person(self.stream(x.to(next(self.parameters()).dtype)))
        return pooled.unflatten(1, (-1, x.shape[2])).mean(2).T

    def forward(self, x: Tensor) -> Tensor:
        features = self.forward_features(x)
        # The head is tiny, and half-precision logits would blur close calls.
        with torch.autocast(x.device.type, enabled=False):
            return self.head(features)
