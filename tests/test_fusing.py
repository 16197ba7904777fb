"""The fused forms against the equations that they stand in for, and when they must stand back."""

import copy
import shutil
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

import simba
from benchmarks.agreement import relative_error
from simba.models import blocks, fusing, mamba, shift_gcn
from simba.models import simba as layers
from simba.ops import norm
from simba.ops.dispatch import use_kernels
from simba.ops.shifts import cpu
from tests.support import ROOT, run

CLIPS = torch.randn(3, 6, 2, 25, 3, generator=torch.Generator().manual_seed(0)).double()


def network(kind="simba"):
    sizes = {"channels": 10, "bottleneck": 2, "layers": 2, "gate": True, "strided_layers": [2]}
    made = simba.create_model(kind, layout="kinect_v2", persons=2, classes=4, **sizes).double()
    for parameter in made.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return made


def results(model):
    logits = model(CLIPS)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(logits.square().sum(), weights, materialize_grads=True)
    flat = (torch.cat([x.flatten() for x in part]) for part in (gradients, model.buffers()))
    return [logits, *flat]


def difference_from_the_equations(change, kind="simba"):
    model = network(kind)
    twin, before = copy.deepcopy(model), results(copy.deepcopy(model))
    found = results(change(model) or model)
    with use_kernels(False):
        expected = results(change(twin) or twin)
    moved = any(
        x.shape != y.shape or not torch.equal(x, y) for x, y in zip(found, before, strict=True)
    )
    return max(map(relative_error, found, expected)), moved


def test_the_digests_are_those_of_todays_equations():
    homes = {
        name: kind
        for m in (blocks, mamba, shift_gcn, layers, norm)
        for name, kind in vars(m).items()
    }
    found = {}
    for name in fusing.TESTED:
        method = getattr(homes[name.split(".")[0]], name.split(".")[1])
        found[name] = fusing.digest(getattr(method, "equations", method).__code__)
    assert found == fusing.TESTED, f"Once fused.py matches the equations, paste in: {found}"


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("kind", "fused_sums"), [("simba", 16), ("shift_gcn", 4)])
def test_fused_forms_are_the_default_and_compute_the_equations(
    kind, fused_sums, training, monkeypatch
):
    sums, forward = [], cpu._Passes.forward
    monkeypatch.setattr(cpu._Passes, "forward", lambda *a: sums.append(a[3]) or forward(*a))
    assert difference_from_the_equations(lambda model: model.train(training), kind)[0] < 1e-9
    assert sum(side is not None for side in sums) == 2 * fused_sums


def doubled(_module, _inputs, output):
    return 2 * output


@pytest.mark.parametrize("kind", ["simba", "shift_gcn"])
def test_a_hook_on_any_module_is_called(kind):
    model = network(kind)
    for name, module in model.layers[1].named_modules():
        if not isinstance(module, nn.ModuleList):
            with module.register_forward_hook(doubled), torch.no_grad():
                found = model(CLIPS)
                with use_kernels(False):
                    assert relative_error(found, model(CLIPS)) < 1e-9, name


class Squashed(blocks.SpatialShift):
    def forward(self, x):
        return super().forward(x).tanh()


def replaced(path, new):
    return lambda model: model.set_submodule(f"layers.1.{path}", new())


def at(path, change):
    return lambda model: [change(model.get_submodule(f"layers.1.{path}"))].clear()


EDITS = {
    "a subclass": at("up.0", lambda block: setattr(block, "__class__", Squashed)),
    "a patched forward": at("temporal.norm_in", lambda m: setattr(m, "forward", torch.sin)),
    "no norm": replaced("down.1.norm", nn.Identity),
    "another shortcut norm": replaced("shortcut.norm", nn.Tanh),
    "another convolution": replaced("lift.conv", nn.Softsign),
    "another RMS norm": replaced("middle.norm", nn.Tanh),
    "no causal convolution": replaced("middle.mamba.conv1d", nn.Identity),
    "pruning": at("up.2.conv", lambda conv: prune.l1_unstructured(conv, "weight", 0.5)),
    "a pre-hook": at("up.1", lambda m: m.register_forward_pre_hook(lambda _, x: -x[0])),
    "a backward hook": at(
        "down.0.norm", lambda m: m.register_full_backward_hook(lambda _, dx, dy: (2 * dx[0],))
    ),
    "a main norm in evaluation mode": at("down.0.norm", nn.Module.eval),
    "a side norm in evaluation mode": at("down.0.shortcut.norm", nn.Module.eval),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_block_computes_what_it_says(edit):
    difference, moved = difference_from_the_equations(EDITS[edit])
    assert difference < 1e-9 and moved


def test_an_edit_of_the_source_takes_effect(tmp_path):
    shutil.copytree(ROOT / "simba", tmp_path / "simba")
    path = tmp_path / "simba/models/blocks.py"
    path.write_text(path.read_text().replace("F.relu(self.norm(y) + self", "F.relu(-9 - self"))
    script = (
        "import torch; from simba.models import SpatialShift as Block\n"
        "print(Block(2, 2, 3)(torch.rand(2, 3, 4, 5)).any().item())"
    )
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout == "False\n"


def test_a_norm_of_another_width_is_an_error():
    model = network()
    model.layers[0].lift.norm = norm.BatchNorm(4, 25).double()
    with pytest.raises(ValueError, match="A norm of"):
        model(CLIPS)
