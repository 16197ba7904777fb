"""Building uses real TensorRT-RTX. Scoring needs a GPU, so it uses `tensorrt_stand_in`."""

import copy
import gc
import json
import re
import sys
import tomllib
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
from simba.ops.scan.onnx import NAME
from simba.scoring import cuda_driver as cuda
from simba.scoring import tensorrt_runtime as runtime
from tests.support import ROOT, cli, imported_by, refusal, require, run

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
    assert "cuda" in modules and "torch" not in modules


def test_the_plugin_under_nvidias_own_plugin_code():
    require(
        all(map(find_spec, ("tensorrt_lean", "tensorrt_bindings", "triton"))), "TensorRT is missing"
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
    for architecture in ("sm_75", "sm_80", "sm_90"):
        assert "0 bytes spill stores" in assemble(report["ptx"], architecture)


@pytest.fixture(scope="module")
def exports(trained):
    return {precision: convert(trained, precision, ["joint"]) for precision in ("fp32", "fp16")}


def test_a_scan_that_is_no_plugin_layer_is_an_error(exports):
    import tensorrt_rtx as trt

    model = exports["fp32"].model
    builder = trt.Builder(runtime.logger_of(trt))
    network = builder.create_network(0)
    parser = trt.OnnxParser(network, runtime.logger_of(trt))
    assert parser.parse(model.SerializeToString())  # It falls back on the function's body.
    with pytest.raises(SimbaError, match="Only 0 of 2 scans"):
        build.check_plugin_layers(trt, network, model)


def test_missing_tensorrt(trained, monkeypatch):
    monkeypatch.setattr(build, "find_spec", lambda name: None)
    assert "TensorRT is not installed" in refusal("export", "trt", trained)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_what_the_real_builder_is_asked_for(exports, monkeypatch, precision):
    import tensorrt_rtx as trt

    asked = []

    def refuse(_, network, config):
        asked.append((config.get_flag(trt.BuilderFlag.TF32), config.num_optimization_profiles))

    monkeypatch.setattr(trt.Builder, "build_serialized_network", refuse)
    monkeypatch.setattr(build, "_for_parser", lambda model, _: model.SerializeToString())
    monkeypatch.setattr(build, "check_plugin_layers", lambda *_: None)
    profiles = [{"clips": (size, 8, 1, 20, 3)} for size in runtime.batch_sizes(64)]
    with pytest.raises(SimbaError, match=r"could not build.*--no-plugin"):
        build._build(trt, exports[precision].model, profiles, precision, plugin=True)
    assert asked == [(precision == "fp16", 2)]


@pytest.fixture
def machine(trained, exports, tmp_path, monkeypatch):
    from tests.tensorrt_stand_in import Driver, TensorRt

    gpu = Driver()
    trt = TensorRt(gpu)
    for module in (cuda, runtime):
        monkeypatch.setattr(module, "require", lambda name, extra: gpu if "cuda" in name else trt)
    monkeypatch.setattr(build, "_build", lambda _, model, *__: model.SerializeToString())
    monkeypatch.setattr(build, "convert", lambda _, precision, __: exports[precision])
    path = tmp_path / "model.engine"
    export = "export", "trt", trained, "--out", path, "--batch-size", 16
    assert "Verified on Stand-in" in cli(*export).stderr
    gc.collect()
    gpu.calls.clear()
    return SimpleNamespace(gpu=gpu, trt=trt, path=path, export=export)


@pytest.mark.parametrize(("can_capture", "profiles"), [(True, 2), (False, 2), (True, 1)])
def test_scoring_keeps_order_pads_and_replays(trained, machine, can_capture, profiles):
    machine.gpu.can_capture, machine.trt.profiles = can_capture, profiles
    clips = [clip.keypoints for clip in simba.read(SYNTHETIC)[::4]]
    expected = simba.load(trained, precision="fp32", streams=["joint"]).predict(clips)
    model, small = simba.load(machine.path), 4 if profiles == 2 else 16
    for count, rows in ((90, [16] * 6), (1, [small]), (17, [16, small])):
        machine.trt.rows.clear()
        launches = machine.gpu.calls.count("cuGraphLaunch")
        np.testing.assert_allclose(model.predict(clips[:count]), expected[:count], atol=1e-4)
        assert machine.trt.rows == rows
        assert machine.gpu.calls.count("cuGraphLaunch") - launches == can_capture * len(rows)
    assert machine.gpu.calls.count("cuMemAlloc") == profiles * 3
    waits = [name for name in machine.gpu.calls if name in ("cuEventRecord", "cuEventSynchronize")]
    assert ("cuEventRecord",) * 2 in pairwise(waits)  # Batches overlap.
    del model
    gc.collect()
    assert not machine.gpu.memory


def test_an_older_driver_is_told_the_package_that_fits(machine):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    machine.gpu.version = 12040
    for message in (refusal(*machine.export), refusal("predict", machine.path, SYNTHETIC)):
        assert "CUDA 12.4" in message and "pip install '.[tensorrt-rtx-cu12]'" in message
    assert {"tensorrt-cu12", "tensorrt-rtx-cu12"} <= extras.keys()
    assert [name for name, own in extras.items() if "onnxruntime" in str(own)] == [
        "onnx",
        "onnx-gpu",
    ]
    machine.gpu.version = 11080
    assert "Update the driver" in refusal(*machine.export)


def test_a_kernel_that_does_not_compile_stops_the_export_before_the_build(machine, monkeypatch):
    monkeypatch.setattr(build, "_library", lambda: "tensorrt")
    monkeypatch.setattr(build, "_build", None)
    monkeypatch.setattr("simba.deploy.tensorrt.ptx.scan_kernel", lambda: 1 / 0)
    assert "(division by zero). Try --no-plugin" in refusal(*machine.export)


def test_the_check_compares_every_row(machine):
    def spoil_the_last(results):
        if len(results.get("logits", ())) == 16:
            results["logits"][-1] += 1

    machine.trt.spoil = spoil_the_last
    assert "differ from PyTorch's" in refusal(*machine.export)


# Which of u, delta, gate, B, C, A, D and the bias the scan gets in each place.
PLANTED = {
    "B and C swapped": "01243567",
    "u and the gate swapped": "21034567",
    "D and the bias swapped": "01234576",
    "B for C": "01233567",
    "u for delta": "00234567",
}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_planted_faults_in_the_scan_are_caught(machine, monkeypatch, precision):
    for order in PLANTED.values():

        def faulty(_, model, *__, order=order):
            model = copy.deepcopy(model)
            for node in model.graph.node:
                if node.op_type == NAME:
                    node.input[:] = [node.input[int(n)] for n in order]
            return model.SerializeToString()

        monkeypatch.setattr(build, "_build", faulty)
        assert "exported scan differs" in refusal(*machine.export, "--precision", precision)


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
