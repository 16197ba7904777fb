"""Times each feature of `custom` with its start-up, on an input and on one ten times as large."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import simba
from benchmarks import own_architecture
from benchmarks.commands import timed
from simba.data.synthetic import ACTIONS, LAYOUT, animate

CLIPS, FRAMES, STEPS = 120, 900, 200
COLUMNS = [f"{joint}_{axis}" for joint in LAYOUT.joints for axis in "xyz"]


def _write_inputs(folder: Path, scale: int) -> np.ndarray:
    """A table of labelled videos, and one recording, which it also gives."""
    random, actions = np.random.default_rng(scale), np.resize(list(ACTIONS), scale * CLIPS)
    clips = [animate(action, random) for action in actions]
    tables = (
        pd.DataFrame(clip.reshape(len(clip), -1), columns=COLUMNS).assign(video=n, label=actions[n])
        for n, clip in enumerate(clips)
    )
    pd.concat(tables).to_csv(folder / "table.csv", index=False)
    np.save(folder / "recording.npy", recording := np.concatenate(clips)[: scale * FRAMES])
    return recording


def _commands(folder: Path, first: Path) -> dict[str, tuple]:
    """Both sizes are scored by the models in `first`."""
    data, run = folder / "data.simba", first / "run"
    train = "train", "custom", f"data.path={data}", "train.epochs=4", f"train.max_steps={STEPS}"
    own = f"--architectures={own_architecture.__file__}", "model.kind=dropping"
    exports = {
        "export onnx": ("export", "onnx", run, "--out", first / "m.onnx"),
        "export onnx --raw": ("export", "onnx", run, "--raw", "--out", first / "raw.onnx"),
    }
    recording = folder / "recording.npy", "--timeline"
    return {
        "prepare a table": ("prepare", folder / "table.csv", "--out", data),
        f"train {STEPS} steps": (*train, f"out={folder / 'run'}"),
        "with validation": (*train, "data.validation=0.15", f"out={folder / 'validated'}"),
        "in two folds": (*train, "data.folds=2", f"out={folder / 'folds'}"),
        "a registered architecture": (*train, *own, f"out={folder / 'own'}"),
        **(exports if folder == first else {}),
        "predict, PyTorch": ("predict", run, data),
        "predict, ONNX": ("predict", first / "m.onnx", data),
        "predict, raw ONNX": ("predict", first / "raw.onnx", data),
        "timeline, PyTorch": ("predict", run, *recording),
        "timeline, ONNX": ("predict", first / "m.onnx", *recording),
    }


def _live(model: Path, recording: np.ndarray) -> str:
    timeline, started = simba.load(model).timeline(), time.perf_counter()
    for frame in recording:
        timeline.feed(frame)
        _ = timeline.current
    return f"{1000 * (time.perf_counter() - started) / len(recording):.1f} ms a frame"


def measure() -> list[dict]:
    rows: dict[str, dict] = {}
    with TemporaryDirectory() as name:
        for scale in (1, 10):
            (folder := Path(name, str(scale))).mkdir()
            recording, first = _write_inputs(folder, scale), Path(name, "1")
            size = f"{scale * CLIPS} clips, {scale * FRAMES} frames"
            for feature, arguments in _commands(folder, first).items():
                rows.setdefault(feature, {})[size] = "{:.1f} s, {:.0f} MB".format(
                    *timed(*arguments)
                )
            for kind, model in (("PyTorch", "run"), ("ONNX", "m.onnx")):
                rows.setdefault(f"live, {kind}", {})[size] = _live(first / model, recording)
    return [{"feature": feature, **sizes} for feature, sizes in rows.items()]
