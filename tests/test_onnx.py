import json
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from safetensors.torch import load_file

import simba
from benchmarks.shapes import NTU, TINY
from simba.deploy.onnx import writing
from simba.deploy.onnx.export import convert, export_onnx
from simba.models.architecture import Architecture
from simba.storage.reading import read_card
from simba.storage.weights import save_tensors
from tests.support import cli, imported_by, refusal, run

SYNTHETIC = "builtin:synthetic"


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert "Verified" in run(sys.executable, "export/to_onnx.py", trained, "--out", path).stderr
    return path


@pytest.fixture(scope="module")
def clips():
    return [clip.keypoints for clip in simba.read(SYNTHETIC)]


@pytest.mark.parametrize("batch", [1, 7, 64])
def test_stock_onnx_runtime_gives_pytorchs_probabilities(trained, exported, clips, batch):
    model, session = simba.load(trained, precision="fp32"), onnxruntime.InferenceSession(exported)
    (found,) = session.run(["probabilities"], {"clips": model.sample(clips[::5][:batch])})
    np.testing.assert_allclose(found, model.predict(clips[::5][:batch]), atol=1e-4)


def test_input_that_was_not_scaled_gets_no_answer(trained, exported, clips):
    session, sampled = (
        onnxruntime.InferenceSession(exported),
        simba.load(trained).sample(clips[::40]),
    )
    metres = np.array([clip[: sampled.shape[1]] for clip in clips[::40]])
    for batch in (metres, 200 * metres + 300):
        np.testing.assert_allclose(session.run(["probabilities"], {"clips": batch})[0], 1 / 6, 1e-5)


def test_the_file_is_valid_and_has_one_node_for_each_scan(exported):
    onnx.checker.check_model(exported, full_check=True)
    nodes = [(node.domain, node.op_type) for node in onnx.load(exported).graph.node if node.domain]
    assert nodes == [("simba", "SelectiveScan")] * 4 * 2


def test_norms_and_masks_are_folded(exported):
    """Of a layer's 15 norms, the 6 of its inner shortcuts go into their products."""
    kinds = Counter(node.op_type for node in onnx.load(exported).graph.node)
    assert not kinds["Tanh"] and kinds["Sqrt"] == 4 * 2 + 3  # Three measure the poses.
    assert kinds["BatchNormalization"] == 4 * (1 + 2 * 9)


def test_every_interface_scores_it(trained, exported, clips):
    for streams in (None, ["bone", "joint_motion"]):
        found, expected = (
            simba.load(p, precision="fp32", streams=streams) for p in (exported, trained)
        )
        assert (found.classes, found.streams) == (expected.classes, expected.streams)
        np.testing.assert_allclose(found.predict(clips), expected.predict(clips), atol=1e-4)
    results = [
        json.loads(cli("evaluate", path, SYNTHETIC, "--json", "--precision", "fp32").stdout)
        for path in (exported, trained)
    ]
    assert results[0] == results[1]
    assert run(sys.executable, "export/score.py", exported, SYNTHETIC).stdout.count("\n") == 361


def test_scoring_imports_no_torch(exported):
    modules = imported_by("predict", exported, SYNTHETIC)
    assert "onnxruntime" in modules and not {"torch", "numba"} & modules


def test_fp16_keeps_its_predictions_and_an_fp32_scan(trained, clips, tmp_path):
    path = export_onnx(trained, tmp_path / "half.onnx", "fp16")
    found, expected = (
        simba.load(path).predict(clips),
        simba.load(trained, precision="fp32").predict(clips),
    )
    assert (found.argmax(1) == expected.argmax(1)).mean() >= 0.995
    onnx.checker.check_model(path, full_check=True)
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.value_info}
    roots = {types[node.output[0]] for node in model.graph.node if node.op_type == "Sqrt"}
    scans = {node.output[0] for node in model.graph.node if node.domain}
    scans |= {
        n.output[0] for n in model.graph.node if n.op_type == "Reshape" and n.input[0] in scans
    }
    products = [node for node in model.graph.node if node.op_type == "MatMul"]
    del products[-2:]  # They compare the input with the usual poses.
    after_a_scan, others = (
        {types[node.output[0]] for node in products if (node.input[0] in scans) == wanted}
        for wanted in (True, False)
    )
    assert roots == after_a_scan == {onnx.TensorProto.FLOAT}
    assert others == {onnx.TensorProto.FLOAT16}
    assert "is in fp16" in refusal("predict", path, SYNTHETIC, "--precision", "fp32")


@pytest.mark.filterwarnings("ignore::RuntimeWarning:onnx.reference.ops.op_sigmoid")
def test_mamba_may_outgrow_fp16_in_an_export(trained, tmp_path):
    """ONNX Runtime would widen these operators on a CPU, so ONNX's reference runs them."""
    source, path = trained / "joint/model.safetensors", tmp_path / "large.safetensors"
    large = {k: v * 200 if "in_proj" in k else v for k, v in load_file(source).items()}
    save_tensors(path, large, read_card(source))
    exported = convert(path, "fp16", None)
    (found,) = ReferenceEvaluator(exported.model).run(["logits"], {"clips": exported.clips})
    np.testing.assert_allclose(found, exported.logits, atol=0.05)


@pytest.mark.parametrize(
    "shape",
    [
        replace(NTU, frames=13, sizes=Architecture(channels=22, bottleneck=3, layers=3, gate=True)),
        replace(TINY, sizes=Architecture(channels=20, bottleneck=5, layers=4, mamba=False)),
        replace(TINY, frames=2, sizes=Architecture(channels=7, bottleneck=2, layers=2)),
        replace(TINY, sizes=Architecture(kind="shift_gcn", channels=6, layers=4)),
    ],
    ids=["two persons and the gate", "U-ShiftGCN", "two frames", "Shift-GCN"],
)
def test_other_models_export(shape, tmp_path):
    network, clips = shape.ours("joint"), shape.clips(8)
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        for _ in range(40):
            network(clips)
        expected = network.eval()(clips)
    save_tensors(tmp_path / "ckpt.safetensors", network.state_dict(), shape.card())
    assert cli("export", "onnx", tmp_path / "ckpt.safetensors").stdout.strip().endswith("ckpt.onnx")
    found = simba.load(tmp_path / "ckpt.onnx").runtime.submit(clips.numpy())()
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-4)


def test_a_wrong_export_never_gets_its_name(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(writing.FORMS, "CausalConv", lambda g, x, taps, bias: g("Add", x, bias))
    assert "differ from PyTorch's" in refusal(
        "export", "onnx", trained, "--out", tmp_path / "m.onnx"
    )
    assert not list(tmp_path.iterdir())


def test_damaged_and_foreign_files(trained, exported, tmp_path):
    path, model = tmp_path / "bad.onnx", onnx.load(exported)
    path.write_bytes(exported.read_bytes()[:5000])
    assert "damaged" in refusal("predict", path, SYNTHETIC)
    model.ClearField("metadata_props")
    onnx.save(model, path)
    assert "not exported by Simba" in refusal("predict", path, SYNTHETIC)
    weights = trained / "joint/model.safetensors"
    assert "must end in .onnx" in refusal("export", "onnx", weights, "--out", weights)
