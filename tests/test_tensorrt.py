"""Building uses real TensorRT-RTX. Scoring needs a GPU, so it uses `tensorrt_stand_in`."""

import gc
import json
import re
import sys
from importlib.util import find_spec
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import simba
from benchmarks.agreement import TOLERANCE, relative_error, scan_inputs
from simba import SimbaError, checksum
from simba.deploy.onnx.export import convert
from simba.deploy.tensorrt import build
from simba.scoring import cuda_driver as cuda
from simba.scoring import tensorrt_runtime as runtime
from tests.support import cli, imported_by, refusal, require, run

SYNTHETIC = "builtin:synthetic"


@pytest.fixture(autouse=True)
def installed():
    require(find_spec("tensorrt_rtx"), "TensorRT-RTX is not installed")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tensorrt_rtx_builds_a_real_engine(trained, tmp_path, precision):
    if find_spec("tensorrt") or torch.cuda.is_available():
        pytest.skip("this is the case of no GPU; the GPU check covers the other")
    path = tmp_path / "model.engine"
    arguments = [trained / "bone/model.safetensors", "--out", path, "--precision", precision]
    done = run(sys.executable, "export/to_trt.py", *arguments)
    assert "standard operators" in done.stderr and "unverified" in done.stderr
    about = json.loads((tmp_path / "model.engine.json").read_text())
    assert path.read_bytes().startswith(b"vtrt") and (about["gpu"], about["plugin"]) == (
        None,
        False,
    )
    assert "needs an NVIDIA GPU" in refusal("predict", path, SYNTHETIC)
    modules = imported_by("predict", path, SYNTHETIC, check=False)
    assert "tensorrt_rtx_bindings" in modules and "torch" not in modules


def test_the_plugin_under_nvidias_own_plugin_code():
    require(
        find_spec("tensorrt_lean") and find_spec("triton"), "TensorRT's lean runtime is missing"
    )
    report = json.loads(run(sys.executable, "-m", "tests.plugin_harness").stdout.splitlines()[-1])
    from benchmarks.assemble import assemble
    from simba.ops.scan import gpu, reference

    dtype, device = torch.float32, "cuda" if torch.cuda.is_available() else "cpu"
    inputs = scan_inputs(5, 3, 70, dtype, device)
    y = torch.full_like(inputs[0], torch.nan)
    gpu.forward_kernel[tuple(report["grid"])](
        *inputs, *report["scalars"], y, STATES=16, BLOCK=gpu.BLOCK
    )
    exact = reference.selective_scan(*(x.double() for x in inputs))
    assert relative_error(y, exact) < TOLERANCE[dtype]
    assert (report["grid"], report["scalars"], report["block"]) == (
        [3, 3, 1],
        [5, 3, 70],
        [32, 1, 1],
    )
    parameters = re.search(rf"\.entry {report['name']}\((.*?)\)", report["ptx"], re.S)[1]
    assert re.findall(r"\.param \.u(\d+)", parameters) == ["64"] * 8 + ["32"] * 3 + ["64"]
    assert re.search(r"\.reqntid 32\b", report["ptx"])
    for architecture in ("sm_80", "sm_90"):
        assert "0 bytes spill stores" in assemble(report["ptx"], architecture)


def test_a_scan_that_is_no_plugin_layer_is_an_error(trained):
    import tensorrt_rtx as trt

    model = convert(trained, "fp32", ["joint"]).model
    builder = trt.Builder(runtime.logger_of(trt))
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, runtime.logger_of(trt))
    assert parser.parse(model.SerializeToString())  # It falls back on the function's body.
    with pytest.raises(SimbaError, match="Only 0 of 2 scans"):
        build.check_plugin_layers(trt, network, model)


def test_missing_tensorrt(trained, monkeypatch):
    monkeypatch.setattr(build, "find_spec", lambda name: None)
    assert "TensorRT is not installed" in refusal("export", "trt", trained)


@pytest.fixture
def machine(trained, tmp_path, monkeypatch):
    from tests.tensorrt_stand_in import Driver, TensorRt

    gpu = Driver()
    trt = TensorRt(gpu)
    for module in (cuda, runtime):
        monkeypatch.setattr(module, "require", lambda name, extra: gpu if "cuda" in name else trt)
    monkeypatch.setattr(
        build, "_build", lambda _, exported, *__: exported.model.SerializeToString()
    )
    path = tmp_path / "model.engine"
    assert (
        "Verified on Stand-in"
        in cli("export", "trt", trained, "--out", path, "--batch-size", 16).stderr
    )
    gc.collect()
    gpu.calls.clear()
    return SimpleNamespace(gpu=gpu, trt=trt, path=path)


def test_scoring_keeps_order_pads_and_reuses_its_buffers(trained, machine):
    clips = [clip.keypoints for clip in simba.read(SYNTHETIC)[::4]]
    model, expected = simba.load(machine.path), simba.load(trained, precision="fp32").predict(clips)
    for count in (90, 1, 17):
        np.testing.assert_allclose(model.predict(clips[:count]), expected[:count], atol=1e-4)
    assert {shape[0] for shape in machine.trt.shapes} == {16}
    assert machine.gpu.calls.count("cuMemAlloc") == 2 * 3
    waits = [name for name in machine.gpu.calls if name in ("cuEventRecord", "cuEventSynchronize")]
    assert ("cuEventRecord",) * 2 in pairwise(waits)  # Batches overlap.
    del model
    gc.collect()
    assert not machine.gpu.memory


def test_each_failure_has_its_message(machine):
    def message():
        return refusal("predict", machine.path, SYNTHETIC)

    machine.trt.runs = False
    assert "could not run" in message()
    machine.gpu.failing = "cuMemAlloc"
    assert "cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY" in message()
    machine.trt.loads = False
    assert "does not load with 0.0 on Stand-in GPU. Build it again" in message()
    machine.path.write_bytes(b"another engine")
    assert "is not the engine that its .json describes" in message()
    runtime.card_path(machine.path).unlink()
    assert "model.engine.json is missing" in message()


def test_an_engine_is_checked_against_its_probes_when_loaded(machine):
    about = json.loads(runtime.card_path(machine.path).read_text())
    about["probe_logits"][0][0][0] += 0.01
    runtime.card_path(machine.path).write_bytes(checksum.sealed(json.dumps(about).encode()))
    assert "differ from PyTorch's" in refusal("predict", machine.path, SYNTHETIC)
