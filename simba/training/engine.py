"""One optimiser step, on one process or several."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from simba.models.weights import OPTIMIZER_PREFIX
from simba.ops import hardware
from simba.ops.cuda_graph import CudaGraph, has_graphs
from simba.ops.norm import MOMENTUM, BatchNorm
from simba.settings import TrainSettings
from simba.training.optimizer import STATE_KEYS, build_optimizer, create_state
from simba.training.pieces import Share
from simba.training.ranks import Ranks
from simba.training.sharpness import uphill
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
        self.weights: list[Tensor] = list(network.parameters())
        self.statistics: list[Tensor] = []
        for module in network.modules():
            if isinstance(module, BatchNorm):
                module.group = ranks.norm_group
                self.statistics += module.running_mean, module.running_var
        if ranks.count > 1:  # Another processor may have rounded the same seed differently.
            overwrite(self.weights, ranks.from_main(joined(self.weights)))
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=self.dtype == torch.float16)
        # A CPU's fused step rounds the end of a tensor differently, and ZeRO joins the tensors.
        fused = ranks.count == 1 or ranks.device.type != "cpu"
        self.optimizer = build_optimizer(network, train, fused)
        self._prepare_optimizer()
        self._graph: CudaGraph[tuple[Tensor, Tensor]] | None = None

    def _prepare_optimizer(self) -> None:
        create_state(self.optimizer, STATE_KEYS[self.train.optimizer])

    def _piece(self, clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Its part of the whole batch's mean loss and accuracy, and of the loss's gradient."""
        with hardware.autocast(clips.device, self.dtype):
            logits = self.network(clips)
        part = len(clips) / self.train.batch_size
        loss = F.cross_entropy(logits, labels, label_smoothing=self.train.label_smoothing) * part
        accuracy = (logits.argmax(1) == labels).to(loss.dtype).mean() * part
        gradients = torch.autograd.grad(self.scaler.scale(loss), self.weights)
        return torch.stack([loss.detach(), accuracy]), joined(gradients)

    def _pieces(self, clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        sizes = self.share.sizes
        first, *others = zip(clips.split(sizes), labels.split(sizes), strict=True)
        totals = self._piece(*first)
        for piece in others:
            torch._foreach_add_(totals, self._piece(*piece))
        return totals

    def _own_share(self, clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        if self._graph is None and has_graphs(clips.device):
            with restoring(self.statistics):
                self._graph = CudaGraph(self._pieces, clips, labels)
        return (self._graph or self._pieces)(clips, labels)

    def _merge_statistics(self) -> None:
        """To what one process would have after all the pieces, each of which fades the earlier."""
        faded = (1 - MOMENTUM) ** self.share.pieces_after / self.share.ranks_per_piece
        overwrite(self.statistics, self.ranks.sum(joined(self.statistics) * faded))

    def _update(self, gradient: Tensor) -> None:
        parts = parts_of(self.ranks.sum(gradient), self.weights)
        for weight, part in zip(self.weights, parts, strict=True):
            weight.grad = part
        self.scaler.unscale_(self.optimizer)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()

    def step(self, clips: Tensor, labels: Tensor, learning_rate: float) -> Tensor:
        """Gives this rank's part of the mean loss and accuracy, without waiting for the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        if self.share.pieces_before:  # The first piece's ranks bring the old statistics.
            torch._foreach_zero_(self.statistics)
        result, gradient = self._own_share(clips, labels)
        if self.ranks.count > 1:
            self._merge_statistics()
        if radius := self.train.sharpness_radius:
            # The statistics must describe the network that is kept.
            with restoring(self.statistics), uphill(self.weights, self.ranks.sum(gradient), radius):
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
            for name, parameter in self.network.named_parameters()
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
        self._graph = None
