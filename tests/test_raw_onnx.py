"""The graph that takes a clip as it was recorded, in stock ONNX Runtime and from JavaScript."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest

import simba
from benchmarks.public_data import PUBLIC_SETS
from tests.support import ROOT, TINY, cli, reference, refusal, require, run

LENGTHS = (1, 2, 3, 17, 64, 222, 1000)
ONNXRUNTIME_WEB = "onnxruntime-web@1.31.1"
# Between them: 2D and 3D, one person and two, and every kind of preprocessing.
MODELS = {
    "utkinect": ["streams=all"],
    "jhmdb": ["streams=bone", "preprocess.sampling=pick", "preprocess.scaling=axes"],
    "sbu": ["streams=joint", "preprocess.scaling=none", "preprocess.absent_person=copy"],
}


@pytest.fixture(scope="module", params=MODELS)
def case(request, tmp_path_factory):
    reference(f"data/{request.param}.zip")
    folder, random = tmp_path_factory.mktemp("raw"), np.random.default_rng(0)
    data = PUBLIC_SETS[request.param](folder)
    reading = [f"data.{key}={value}" for key, value in data.reading.items()]
    settings = *TINY, "model.layers=1", "train.epochs=1", *MODELS[request.param], "score=false"
    cli("train", "custom", f"data.path={data.path}", *reading, *settings, f"out={folder / 'run'}")
    cli("export", "onnx", folder / "run", "--raw", "--out", folder / "raw.onnx")
    dataset, clips = simba.read(data.path, **data.reading), []
    for number, length in enumerate(LENGTHS):
        clip = dataset[11 * number].keypoints
        clip = clip[np.linspace(0, len(clip) - 1, length).astype(int)]
        clip[random.random(clip.shape[:3]) < 0.1] = [np.nan, 0, -1][number % 3]
        clip[length // 2 + 1 :: 9], clip[: length // 3, 1:] = np.nan, np.nan
        clips += [clip, clip[:, :1]][: clip.shape[1]]
    model = simba.load(folder / "run", precision="fp32")
    expected = model.predict(clips)
    assert (np.ptp(expected, axis=1) > 0.01).mean() > 0.7
    return SimpleNamespace(folder=folder, clips=clips, expected=expected, classes=model.classes)


def test_stock_onnx_runtime_and_our_own_scorer(case):
    session = onnxruntime.InferenceSession(case.folder / "raw.onnx")

    def scored(clip):
        return session.run(["probabilities"], {"keypoints": clip})[0]

    np.testing.assert_allclose(list(map(scored, case.clips)), case.expected, atol=1e-4)
    ours = simba.load(case.folder / "raw.onnx").predict(case.clips)
    np.testing.assert_allclose(ours, case.expected, atol=1e-4)
    upside_down = case.clips[-1] * np.float32([1, -1, 1][: case.clips[-1].shape[-1]])
    for clip in (np.nan * upside_down, np.where(upside_down == 1, np.nan, upside_down)):
        assert np.ptp(scored(clip)) == 0
    assert (
        json.loads(session.get_modelmeta().custom_metadata_map["simba"])["classes"] == case.classes
    )


@pytest.fixture(scope="module")
def node_project(tmp_path_factory):
    require(shutil.which("node") and shutil.which("npm"), "Node is not installed")
    folder = tmp_path_factory.mktemp("node")
    options = "--no-audit", "--no-fund", "--ignore-scripts", "--no-update-notifier"
    done = run("npm", "install", "--prefix", folder, *options, ONNXRUNTIME_WEB, check=False)
    require(not done.returncode, f"this needs the npm registry: {done.stderr}")
    page = (ROOT / "docs/deployment.md").read_text()
    (folder / "score.mjs").write_text(re.search(r"```js\n(.*?)```", page, re.DOTALL)[1])
    return folder


def test_the_javascript_of_the_docs(case, node_project):
    files = [case.folder / f"{number}.json" for number in range(len(case.clips))]
    for file, clip in zip(files, case.clips, strict=True):
        file.write_text(json.dumps(clip.tolist()).replace("NaN", "null"))
    printed = run("node", "score.mjs", case.folder / "raw.onnx", *files, cwd=node_project).stdout
    np.testing.assert_allclose(
        list(map(json.loads, printed.splitlines())), case.expected, atol=1e-4
    )


def test_cuda_means_the_gpu_provider_and_nothing_less(monkeypatch):
    """The provider is a stand-in: it cannot run here."""
    path, asked, real = ROOT / "tests/stored/4/model.onnx", [], onnxruntime.InferenceSession
    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        assert "onnx-gpu" in refusal("predict", path, path.with_name("data"), "--device", "cuda")

    def session(model, options, providers):
        asked.append(providers[0])
        own = real(model, options, ["CPUExecutionProvider"])
        own.get_providers = lambda: ["CUDAExecutionProvider"]
        return own

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", session)
    for device in ("cuda:1", "cpu"):
        simba.load(path, device=device)
    assert asked == [
        ("CUDAExecutionProvider", {"device_id": 1, "use_tf32": 0}),
        "CPUExecutionProvider",
    ]
