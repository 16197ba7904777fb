"""Whole runs of the demo, and scoring with what they trained."""

import json
import os
import timeit
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

import simba
from benchmarks.gpu_checks.setting import Setting, assert_same_joint_stream
from simba.scoring.tensorrt_runtime import read_engine_card

SHORT = ("train.max_steps=4", "train.optimizer=sgd", "train.accumulate=2", "score=false")


def _learnt(out: Path) -> float:
    top1 = json.loads((out / "results.json").read_text())["top1"]
    assert top1 > 0.7, (out.name, top1)
    return top1


def training(setting: Setting) -> dict:
    """On a GPU, streams that train at once must give what one gives alone."""
    alone = setting.trained()
    together = setting.train("together", "streams=joint,bone,joint_motion,bone_motion")
    assert_same_joint_stream(together, alone)
    return {"alone": _learnt(alone), "together": _learnt(together)}


def other_recipes(setting: Setting) -> dict:
    recipes = {
        "fp16": "train.precision=fp16",
        "sharp": "train.sharpness_radius=0.5",
        "shift_gcn": "model.kind=shift_gcn",
    }
    return {name: _learnt(setting.train(name, change)) for name, change in recipes.items()}


def resuming(setting: Setting) -> str:
    (stop := setting.folder / "stop").touch()
    with patch.dict(os.environ, SIMBA_STOP_FILE=str(stop)):
        assert not (setting.train("resumed") / "results.json").exists()
    assert_same_joint_stream(setting.train("resumed"), setting.trained())
    return "bit-identical"


def _rank_count(setting: Setting) -> int:
    """A launcher's lone rank reduces through NCCL too."""
    return min(2, torch.cuda.device_count()) if setting.real else 1


def ranks(setting: Setting) -> dict:
    count, exact = _rank_count(setting), (*SHORT, "train.precision=fp64")
    launched = setting.launch("ddp", count, "ranks", *exact)
    assert_same_joint_stream(launched, setting.train("no launcher", *exact), 1e-8)
    return {"ranks": count}


def deepspeed(setting: Setting) -> dict:
    """For one step, because later ones would magnify the last bit of a weight."""
    count, one_step = _rank_count(setting), (*SHORT, "train.precision=fp32", "train.max_steps=1")
    expected, stages = setting.train("one step", *one_step), (0, 1, 2) if setting.real else (2,)
    for stage in stages:
        found = setting.launch(f"zero{stage}", count, f"zero{stage}", *one_step)
        assert_same_joint_stream(found, expected, 1e-5)
    return {"ranks": count, "top1": _learnt(setting.launch("zero2", count, "whole run"))}


def _against_the_cpu(setting: Setting, trained: Path, model, precision: str) -> float:
    clips = [clip.keypoints for clip in simba.read("builtin:synthetic")]
    for _ in range(5 if setting.real else 1):  # The later rounds replay a CUDA graph.
        found = model.predict(clips)
    expected = simba.load(trained, precision="fp32", device="cpu").predict(clips)
    difference = float(np.abs(found - expected).max())
    if precision == "fp32":
        assert difference < 1e-4, difference
    assert (found.argmax(1) == expected.argmax(1)).mean() >= 0.99
    return difference


def scoring(setting: Setting) -> dict:
    load = partial(simba.load, trained := setting.trained(), device=setting.device)
    precisions = "fp32", "bf16", "fp16"
    return {p: _against_the_cpu(setting, trained, load(precision=p), p) for p in precisions}


def onnx_runtime(setting: Setting) -> dict:
    """On the GPU provider, for sampled clips and for raw ones."""
    trained, found = setting.trained(), {}
    for raw in (False, True):
        path = simba.export(trained, setting.folder / f"raw_{raw}.onnx", raw=raw)
        model = simba.load(path, device=setting.device)
        found[path.stem] = _against_the_cpu(setting, trained, model, "fp32")
    return found


def _engine_figures(setting: Setting, engine: Path, precision: str, plugin: bool) -> dict:
    model = simba.load(engine)
    contexts, figures = model.runtime.contexts, {}
    assert len(contexts) == 2 and (not plugin or all(own.graph for own in contexts.values()))
    for size in (1, model.runtime.batch_size):
        batch = model.card.poses.clips(size, model.card.input_shape)
        seconds = timeit.timeit(lambda batch=batch: model.runtime.submit(batch)(), number=100)
        figures[f"ms for {size}"] = 10 * seconds
    return figures | {"difference": _against_the_cpu(setting, setting.trained(), model, precision)}


def tensorrt(setting: Setting) -> dict:
    """Each export checks the driver, the scan alone, and every row at both of its shapes."""
    found = {}
    for precision, plugin in (("fp32", True), ("fp16", True), ("fp32", False)):
        engine = setting.folder / f"{precision}_{plugin}.engine"
        simba.export(setting.trained(), engine, precision=precision, plugin=plugin)
        built = read_engine_card(engine).plugin
        found[engine.stem] = (
            _engine_figures(setting, engine, precision, built) if setting.real else "built"
        )
    return found
