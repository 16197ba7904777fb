"""The optimiser, with the groups of parameters that a network's modules declare."""

from collections import defaultdict
from functools import cache
from inspect import unwrap
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from simba.errors import SimbaError
from simba.settings import TrainSettings

MOMENTUM = 0.9
STATE_KEYS = {"sgd": ["momentum_buffer"], "adamw": ["exp_avg", "exp_avg_sq", "step"]}
SIGNED_GRADIENT = 0.01


class Treatment(NamedTuple):
    """The keys of a module's `parameter_groups()`, beside `params`."""

    matrices: bool
    """Whether `train.decayed=matrices` decays them. By default, those with two axes or more."""
    sgd_decay_factor: float = 1
    signed: bool = False
    """Only the sign of their gradient counts."""


def _treatments(network: nn.Module) -> dict[Tensor, Treatment]:
    """An outer module has the last word."""
    found: dict[Tensor, Treatment] = {p: Treatment(p.ndim > 1) for p in network.parameters()}
    for module in reversed(list(network.modules())):
        for group in getattr(module, "parameter_groups", list)():
            changes = {key: value for key, value in group.items() if key != "params"}
            if unknown := changes.keys() - Treatment._fields:
                raise SimbaError(
                    f"{type(module).__name__}.parameter_groups gives {', '.join(unknown)}. "
                    f"A group has params, and any of {', '.join(Treatment._fields)}."
                )
            found |= {p: found[p]._replace(**changes) for p in group["params"]}
    return {parameter: how for parameter, how in found.items() if parameter.requires_grad}


def _groups(network: nn.Module, train: TrainSettings) -> list[dict[str, Any]]:
    groups = defaultdict(list)
    for parameter, how in _treatments(network).items():
        factor = how.sgd_decay_factor if train.optimizer == "sgd" else 1
        groups[factor * (how.matrices or train.decayed == "all"), how.signed].append(parameter)
    return [
        {"params": parameters, "weight_decay": train.weight_decay * factor, "signed": signed}
        for (factor, signed), parameters in groups.items()
    ]


def _keep_signs(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Inside the step, the ranks' gradients have already been reduced."""
    for group in optimizer.param_groups:
        for tensor in group["params"] if group["signed"] else ():
            tensor.grad.sign_().mul_(SIGNED_GRADIENT)


@cache
def _without_compiler(kind: Any) -> Any:
    """Torch wraps these methods for its compiler, whose import would add a second to each start."""
    methods = {name: unwrap(getattr(kind, name)) for name in ("add_param_group", "zero_grad")}
    return type(kind.__name__, (kind,), methods | {"step": torch.no_grad()(unwrap(kind.step))})


def build_optimizer(
    network: nn.Module, train: TrainSettings, fused: bool = True
) -> torch.optim.Optimizer:
    groups = _groups(network, train)
    optimizer: torch.optim.Optimizer
    if train.optimizer == "sgd":
        sgd = _without_compiler(torch.optim.SGD)
        optimizer = sgd(groups, train.lr, MOMENTUM, nesterov=True, fused=fused)
    else:
        optimizer = _without_compiler(torch.optim.AdamW)(groups, train.lr, fused=fused)
    optimizer.register_step_pre_hook(_keep_signs)
    return optimizer


def create_state(optimizer: torch.optim.Optimizer, keys: list[str]) -> None:
    """State that exists from the start can be saved and restored like any other."""
    for group in optimizer.param_groups:
        for tensor in group["params"]:
            count = tensor.new_zeros((), dtype=torch.float32)
            optimizer.state[tensor] = {
                key: count if key == "step" else torch.zeros_like(tensor) for key in keys
            }
