"""One optimiser step, on one process or under DDP."""

from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import Accelerator, DistributedDataParallelKwargs
from torch import Tensor, nn

from simba.models.weights import OPTIMIZER_PREFIX
from simba.ops import hardware
from simba.ops.norm import BatchNorm
from simba.settings import TrainSettings
from simba.training.optimizer import STATE_KEYS, build_optimizer, create_state
from simba.training.ranks import Ranks
from simba.training.sharpness import uphill

Pieces = list[tuple[Tensor, Tensor]]  # A batch's clips and labels, split for accumulation.


class Objective(nn.Module):
    """The network under autocast, and its loss. DDP and DeepSpeed wrap this alike."""

    def __init__(self, network: nn.Module, dtype: torch.dtype, label_smoothing: float) -> None:
        super().__init__()
        self.network, self.precision, self.label_smoothing = network, dtype, label_smoothing

    def forward(self, clips: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        with hardware.autocast(clips.device, self.precision):
            logits = self.network(clips)
        loss = F.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        return loss, (logits.argmax(1) == labels).to(loss.dtype).mean()


class Engine:
    def __init__(self, network: nn.Module, train: TrainSettings, ranks: Ranks) -> None:
        self.train, self.ranks = train, ranks
        self.dtype = hardware.resolve_precision(train.precision, ranks.device)
        self.network = network.to(ranks.device, hardware.parameter_dtype(self.dtype)).train()
        for module in network.modules():
            if isinstance(module, BatchNorm):
                shared = ranks.count > 1 and train.sync_norms
                module.group = torch.distributed.group.WORLD if shared else None
        self.scaler = torch.amp.GradScaler(ranks.device.type, enabled=self.dtype == torch.float16)
        # A CPU's fused step rounds the end of a tensor differently, and ZeRO joins the tensors.
        fused = ranks.count == 1 or ranks.device.type != "cpu"
        self.optimizer = build_optimizer(network, train, fused)
        self.objective = self._distribute(self._new_objective())
        self._local_objective = self._new_objective()  # Free of the hooks that DeepSpeed adds.
        create_state(self.optimizer, STATE_KEYS[train.optimizer])

    def _new_objective(self) -> Objective:
        return Objective(self.network, self.dtype, self.train.label_smoothing)

    def _distribute(self, objective: Objective) -> Any:
        ddp = DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True)
        # Accelerate's own mixed precision would turn fp16 into fp32 on a CPU without a word.
        self._accelerator = Accelerator(
            cpu=self.ranks.device.type == "cpu", mixed_precision="no", kwargs_handlers=[ddp]
        )
        # Under a launcher even a lone rank would get DDP, whose hooks a CUDA graph cannot hold.
        return self._accelerator.prepare(objective) if self.ranks.count > 1 else objective

    def _backward(self, clips: Tensor, labels: Tensor, last: bool) -> tuple[Tensor, Tensor]:
        with nullcontext() if last else self._accelerator.no_sync(self.objective):
            loss, accuracy = self.objective(clips, labels)
            self.scaler.scale(loss / self.train.accumulate).backward()
        return loss, accuracy

    def _accumulate(self, pieces: Pieces) -> list[Tensor]:
        return [
            torch.stack(self._backward(*piece, last=piece is pieces[-1])).detach()
            for piece in pieces
        ]

    def _probe(self, pieces: Pieces) -> tuple[list[Tensor], Tensor]:
        """Each piece's result, and the gradient of all ranks, which the optimiser never sees."""
        results, weights = [], list(self.network.parameters())
        gradient = weights[0].new_zeros(sum(weight.numel() for weight in weights))
        for piece in pieces:
            loss, accuracy = self._local_objective(*piece)
            parts = torch.autograd.grad(self.scaler.scale(loss), weights)
            gradient += torch.cat([part.flatten() for part in parts])
            results.append(torch.stack([loss, accuracy]).detach())
        if self.ranks.count > 1:
            torch.distributed.all_reduce(gradient)
        return results, gradient

    def _gradients(self, clips: Tensor, labels: Tensor) -> Tensor:
        count = self.train.accumulate
        pieces = list(zip(clips.chunk(count), labels.chunk(count), strict=True))
        if self.train.sharpness_radius:
            results, gradient = self._probe(pieces)
            with uphill(self.network, gradient, self.train.sharpness_radius):
                self._accumulate(pieces)
        else:
            results = self._accumulate(pieces)
        return torch.stack(results).mean(0)

    def _update(self) -> None:
        self.scaler.unscale_(self.optimizer)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self._clear_gradients()

    def _clear_gradients(self) -> None:
        self.optimizer.zero_grad()

    def step(self, clips: Tensor, labels: Tensor, learning_rate: float) -> Tensor:
        """Gives this rank's mean loss and accuracy, without waiting for the device."""
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        result = self._gradients(clips, labels)
        self._update()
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
