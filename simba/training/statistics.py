"""Keeps the norms' statistics what one process would have, on any number of ranks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed import ProcessGroup
from torch.nn.modules.batchnorm import _BatchNorm as TorchBatchNorm

from simba.ops.dispatch import widened
from simba.ops.norm import MOMENTUM, BatchNorm, normalised
from simba.training.pieces import Share
from simba.training.ranks import Ranks
from simba.training.vectors import joined, overwrite


def _pooled_forward(norm: Any, group: ProcessGroup, x: Tensor) -> Tensor:
    """One of torch's batch norms across ranks. Its own SyncBatchNorm refuses a CPU."""
    if not norm.training:
        return type(norm).forward(norm, x)
    by_channel, running, momentum = widened(x).transpose(0, 1), [], norm.momentum
    if norm.track_running_stats:
        running = [norm.running_mean, norm.running_var]
        norm.num_batches_tracked += 1
        momentum = 1 / int(norm.num_batches_tracked) if momentum is None else momentum
    affine = (norm.weight, norm.bias) if norm.affine else (x.new_ones(1), x.new_zeros(1))
    rows = normalised(by_channel.flatten(1), affine, running, momentum, norm.eps, group)
    return rows.view(by_channel.shape).transpose(0, 1).to(x.dtype).contiguous()


class RunningStatistics:
    def __init__(self, network: nn.Module, share: Share, ranks: Ranks) -> None:
        self._share, self._ranks = share, ranks
        self.tensors: list[Tensor] = []
        self._counters: list[Tensor] = []
        weights = []
        for norm in filter(lambda module: module.training, network.modules()):
            if isinstance(norm, BatchNorm):
                norm.group = ranks.norm_group
            elif not isinstance(norm, TorchBatchNorm):
                continue
            elif ranks.norm_group is not None:
                vars(norm)["forward"] = partial(_pooled_forward, norm, ranks.norm_group)
            if norm.running_mean is None or norm.running_var is None:
                continue
            self.tensors += norm.running_mean, norm.running_var
            self._counters += (b for b in norm.buffers() if not b.is_floating_point())
            # Each later piece fades what this rank's pieces have added.
            kept = 1 - (getattr(norm, "momentum", MOMENTUM) or 0)
            weight = kept**share.pieces_after / share.ranks_per_piece
            weights += [torch.full_like(norm.running_mean, weight)] * 2
        self._weights = joined(weights) if weights and ranks.count > 1 else None

    @contextmanager
    def merging(self) -> Iterator[None]:
        """Around a rank's pieces. Afterwards all ranks have the changes of all pieces."""
        if self._weights is None:
            yield
            return
        before = joined(self.tensors)
        yield
        change = self._ranks.sum((joined(self.tensors) - before) * self._weights)
        overwrite(self.tensors, before + change)
        if self._counters:
            torch._foreach_add_(
                self._counters, self._share.pieces_before + self._share.pieces_after
            )
