"""Our plain model against the frozen one, which the project's targets were set with."""

import re
import runpy
from dataclasses import replace

import pytest
import torch
from torch import Tensor

from benchmarks.agreement import relative_error
from benchmarks.shapes import NTU, NW_UCLA, Shape
from simba.layouts import LAYOUTS
from simba.models.architecture import Architecture
from tests.support import reference

U_SHIFT_GCN = replace(NW_UCLA, sizes=Architecture(channels=20, bottleneck=5, mamba=False))

_CANCELLED = re.compile(r"(.*(?:lift|down\.\d|up\.\d)\.)linear\.bias|(.*shortcut\.)0\.bias")
_RENAMES = {
    "temporal.linear.bias": "temporal.bias",
    "linear.weight": "conv.weight",
    "shortcut.0.": "shortcut.conv.",
    "shortcut.1.": "shortcut.norm.",
    "gate.proj.weight": "gate.projection",
    "gate.weight": "gate.blend",
    ".mamba.": ".middle.mamba.",
    ".mamba_norm.": ".middle.norm.",
}


def without_cancelled_biases(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Moves each bias that a batch norm follows into that norm's running mean."""
    state = dict(state)
    for name in list(state):
        if match := _CANCELLED.fullmatch(name):
            mean = f"{match[1]}norm.running_mean" if match[1] else f"{match[2]}1.running_mean"
            bias = state.pop(name)
            state[mean] = (state[mean].view(-1, len(bias)) - bias).flatten()
    return state


def translate(tensors: dict[str, Tensor], shape: Shape) -> dict[str, Tensor]:
    """Gives the baseline's weights or gradients our names and axes."""
    translated = {}
    for name, tensor in tensors.items():
        if name.endswith("num_batches_tracked") or _CANCELLED.fullmatch(name):
            continue
        if name.startswith("input_norm"):
            tensor = tensor.view(shape.persons, shape.joints, 3).permute(2, 1, 0).flatten(1)
        elif name.endswith("mask") or ".norm." in name:
            tensor = tensor.view(shape.joints, -1).T
        elif re.search(r"norm_in|norm_out|shortcut\.1|gate\.weight", name):
            tensor = tensor.reshape(-1, 1)
        elif tensor.ndim == 4:
            tensor = tensor.flatten(1)
        for old, new in _RENAMES.items():
            name = name.replace(old, new)
        translated[name] = tensor
    return translated


@pytest.mark.parametrize("shape", [NW_UCLA, NTU, U_SHIFT_GCN], ids=["nw_ucla", "ntu", "no mamba"])
@torch.no_grad()
def test_the_plain_model_gives_the_frozen_baselines_logits(shape):
    sizes, clips = shape.sizes, shape.clips(2).double()
    frozen = runpy.run_path(str(reference("baseline/plain_simba.py")))["Simba"](
        shape.classes, shape.joints, shape.persons, sizes.bottleneck_for(shape.joints),
        sizes.channels, sizes.strides(), LAYOUTS[shape.layout].parts if sizes.gate else None,
        sizes.mamba,
    ).double()  # fmt: skip
    for name, parameter in frozen.named_parameters():
        if parameter.ndim == 1 or name.endswith(("mask", "gate.weight", "A_log")):
            parameter.add_(0.1 * torch.randn_like(parameter))
    for module in frozen.modules():
        module.momentum = 1.0  # So that one call settles the running statistics.
    expected, plain = frozen(clips.permute(0, 4, 1, 3, 2)), shape.plain().double()
    plain.load_state_dict(translate(without_cancelled_biases(frozen.state_dict()), shape))
    in_evaluation = frozen.eval()(clips.permute(0, 4, 1, 3, 2))
    assert 0.1 < in_evaluation.std() < 1000
    assert relative_error(plain.eval()(clips), in_evaluation) < 1e-8
    assert relative_error(plain.train()(clips), expected) < 1e-8
