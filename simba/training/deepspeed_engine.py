"""The optimiser step under DeepSpeed's ZeRO stages 0, 1 and 2."""

from types import SimpleNamespace
from typing import Any

import deepspeed
import torch
from deepspeed.utils import safe_get_full_optimizer_state, safe_set_full_optimizer_state
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from simba.errors import SimbaError
from simba.settings import TrainSettings
from simba.training.engine import Engine
from simba.training.ranks import Ranks

BUCKET_VALUES = 25_000_000  # It holds the paper's models. DeepSpeed's default would take 2 GB.


def join_deepspeed(ranks: Ranks) -> None:
    """Every rank of a launch must call this, whether or not it gets a stream."""
    # On a CPU it would first compile its own collectives for a minute, and a step has only a few.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    deepspeed.init_distributed(torch.distributed.get_backend(ranks.group), verbose=False)


def _as_data_parallel(ranks: Ranks) -> SimpleNamespace:
    """Tells DeepSpeed that these ranks, and not the whole launch, train one model."""
    return SimpleNamespace(
        get_data_parallel_group=lambda: ranks.group,
        get_data_parallel_rank=lambda: ranks.index,
        get_data_parallel_world_size=lambda: ranks.count,
        get_model_parallel_group=lambda: None,
        get_model_parallel_rank=lambda: 0,
        get_model_parallel_world_size=lambda: 1,
    )


class _KnownGradient(nn.Module):
    """A loss whose gradient is the given one. So DeepSpeed reduces once, after a CUDA graph."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, gradient: Tensor) -> Tensor:
        return (
            parameters_to_vector(p for p in self.network.parameters() if p.requires_grad) @ gradient
        )


class DeepSpeedEngine(Engine):
    _unscaled = False

    def __init__(self, network: nn.Module, ranks: Ranks, train: TrainSettings, stage: int) -> None:
        if train.precision == "fp64":
            raise SimbaError("DeepSpeed has no fp64. Change train.precision, or use DDP.")
        self.stage = stage
        super().__init__(network, ranks, train)
        if self.scaler.is_enabled():
            if any(group["signed"] for group in self.optimizer.param_groups):
                raise SimbaError(
                    "Signed gradients, as Shift-GCN has, need bf16 or DDP: not DeepSpeed in fp16."
                )
            self.optimizer.register_step_pre_hook(self._unscale)

    def _prepare_optimizer(self) -> None:
        bucket = min(BUCKET_VALUES, sum(weight.numel() for weight in self.weights))
        # No bf16 or fp16 section: it would cast the parameters and the norm statistics.
        config = {
            "train_batch_size": self.ranks.count,  # It only divides by this, and sees no clips.
            "gradient_clipping": 0.0,  # Its default is 1.
            "timers": {"throughput": {"enabled": False}},  # They wait for the device.
            "zero_allow_untested_optimizer": True,
            "zero_optimization": {
                "stage": self.stage,
                "reduce_bucket_size": bucket,
                "allgather_bucket_size": bucket,
                # The norm waits too, but in fp16 it is how all the ranks learn of an overflow.
                "compute_grad_norm": not self.stage or self.scaler.is_enabled(),
            },
        }
        self._deepspeed, *_ = deepspeed.initialize(
            model=_KnownGradient(self.network), optimizer=self.optimizer, config=config,
            mpu=_as_data_parallel(self.ranks),
        )  # fmt: skip
        super()._prepare_optimizer()
        if self.stage:
            # ZeRO would link its flat state to the parameters only after the first step.
            self._deepspeed.optimizer._lazy_init_hp_params_optimizer_state()

    def _unscale(self, optimizer: Any, *_: Any) -> None:
        gradients = [tensor.grad for group in optimizer.param_groups for tensor in group["params"]]
        if self._unscaled:  # ZeRO steps one group at a time, but a scaler unscales only once.
            torch._foreach_div_(gradients, self.scaler.get_scale())
        else:
            self.scaler.unscale_(optimizer)
        if not torch.nn.utils.get_total_norm(gradients, torch.inf).isfinite():
            optimizer.zero_grad()  # A step without gradients changes nothing.
        self._unscaled = True

    def _update(self, gradient: Tensor) -> None:
        self._unscaled = False
        self._deepspeed.backward(self._deepspeed(gradient * self.ranks.count))  # It takes the mean.
        self._deepspeed.step()
        if self.scaler.is_enabled():
            # On an overflow ZeRO does not call the optimiser at all.
            backed_off = self.scaler.get_scale() * self.scaler.get_backoff_factor()
            self.scaler.update(None if self._unscaled else backed_off)

    def _get_state(self, parameter: Tensor, key: str) -> Tensor:
        if not self.stage:
            return super()._get_state(parameter, key)
        if key == "step":
            return next(iter(self.optimizer.state.values()))[key]
        return safe_get_full_optimizer_state(parameter, key)

    def _set_state(self, parameter: Tensor, key: str, value: Tensor) -> None:
        if not self.stage:
            super()._set_state(parameter, key, value)
        elif key == "step":
            for state in self.optimizer.state.values():
                state[key].copy_(value)
        else:
            safe_set_full_optimizer_state(parameter, value, key)
