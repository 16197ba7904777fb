"""One optimiser step, on one process or several."""

from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simba.models.creating import is_capturable
from simba.models.network import SkeletonNetwork
from simba.ops import hardware
from simba.ops.cpu_graph import Replaying
from simba.ops.cuda_graph import CudaGraph, has_graphs
from simba.ops.dispatch import widened
from simba.settings import TrainSettings
from simba.storage.weights import OPTIMIZER_PREFIX
from simba.training.optimizer import STATE_KEYS, build_optimizer, create_state
from simba.training.pieces import Share
from simba.training.ranks import Ranks
from simba.training.seeding import seeded
from simba.training.sharpness import uphill
from simba.training.statistics import RunningStatistics
from simba.training.vectors import joined, overwrite, parts_of, restoring


class Engine:
    """A rank works through its pieces alone, and then the ranks add up one vector of gradients.

    Torch's DDP would reduce from hooks inside the backward pass, which a CUDA graph cannot hold.
    """

    def __init__(self, network: nn.Module, ranks: Ranks, train: TrainSettings) -> None:
        self.train, self.ranks = train, ranks
        self.share = Share.of(train, ranks.index, ranks.count)
        self.dtype = hardware.resolve_precision(train.precision, ranks.device)
        self.network = network.to(ranks.device, hardware.parameter_dtype(self.dtype)).train()
        self.learnt = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self.weights: list[Tensor] = list(self.learnt.values())
        self.statistics = RunningStatistics(network, self.share, ranks)
        state = network.state_dict(keep_vars=True)
        self._buffers = [x for x in state.values() if not isinstance(x, nn.Parameter)]
        changing = set(self.weights + self.statistics.tensors)
        self.constants = {name for name, x in state.items() if x not in changing}
        self._capturable, self._seed = is_capturable(network), 0
        if ranks.count > 1:  # Another processor may have rounded the same seed differently.
            overwrite(self.weights, ranks.from_main(joined(self.weights)))
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=self.dtype == torch.float16)
        # A CPU's fused step rounds the end of a tensor differently, and ZeRO joins the tensors.
        fused = ranks.count == 1 or ranks.device.type != "cpu"
        self.optimizer = build_optimizer(network, train, fused)
        self.optimizer.zero_grad()
        self._prepare_optimizer()
        self._graph: CudaGraph[tuple[Tensor, Tensor]] | None = None
        stock = isinstance(network, SkeletonNetwork) and network.is_stock()
        replays = stock and ranks.norm_group is None and not self.scaler.is_enabled()
        self._replaying = Replaying() if replays else None

    def _prepare_optimizer(self) -> None:
        create_state(self.optimizer, STATE_KEYS[self.train.optimizer])

    def _random_for(self, piece: int) -> AbstractContextManager[None]:
        """Dropout's draws then follow from the step and the piece, whichever rank has it."""
        if self._capturable and self.ranks.device.type == "cuda":
            return nullcontext()  # A capture must not seed.
        place = self.share.pieces_before + piece, self.ranks.index % self.share.ranks_per_piece
        return seeded(hash((self._seed, *place)) % 2**63, self.ranks.device)

    def _piece(self, number: int, clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Its part of the whole batch's mean loss and accuracy, and of the loss's gradient."""
        with hardware.autocast(clips.device, self.dtype), self._random_for(number):
            logits = widened(self.network(clips))
        part = len(clips) / self.train.batch_size
        loss = F.cross_entropy(logits, labels, label_smoothing=self.train.label_smoothing) * part
        accuracy = (logits.argmax(1) == labels).to(loss.dtype).mean() * part
        scaled = self.scaler.scale(loss)
        gradients = torch.autograd.grad(scaled, self.weights, materialize_grads=True)
        return torch.stack([loss.detach(), accuracy]), joined(gradients)

    def _pieces(self, clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        sizes = self.share.sizes
        first, *others = zip(count(), clips.split(sizes), labels.split(sizes))
        totals = self._piece(*first)
        for piece in others:
            torch._foreach_add_(totals, self._piece(*piece))
        return totals

    def _own_share(self, clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        network: Any = self.network
        if self._replaying and network.repays_replaying(clips, self.share.sizes[0]):
            return self._replaying(self._pieces, clips, labels)
        if self._graph is None and self._capturable and has_graphs(clips.device):
            with restoring(self._buffers):
                self._graph = CudaGraph(self._pieces, clips, labels)
        return (self._graph.replay if self._graph else self._pieces)(clips, labels)

    def _update(self, gradient: Tensor) -> None:
        self.ranks.sum(gradient)
        if self.weights[0].grad is None:
            for weight, part in zip(self.weights, parts_of(gradient, self.weights), strict=True):
                weight.grad = part
        self.scaler.unscale_(self.optimizer)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if not self._graph:  # Its gradient stays in one place, and the views are slow to make.
            self.optimizer.zero_grad()

    def step(self, clips: Tensor, labels: Tensor, learning_rate: float, seed: int = 0) -> Tensor:
        """Gives this rank's part of the mean loss and accuracy, without waiting for the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        self._seed = seed
        with self.statistics.merging():
            result, gradient = self._own_share(clips, labels)
        result = result.clone()  # A graph's next replay overwrites it.
        if radius := self.train.sharpness_radius:
            # The statistics must describe the network that is kept.
            with restoring(self._buffers), uphill(self.weights, self.ranks.sum(gradient), radius):
                _, gradient = self._own_share(clips, labels)
        self._update(gradient)
        return result

    def _get_state(self, parameter: Tensor, key: str) -> Tensor:
        return self.optimizer.state[parameter][key]

    def _set_state(self, parameter: Tensor, key: str, value: Tensor) -> None:
        self._get_state(parameter, key).copy_(value)

    def _state_entries(self) -> list[tuple[str, Tensor, str]]:
        return [
            (f"{OPTIMIZER_PREFIX}{key}.{name}", parameter, key)
            for name, parameter in self.learnt.items()
            for key in STATE_KEYS[self.train.optimizer]
        ]

    def tensors(self) -> dict[str, Tensor]:
        """The full weights and the optimiser's state, by name. Every rank must call it."""
        state = {name: self._get_state(p, key) for name, p, key in self._state_entries()}
        return self.network.state_dict() | state

    def restore_optimizer(self, tensors: dict[str, Tensor]) -> None:
        for name, parameter, key in self._state_entries():
            self._set_state(parameter, key, tensors[name])

    def close(self) -> None:
        """NCCL cannot shut down while a graph holds its collectives."""
        self._graph = self._replaying = None
        self.network.zero_grad()
