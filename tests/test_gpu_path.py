"""What can be checked of the GPU path without a GPU. `benchmarks.gpu_check` does the rest."""

import json
import shutil
import sys
import weakref
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import torch

from benchmarks.agreement import output_and_gradients, relative_error, scan_inputs
from benchmarks.shapes import NTU
from simba import SimbaError
from simba.data.splits import Split
from simba.models.architecture import STREAMS, Architecture
from simba.models.mamba import Mamba
from simba.models.simba import Layer
from simba.ops import scan
from simba.ops.cuda_graph import CudaGraph
from simba.ops.dispatch import use_kernels
from simba.running import launch, streams
from simba.running.config import load_config
from simba.running.describing import describe
from simba.running.run import read_data
from simba.training import batches
from simba.training.ranks import Ranks
from tests import cuda_graph_stand_in
from tests.support import QUICK, assert_same_weights, cli, refusal, require, run, weights

TWO_STREAMS = ["train", *QUICK, "streams=joint,bone", "train.accumulate=2", "score=false"]
CPU = torch.device("cpu")


class OnlyForPlanning(np.ndarray):
    """Planning reads whole clips; only making the batch on the host would gather from it."""

    def __getitem__(self, index):
        assert not isinstance(index, tuple), "the batch was made on the host"
        return np.asarray(self)[index]


@pytest.fixture(scope="module")
def on_a_fake_gpu():
    require(find_spec("triton") and shutil.which("g++"), "the fake GPU needs Triton and g++")
    return json.loads(run(sys.executable, "-m", "tests.fake_gpu_trials").stdout)


def test_an_ntu_step_stays_within_its_launches_and_traffic(on_a_fake_gpu):
    whole, in_pieces = on_a_fake_gpu["whole"], on_a_fake_gpu["in pieces"]
    assert 500 < whole["Triton launches"] < whole["launches"] <= 2000
    assert 50 < whole["traffic, GB"] <= 100
    assert in_pieces["peak, GB"] < 0.3 * whole["peak, GB"]


@pytest.mark.parametrize("trial", ["fp16", "sharp", "shift_gcn", "scoring", "checkpoint"])
def test_nothing_waits_for_the_device_or_strays_from_it(on_a_fake_gpu, trial):
    assert on_a_fake_gpu[trial]["launches"] > 0


def test_the_fake_gpu_notices_a_stray_tensor_and_a_wait(on_a_fake_gpu):
    faults = on_a_fake_gpu["faults"]
    assert "device" in faults.pop("stray") and "CPU tensor" in faults.pop("in a kernel")
    assert len(faults) == 4 and all("wait for the device" in text for text in faults.values())


def test_without_triton_a_gpu_runs_the_plain_ops(on_a_fake_gpu):
    plain = on_a_fake_gpu["no launcher"]
    assert plain["launches"] > 0 == plain["Triton launches"]
    assert "plain PyTorch operators" in plain["log"] and "Python.h: No such file" in plain["log"]


@pytest.mark.parametrize("setting", ["precision=fp32", "precision=fp16", "sharpness_radius=1"])
def test_graphs_and_streams_at_once_change_no_weight(tmp_path, monkeypatch, setting):
    arguments = [*TWO_STREAMS, f"train.{setting}", "train.max_steps=5"]
    with use_kernels(False):  # The stand-in sees only torch's own operators.
        cli(*arguments, f"out={tmp_path / 'plain'}")
        cuda_graph_stand_in.install(monkeypatch)
        monkeypatch.setattr(streams, "free_bytes", lambda _: 1)
        monkeypatch.setattr(cuda_graph_stand_in.Graph, "replays", 0)
        cli(*arguments, f"out={tmp_path / 'graphed'}")
    assert cuda_graph_stand_in.Graph.replays == (20 if "sharpness" in setting else 10)
    for stream in ("joint", "bone"):
        assert_same_weights(*(weights(tmp_path / name, stream) for name in ("graphed", "plain")))


@pytest.mark.parametrize(("free", "started"), [([10, 7, 4], 2), ([10, 9, 8, 7, 6], 4)])
def test_the_streams_that_fit_start_and_all_checkpoint_on_a_stop(
    tmp_path, monkeypatch, free, started
):
    (tmp_path / "stop").touch()
    monkeypatch.setenv("SIMBA_STOP_FILE", str(tmp_path / "stop"))
    monkeypatch.setattr(streams, "free_bytes", lambda _: free.pop(0))
    message = cli("train", *QUICK, f"streams={','.join(STREAMS)}", f"out={tmp_path}").stderr
    assert " ".join(f"Stopped {s} at step 1." for s in STREAMS[:started]) + " The" in message


