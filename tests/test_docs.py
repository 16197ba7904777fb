"""Runs the docs' `sh` and `python` blocks. Those marked `text` need other data or hardware."""

import csv
import re
import shlex
import sys
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import yaml

import simba
from simba import api
from simba.data.synthetic import animate
from simba.layouts import find_layout
from simba.running.config import load_config
from simba.settings import Config
from tests.support import ON_CPU, ROOT, TINY, cli, launcher, require, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SHORTER = [*TINY, "train.epochs=2", "streams=joint,bone"]


def blocks(page, *kinds):
    found = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [(kind, text) for kind, text in found if kind in kinds]


def follow(page, folder):
    for kind, text in blocks(page, "sh", "python"):
        if kind == "python":
            exec(text, {})
        for program, *arguments in map(shlex.split, text.splitlines() if kind == "sh" else ()):
            if program == "simba":
                cli(*arguments, *(SHORTER if arguments[0] == "train" else ()))
            else:
                run(sys.executable, ROOT / arguments[0], *arguments[1:], cwd=folder)


def test_from_a_folder_of_csvs_to_an_engine(tmp_path, monkeypatch, write_class_folders):
    monkeypatch.chdir(tmp_path)
    write_class_folders(tmp_path / "clips", ["wave", "bow"])
    recording = np.concatenate([animate("bow", np.random.default_rng(0))] * 3)
    np.savetxt("recording.csv", recording.reshape(len(recording), -1), delimiter=",")
    follow("your-data.md", tmp_path)
    rows = csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())
    assert [row["prediction"] for row in rows] == ["bow"] * 10
    follow("training.md", tmp_path)
    follow("evaluation.md", tmp_path)
    require(find_spec("tensorrt_rtx"), "TensorRT-RTX is not installed")
    follow("deployment.md", tmp_path)
    follow("live.md", tmp_path)
    assert ",bow," in (tmp_path / "actions.csv").read_text()
    assert (tmp_path / "model.engine.json").exists()


def test_a_loop_and_architectures_of_ones_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SIMBA_ARCHITECTURES", "")
    monkeypatch.setattr(simba, "train", lambda *given: api.train(*given, *SHORTER))
    names = {}
    for _, text in blocks("models.md", "python"):
        exec(text, names)
    assert names["features"].shape == (5, 2 * 18)
    (tmp_path / "mine.py").write_text(blocks("models.md", "py")[0][1])
    (tmp_path / "launch").symlink_to(ROOT / "launch")
    for program, *arguments in map(shlex.split, blocks("models.md", "sh")[0][1].splitlines()):
        if program == "simba":
            cli(*arguments)
        else:
            done = run(*launcher("ddp")[:-1], *arguments[5:], *SHORTER, cwd=tmp_path, **ON_CPU)
            assert "joint on rank 0; bone on rank 1" in done.stderr
    for kind in ("mine", "excited"):
        trained, exported = simba.load(f"runs/{kind}", precision="fp32"), simba.load(f"{kind}.onnx")
        found, expected = (model.predict(names["clips"]) for model in (exported, trained))
        assert trained.card.model.kind == kind and expected.std() > 0.01
        np.testing.assert_allclose(found, expected, atol=1e-4)
    require(find_spec("tensorrt_rtx"), "TensorRT-RTX is not installed")
    assert simba.export("runs/mine/joint", "mine.engine", batch_size=4).stat().st_size


def test_the_camera_examples_with_stand_ins_for_the_estimators(trained, monkeypatch, capsys):
    poses, model = animate("bow", np.random.default_rng(0))[:, 0].tolist(), simba.load(trained)
    camera, mediapipe, yolo = MagicMock(), MagicMock(), MagicMock()
    camera.VideoCapture().read.side_effect = [(True, 0)] * len(poses) + [(False, None)]
    camera.VideoCapture().get.return_value = 30
    mediapipe.tasks.vision.PoseLandmarker.create_from_options().detect_for_video.side_effect = [
        SimpleNamespace(pose_landmarks=[[SimpleNamespace(x=x, y=y, z=z) for x, y, z in pose]])
        for pose in poses
    ]
    yolo.YOLO().track.return_value = [
        SimpleNamespace(
            boxes=SimpleNamespace(id=np.ones(1)), keypoints=SimpleNamespace(xy=np.array([pose]))
        )
        for pose in poses
    ]
    for name, module in (("cv2", camera), ("mediapipe", mediapipe), ("ultralytics", yolo)):
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr(
        simba, "load", lambda _: SimpleNamespace(timeline=partial(model.timeline, 0.05))
    )
    for _, text in blocks("live.md", "py"):
        exec(text, {})
        assert "prediction='bow'" in capsys.readouterr().out


def test_the_yaml_examples(tmp_path):
    for page in ("layouts.md", "training.md"):
        (tmp_path / f"{page}.yaml").write_text(blocks(page, "yaml")[0][1])
    assert find_layout(tmp_path / "layouts.md.yaml").mirror == ((2, 3),)
    assert load_config([str(tmp_path / "training.md.yaml")]).train.epochs == 30


def test_every_setting_is_listed_with_its_default():
    text = (ROOT / "docs/settings.md").read_text()
    listed = dict(re.findall(r"^\| `([a-z_.]+)` \|([^|]*)\|", text, re.MULTILINE))
    assert set(listed) == set(Config.keys_in_full())
    for key in set(listed) - {"out", "streams"}:
        value = Config()
        for part in key.split("."):
            value = getattr(value, part)
        value = next(iter(value), None) if isinstance(value, tuple) else value
        assert yaml.safe_load(listed[key].strip(" `")) == value, key


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            assert not anchor or anchor in [h.lower().replace(" ", "-") for h in headings], anchor
