"""Simba as a library: an ordinary module, and a guest in its user's process."""

import copy
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import simba
from benchmarks.agreement import relative_error
from simba import SimbaError, process
from tests.support import QUICK, ROOT, TINY, assert_same_weights, cli, require, run, weights


@pytest.fixture(scope="module")
def clips():
    return [clip.keypoints for clip in simba.read("builtin:synthetic")[::40]]


@pytest.fixture
def batch(trained, clips):
    return torch.from_numpy(simba.load(trained).sample(clips))


def test_a_loaded_network_is_the_stream_that_scores(trained, clips, batch):
    network = simba.load_network(trained / "bone")
    model = simba.load(trained, streams=["joint", "bone"], precision="fp32")
    expected = simba.load(trained / "bone", precision="fp32").stream_scores(clips)[:, 0]
    np.testing.assert_allclose(network(batch).softmax(1).detach(), expected, atol=1e-5)
    embedded = model.embed(clips)
    assert embedded.shape == (len(clips), 2 * 18) and model.embed([]).shape == (0, 36)
    torch.testing.assert_close(network.head(torch.tensor(embedded[:, 18:])), network(batch))
    assert all(weight.requires_grad for weight in network.parameters())
    with pytest.raises(SimbaError, match=r"several streams\. Name one, such as .*joint"):
        simba.load_network(trained)


@pytest.mark.parametrize(
    ("change", "tolerance"),
    [
        (copy.deepcopy, 1e-12),
        (lambda network: network.double(), 1e-4),
        (lambda network: network.bfloat16(), 0.05),
        (lambda network: network.half(), 0.01),
        (lambda network: torch.compile(network, fullgraph=True, backend="aot_eager"), 1e-4),
    ],
    ids=["deepcopy", "double", "bfloat16", "half", "compile"],
)
def test_the_network_survives_what_modules_do(trained, batch, change, tolerance):
    expected = simba.load_network(trained / "joint").train()(batch)
    network = change(simba.load_network(trained / "joint")).train()
    found = network(batch)
    found.square().mean().backward()
    assert relative_error(found, expected) < tolerance
    for weight in network.parameters():
        assert weight.grad.dtype == weight.dtype and weight.grad.isfinite().all()
    assert network.eval()(batch).isfinite().all()


def test_a_gradient_of_a_kernels_gradient_is_an_error_and_not_zero(trained, batch):
    logits = simba.load_network(trained / "joint")(batch.requires_grad_())
    (gradient,) = torch.autograd.grad(logits.square().sum(), batch, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        gradient.square().sum().backward()


def test_training_in_a_thread_gives_the_command_lines_results(tmp_path):
    cli("train", "demo", *QUICK, f"out={tmp_path / 'command'}")
    state = torch.get_rng_state()
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(simba.train, "demo", *QUICK, f"out={tmp_path}").result()
    assert results == json.loads((tmp_path / "results.json").read_text())
    assert_same_weights(weights(tmp_path), weights(tmp_path / "command"))
    assert torch.equal(torch.get_rng_state(), state)


def test_the_library_leaves_its_process_alone(tmp_path):
    script = f"""
import logging, os, signal, sys
del os.environ["ORT_DISABLE_TELEMETRY"]
class Spy:
    def find_spec(self, name, *_):
        assert not name.startswith("onnxruntime.") or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.meta_path.insert(0, Spy())
import simba, simba.process
def refuse(*_): raise AssertionError("a signal handler")
signal.signal = refuse
simba.train("demo", *{QUICK}, "out=run")
clips = simba.read("builtin:synthetic")[:2]
for path in "run", simba.export("run", "model.onnx"):
    assert simba.load(path).predict(clips).shape == (2, 6)
ours = [logging.getLogger(n) for n in logging.root.manager.loggerDict if n.startswith("simba")]
assert not any(log.level or log.handlers for log in ours) and not logging.root.handlers
assert not simba.process._kept_bytes
"""
    assert not run(sys.executable, "-c", script, cwd=tmp_path, ORT_DISABLE_TELEMETRY="").stdout


def test_a_users_choice_of_telemetry_stands():
    script = "import os, simba.scoring.onnx_runtime; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    assert run(sys.executable, "-c", script, ORT_DISABLE_TELEMETRY="0").stdout == "0\n"


@pytest.mark.parametrize(("most", "settings"), [(2**31, 3), (2**25, 3), (0, 0)])
def test_an_older_glibc_gets_a_threshold_that_it_takes(monkeypatch, most, settings):
    taken = {}

    def mallopt(option, value):
        return (option != -3 or value <= most) and taken.setdefault(option, value)

    monkeypatch.setattr(process, "_kept_bytes", 0)
    monkeypatch.setattr(process.ctypes, "CDLL", lambda _: SimpleNamespace(mallopt=mallopt))
    monkeypatch.setattr(process.platform, "libc_ver", lambda: ("glibc", ""))
    simba.keep_freed_memory(2**28)
    assert len(taken) == settings and taken.get(-3, 0) == min(most, 2**28)


def test_scoring_works_after_a_fork(trained):
    script = f"""
import multiprocessing, numpy, simba
clips = [clip.keypoints for clip in simba.read("builtin:synthetic")[:40]]
paths = {str(trained)!r}, "tests/stored/4/model.onnx"
models = [simba.load(path, precision="fp32") for path in paths]
def score(anew):
    chosen = [simba.load(path, precision="fp32") for path in paths] if anew else models
    return numpy.hstack([model.predict(clips) for model in chosen])
expected = score(False)
with multiprocessing.get_context("fork").Pool(1) as pool:
    for found in pool.map_async(score, [False, True]).get(60):
        numpy.testing.assert_allclose(found, expected, atol=1e-4)
"""
    assert "spawn" in run(sys.executable, "-c", script, OMP_NUM_THREADS="2").stderr


def test_a_read_only_installation_and_home_train(tmp_path):
    require(os.geteuid() == 0 and shutil.which("unshare"), "a read-only mount needs root")
    frozen = tmp_path / "frozen"
    for name in ("simba", "configs"):
        shutil.copytree(ROOT / name, frozen / name, ignore=shutil.ignore_patterns("*.nb?"))
    mounted = 'mount --bind -o ro "$0" "$0" && cd "$0" && exec "$@"'
    train = sys.executable, "-m", "simba", "train", *TINY, "model.mamba=false", "streams=joint"
    arguments = "train.max_steps=1", "score=false", f"out={tmp_path / 'run'}"
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(frozen))
    run("unshare", "--mount", "sh", "-c", mounted, frozen, *train, *arguments, **homes)
    assert weights(tmp_path / "run") and not list(frozen.rglob("*.nbi"))
