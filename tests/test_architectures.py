"""Architectures of a user's own. `test_docs.py` follows the page about them."""

import json
import sys

import numpy as np
import pytest
import torch

import simba
from simba import SimbaError
from simba.models import registry
from simba.settings import TrainSettings
from simba.training.optimizer import build_optimizer
from tests.support import ON_CPU, QUICK, assert_same_weights, cli, launcher, refusal, run, weights

SOURCE = '''
import simba, torch
from torch import nn

@simba.register("awkward")
class Awkward(nn.Module):
    """It has dropout, torch's norms, an infinite mask, and frozen and unused weights."""

    def __init__(self, *, layout, persons, coordinates, classes, width=8, drop=0.0):
        super().__init__()
        inputs = persons * len(layout.joints) * coordinates
        self.lift = nn.Sequential(nn.Conv1d(inputs, width, 3), nn.BatchNorm1d(width, momentum=0.3))
        self.recurrent, self.drop = nn.GRU(width, width, batch_first=True), nn.Dropout(drop)
        self.attention = nn.MultiheadAttention(width, 2, batch_first=True)
        self.register_buffer("causal", torch.full((6, 6), -torch.inf).triu(1))
        self.fixed = nn.Parameter(torch.rand(width), requires_grad=False)
        self.unused = nn.Linear(2, 2)
        self.rows = nn.Parameter(torch.randn(width, classes))

    def forward_features(self, x):
        x = self.recurrent(self.lift(x.flatten(2).mT).relu().mT)[0]
        return self.attention(x, x, x, attn_mask=self.causal)[0].mean(1) + self.fixed

    def forward(self, x):
        return self.drop(self.forward_features(x)) @ self.rows

    def parameter_groups(self):
        return [{"params": self.recurrent.parameters(), "matrices": False}]
'''
AWKWARD = [*QUICK, "model.kind=awkward", "model.width=6"]


@pytest.fixture(autouse=True)
def file(tmp_path, monkeypatch):
    (path := tmp_path / "mine.py").write_text(SOURCE)
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setenv(registry.FILES_VARIABLE, str(path))
    return path


def test_it_gets_streams_a_report_embeddings_fine_tuning_and_exports(tmp_path, write_class_folders):
    out, clips = tmp_path / "run", [c.keypoints for c in simba.read("builtin:synthetic")[::30]]
    results = simba.train(
        "demo", *AWKWARD, "streams=joint,bone_motion", "train.max_steps=60", f"out={out}"
    )
    assert results["top1"] > 0.5 and "bone_motion" in (out / "report.html").read_text()
    assert "kind=awkward width=6" in cli("info", out).stdout
    model, network = simba.load(out, precision="fp32"), simba.load_network(out / "bone_motion")
    logits = network(torch.from_numpy(model.sample(clips))).detach()
    np.testing.assert_allclose(
        model.embed(clips)[:, 6:] @ network.rows.detach().numpy(), logits, atol=1e-4
    )
    for precision, tolerance in (("fp32", 1e-4), ("fp16", 2e-2)):
        exported = simba.load(simba.export(out, tmp_path / "model.onnx", precision=precision))
        np.testing.assert_allclose(exported.predict(clips), model.predict(clips), atol=tolerance)
    with pytest.raises(SimbaError, match="no embeddings"):
        exported.embed(clips)
    data = f"data.path={write_class_folders(tmp_path / 'clips', ['bow', 'wave'])}"
    simba.train(
        "custom",
        data,
        f"init={out}",
        "streams=joint",
        "train.max_steps=1",
        "train.lr=1e-9",
        f"out={tmp_path}/tuned",
    )
    assert_same_weights(weights(tmp_path / "tuned")["rows"], weights(out)["rows"][:, [4, 0]], 1e-6)


def test_it_resumes_and_does_not_depend_on_the_ranks(tmp_path, monkeypatch):
    exact = [*AWKWARD, "train.precision=fp64", "train.optimizer=sgd", "score=false"]
    variants = {
        "pieces": [*exact, "model.drop=0.3", "train.accumulate=2", "train.sharpness_radius=0.1"],
        "shared": exact,
    }
    runs = {name: [*given, f"out={tmp_path / 'two' / name}"] for name, given in variants.items()}
    run(*launcher("ddp")[:-1], "tests/several_runs.py", json.dumps(runs), **ON_CPU, PYTHONPATH=".")
    for name, given in variants.items():
        with monkeypatch.context() as stopping:
            stopping.setenv("SIMBA_STOP_FILE", str(tmp_path))
            assert (
                "Stopped joint at step 1" in cli("train", *given, f"out={tmp_path / name}").stderr
            )
        cli("train", *given, f"out={tmp_path / name}")
        assert_same_weights(weights(tmp_path / "two" / name), weights(tmp_path / name), 1e-8)


@pytest.mark.parametrize("can_be_sent", [True, False])
def test_a_script_with_no_main_guard_trains_its_own_class(file, tmp_path, monkeypatch, can_be_sent):
    """In processes where the class can be sent to them, and otherwise in the script's own."""
    monkeypatch.delenv(registry.FILES_VARIABLE)
    settings = [*AWKWARD, "streams=joint,bone", "train.max_steps=200", "out=run"]
    file.write_text(
        f"{SOURCE}\nimport resource, threading\n"
        f"Awkward.lock = None if {can_be_sent} else threading.Lock()\n"
        f"print(simba.train('demo', *{settings})['clips'])\n"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime > 0.5)"
    )
    printed = run(sys.executable, file, cwd=tmp_path, OMP_NUM_THREADS="2").stdout
    assert printed.split() == ["120", str(can_be_sent)]


def test_a_model_file_names_its_kind_and_runs_no_code(file, tmp_path, monkeypatch):
    cli("train", *AWKWARD, f"out={tmp_path}")
    monkeypatch.setenv(registry.FILES_VARIABLE, "")
    registry._registered.clear()
    message = refusal("predict", tmp_path, "builtin:synthetic")
    assert "no architecture awkward" in message and "--architectures" in message
    assert "no architecture os:getcwd" in refusal("train", "model.kind=os:getcwd")
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(
        "[simba.architectures]\nawkward = mine:Awkward"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "fused" in cli("evaluate", tmp_path, "builtin:synthetic").stdout


def test_its_groups_of_parameters_count():
    network = simba.create_model("awkward", layout="coco17", classes=2)
    groups = build_optimizer(network, TrainSettings(decayed="matrices")).param_groups
    decay = {p: group["weight_decay"] for group in groups for p in group["params"]}
    assert decay[network.rows] > 0 == decay[network.recurrent.weight_hh_l0]
    assert network.fixed not in decay


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("model.widht=4", "takes no model.widht. Did you mean width?"),
        ("model.width=wide", "model.width cannot be 'wide'"),
        ("model.kind=awkwrd", "Did you mean awkward?"),
    ],
)
def test_mistakes_are_named(argument, message):
    assert message in refusal("train", *AWKWARD, argument)


def test_what_cannot_be_registered_or_exported(tmp_path):
    with pytest.raises(SimbaError, match="name of your own"):
        simba.register("simba")
    with pytest.raises(SimbaError, match="must take the keywords"):
        simba.register("bare")(torch.nn.Linear)

    @simba.register("moody")
    class Moody(registry.find_architecture("awkward")):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    cli("train", *AWKWARD, "model.kind=moody", f"out={tmp_path}")
    assert "must not branch on its data" in refusal("export", "onnx", tmp_path)
