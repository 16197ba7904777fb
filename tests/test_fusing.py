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


def results(model, clips=CLIPS):
    logits = model(clips)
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


def with_absent_persons(pattern):
    clips = torch.randn(len(pattern), *CLIPS.shape[1:]).double()
    return clips * torch.tensor(pattern)[:, None, :, None, None]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("kind", ["simba", "shift_gcn"])
@pytest.mark.parametrize(
    ("pattern", "sequences"),
    [([[1, 0], [1, 1], [1, 0], [1, 0]], 6), ([[0, 1], [0, 0], [1, 0], [0, 1], [1, 0]], 6)],
)
def test_an_absent_person_is_computed_once(kind, training, pattern, sequences, monkeypatch):
    clips, model, seen = with_absent_persons(pattern), network(kind).train(training), set()
    twin, forward = copy.deepcopy(model), cpu._Passes.forward
    monkeypatch.setattr(cpu._Passes, "forward", lambda *a: seen.add(a[1].shape[3]) or forward(*a))
    found = results(model, clips)
    with use_kernels(False):
        assert max(map(relative_error, found, results(twin, clips))) < 1e-9
    assert seen == {sequences}


def test_a_plain_norm_counts_copies_as_the_kernels_do():
    layer, x, copies = norm.BatchNorm(2, 3), torch.randn(2, 3, 4, 2), torch.tensor([3, 1])
    with norm.standing_for(copies):
        found = layer(x)
    torch.testing.assert_close(found, layer(x[..., [0, 0, 0, 1]])[..., 2:])


@pytest.mark.parametrize("pattern", [[[1, 0]], [[0, 1], [1, 1], [1, 0]], [[0, 0]]])
def test_scoring_remembers_an_absent_persons_features(pattern):
    clips, model = with_absent_persons(pattern), network().eval().requires_grad_(False)
    expected = copy.deepcopy(model)
    model.freeze_for_scoring(torch.float64)
    found = model(clips)
    with use_kernels(False):
        assert relative_error(found, expected(clips)) < 1e-9 and model._of_nobody is not None


def test_absent_persons_stay_apart_for_dropout_hooks_and_saliency():
    clips, model, widths = with_absent_persons([[1, 0]] * 3), network(), []
    with model.layers[0].register_forward_hook(lambda _, x, y: widths.append(y.shape[3])):
        model(clips)
    assert widths == [6]
    (saliency,) = torch.autograd.grad(model(clips.requires_grad_()).square().sum(), clips)
    assert saliency[:, :, 1].flatten(1).any(1).all()
    model.layers[0].middle = nn.Dropout()
    assert fusing.is_stock(model.layers[1]) and not fusing.is_stock(model.layers)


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