def test_garbage_is_collected_before_a_capture(monkeypatch):
    cuda_graph_stand_in.install(monkeypatch)
    alive, garbage = [], weakref.WeakSet()

    def function(x):
        alive.append(len(garbage))
        cycle = torch.nn.Identity()
        cycle.__dict__["itself"] = cycle
        garbage.add(cycle)
        return x + 1

    CudaGraph(function, torch.ones(1))
    assert len(alive) == 3 and alive[-1] == 0


@pytest.mark.parametrize("config", ["nw_ucla", "ntu120_xsub", "nw_ucla_small"])
def test_batches_made_on_the_device_are_those_of_the_host(config, monkeypatch):
    settings = load_config([config, "data.path=builtin:synthetic", "data.split=null"])
    split = Split.choose(dataset := read_data(settings, None), settings.data)
    arguments = (
        dataset,
        batches.Clips(split.train),
        describe(settings, dataset, split, None),
        Ranks(CPU),
    )
    on_host = batches.Batches(*arguments).at(3)
    monkeypatch.setattr(batches, "on_the_gpu", lambda table, _: torch.tensor(table))
    on_device = batches.Batches(*arguments)
    monkeypatch.setattr(dataset, "table", dataset.table.view(OnlyForPlanning))
    torch.testing.assert_close(on_device.at(3), on_host, rtol=0, atol=1e-5)


@pytest.mark.parametrize("variable", ["LOCAL_WORLD_SIZE", "LOCAL_SIZE"])
def test_more_ranks_than_gpus_is_an_error(tmp_path, monkeypatch, variable):
    monkeypatch.setattr(launch, "_wants_cpu", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv(variable, "4")
    message = refusal("train", *QUICK, f"out={tmp_path}")
    assert "4 ranks were started on a machine with 2 visible GPU(s)" in message


def test_a_layer_compiles_with_no_graph_break():
    sizes = Architecture(channels=18, bottleneck=2, gate=True)
    layer = Layer(sizes, NTU.card().signature.layout, 3, 2).double()
    x, dy = torch.randn(3, NTU.joints, 6, 2).double(), torch.randn(18, NTU.joints, 3, 2)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    found, expected = (output_and_gradients(f, [x], dy) for f in (compiled, layer))
    assert max(map(relative_error, found, expected)) < 1e-9


@pytest.fixture
def mamba_ssm(monkeypatch):
    """Its real modules, loaded past its `__init__`, with its own reference in place of CUDA."""
    folder = Path(sys.prefix, "oracles", "mamba_ssm")
    require(folder.exists(), f"`make test` could not install {folder}")
    package, unused = ModuleType("mamba_ssm"), ModuleType("unused")
    package.__path__, unused._layer_norm_fwd = [str(folder)], None
    monkeypatch.setitem(sys.modules, "mamba_ssm", package)
    for name in ("selective_scan_cuda", "mamba_ssm.ops.triton.layer_norm"):
        monkeypatch.setitem(sys.modules, name, unused)
    interface = import_module("mamba_ssm.ops.selective_scan_interface")
    monkeypatch.setattr(interface, "selective_scan_fn", interface.selective_scan_ref)
    return import_module("mamba_ssm.modules.mamba_simple")


def test_our_block_is_mamba_ssms_with_the_same_state_dict(mamba_ssm):
    ours, theirs = Mamba(50), mamba_ssm.Mamba(50, use_fast_path=False)
    ours.load_state_dict(theirs.state_dict())
    x, dy = torch.randn(2, 13, 3, 50)
    found = output_and_gradients(ours, [x], dy)
    expected = output_and_gradients(lambda x: theirs(x.transpose(0, 1)).transpose(0, 1), [x], dy)
    assert max(map(relative_error, found, expected)) < 1e-5


@pytest.mark.usefixtures("mamba_ssm")
def test_mamba_ssms_scan_can_be_selected(monkeypatch):
    inputs = scan_inputs(7, 2, 9, torch.float32)
    assert (
        relative_error(scan.mamba_ssm.selective_scan(*inputs), scan.selective_scan(*inputs)) < 1e-5
    )
    monkeypatch.setenv("SIMBA_SCAN", "mamba-ssm")
    with pytest.raises(SimbaError, match="on a GPU"):
        scan.selective_scan(*inputs)
