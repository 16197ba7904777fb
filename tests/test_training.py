import json
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from threading import Semaphore

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import simba
from simba.storage.reading import read_card
from simba.training import checkpoint
from simba.training.batches import Batches
from simba.training.checkpoint import Checkpoint
from simba.training.engine import Engine
from tests.support import (
    QUICK,
    TINY,
    assert_same_weights,
    cli,
    environment,
    refusal,
    saved_step,
    weights,
)


def metrics(out, stream="joint"):
    return [json.loads(line) for line in (out / stream / "metrics.jsonl").read_text().splitlines()]


def test_a_run_learns_and_leaves_its_files(trained):
    results = json.loads((trained / "results.json").read_text())
    assert results["top1"] >= 0.9 and results["clips"] == 120
    assert list(results["streams"]) == ["joint", "bone", "joint_motion", "bone_motion"]
    lines = metrics(trained, "bone")
    assert [line["epoch"] for line in lines] == list(range(1, 9))
    assert lines[-1]["loss"] < lines[0]["loss"] and lines[0]["clips_per_second"] > 0
    assert len({path.stat().st_mode for path in trained.glob("bone/[!.]*")}) == 1
    log = (trained / "bone/train.log").read_text()
    assert f"Epoch 8, step {lines[-1]['step']}: loss {lines[-1]['loss']:.4f}" in log


def test_a_finished_run_is_left_alone_and_its_config_repeats_it(trained):
    before = (trained / "joint/model.safetensors").stat().st_mtime_ns
    assert "fused" in cli("train", trained / "config.yaml", "checkpoint_seconds=1").stdout
    assert (trained / "joint/model.safetensors").stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("train.lr=0.5", "train.lr: 0.01 -> 0.5"),
        ("model.mamba=false", "model.mamba"),
        ("seed=1", "seed"),
        ("data.test=*/00", "data:"),
    ],
)
def test_another_recipe_is_refused(trained, change, named):
    before = (trained / "config.yaml").read_text()
    assert named in refusal("train", trained / "config.yaml", change)
    assert (trained / "config.yaml").read_text() == before


def test_a_users_own_files_are_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("mine: 1")
    assert "would overwrite" in refusal("train", *QUICK, f"out={tmp_path}")


def test_two_jobs_cannot_share_a_stream(tmp_path):
    with FileLock(tmp_path / "joint/.lock"):
        assert "Another job" in refusal("train", *QUICK, f"out={tmp_path}")
        cli("train", *QUICK, "streams=bone", f"out={tmp_path}")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_keeps_fp32_parameters(tmp_path, precision):
    for name in (precision, "fp32"):
        cli(
            "train",
            *QUICK,
            "train.max_steps=20",
            f"train.precision={name}",
            f"out={tmp_path / name}",
            "tensorboard=true",
        )
    mixed, full = (metrics(tmp_path / name)[-1]["loss"] for name in (precision, "fp32"))
    assert mixed != full and mixed == pytest.approx(full, abs=0.3)
    assert {tensor.dtype for tensor in weights(tmp_path / precision).values()} == {torch.float32}
    events = EventAccumulator(str(tmp_path / precision / "joint/tensorboard")).Reload()
    assert events.Scalars("loss")[-1].value == pytest.approx(mixed)


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path, monkeypatch):
    honest = Batches.at

    def poisoned(self, step):
        clips, labels = honest(self, step)
        return clips * (torch.nan if step == 2 else 1), labels

    monkeypatch.setattr(Batches, "at", poisoned)
    message = refusal("train", *QUICK, "checkpoint_seconds=0", f"out={tmp_path}")
    assert "loss of joint stopped being finite at step 3" in message
    tensors, progress = Checkpoint.find(tmp_path / "joint")
    assert progress.step == 2 and all(tensor.isfinite().all() for tensor in tensors.values())
    assert tensors["optimizer.exp_avg.head.weight"].any()
    with pytest.raises(simba.SimbaError, match=r"joint stream .* is unfinished"):
        simba.load(tmp_path)


@pytest.mark.parametrize("recipe", [["train.precision=auto"], ["train.optimizer=sgd"]], ids=str)
def test_a_killed_run_resumes_to_identical_weights(tmp_path, recipe):
    arguments = ["train", *TINY, *recipe, "streams=joint,bone", "train.epochs=3"]
    cli(*arguments, f"out={tmp_path / 'calm'}")
    out = tmp_path / "killed"
    moments = [
        (signal.SIGKILL, lambda: saved_step(out / "joint") > 2 and any(out.glob("*/.checkpoint*"))),
        (signal.SIGTERM, lambda: saved_step(out / "joint") > 20),
        (signal.SIGKILL, lambda: saved_step(out / "bone") > 16),
    ]
    for number, due in moments:
        command = [sys.executable, "-m", "simba", *arguments, f"out={out}", "checkpoint_seconds=0"]
        with subprocess.Popen(command, env=environment(), stderr=subprocess.DEVNULL) as process:
            while not due():
                assert process.poll() is None
                time.sleep(0.001)
            process.send_signal(number)
        assert process.returncode == (-9 if number == signal.SIGKILL else 143)
    assert "Resuming bone" in cli(*arguments, f"out={out}").stderr
    for stream in ("joint", "bone"):
        assert_same_weights(weights(out, stream), weights(tmp_path / "calm", stream))
        losses = [[line["loss"] for line in metrics(o, stream)] for o in (out, tmp_path / "calm")]
        assert losses[0] == losses[1]
    assert not list(out.rglob("*.partial"))


def test_a_checkpoint_can_be_read_while_training_replaces_it(tmp_path):
    command = [sys.executable, "-m", "simba", "train", *QUICK, "train.max_steps=60", "score=false"]
    arguments, steps = [f"out={tmp_path}", "checkpoint_seconds=0", "train.batch_size=2"], set()
    with subprocess.Popen([*command, *arguments], env=environment()) as process:
        while process.poll() is None:
            time.sleep(0 if steps else 0.05)
            with suppress(FileNotFoundError):
                if found := Checkpoint.find(tmp_path / "joint"):
                    assert found.tensors["optimizer.step.head.weight"] == found.progress.step
                    steps.add(found.progress.step)
    assert process.returncode == 0 and len(steps) > 1


def test_training_goes_on_while_a_checkpoint_keeps_the_weights_of_its_step(tmp_path, monkeypatch):
    steps_begun, save, at, saved = Semaphore(0), checkpoint.save_tensors, Batches.at, []

    def slow_save(path, tensors, *others, **metadata):
        assert all(steps_begun.acquire(timeout=60) for _ in range(3)), "training waited"
        save(path, tensors, *others, **metadata)
        saved.append(load_file(path))

    monkeypatch.setattr(checkpoint, "save_tensors", slow_save)
    monkeypatch.setattr(Batches, "at", lambda *given: steps_begun.release() or at(*given))
    cli("train", *QUICK, "score=false", "checkpoint_seconds=3600", f"out={tmp_path}")
    (first,) = saved
    assert not first["optimizer.step.head.weight"] and not first["layers.0.lift.mask"].any()
    assert weights(tmp_path)["layers.0.lift.mask"].any()


def test_a_checkpoint_that_cannot_be_written_stops_the_run(tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError("No space left")

    monkeypatch.setattr(checkpoint, "save_tensors", full_disk)
    assert "No space left" in refusal("train", *QUICK, f"out={tmp_path}")


def test_ruined_weights_never_replace_a_good_checkpoint(tmp_path, monkeypatch):
    step = Engine.step

    def ruining(self, *arguments):
        result = step(self, *arguments)
        self.weights[0].data.fill_(torch.inf)
        return result

    monkeypatch.setattr(Engine, "step", ruining)
    message = refusal("train", *QUICK, "checkpoint_seconds=0", f"out={tmp_path}")
    assert "weights of joint stopped being finite at step 1" in message and "of step 0" in message
    assert saved_step(tmp_path / "joint") == 0


def test_fine_tuning_keeps_the_body_and_known_classes(trained, tmp_path, write_class_folders):
    clips = write_class_folders(tmp_path / "clips", ["bow", "wave"])
    shutil.move(clips / "wave", clips / "greet")
    arguments = ["train", "custom", f"data.path={clips}", f"init={trained}", "streams=bone"]
    result = cli(*arguments, "train.max_steps=1", "train.lr=1e-9", f"out={tmp_path / 'tuned'}")
    assert "1 class(es) that it knew. Reset: the head of 1 new" in result.stderr
    path = tmp_path / "tuned/bone/model.safetensors"
    old, new, card = weights(trained, "bone"), load_file(path), read_card(path)
    assert card.classes == ("bow", "greet") and card.preprocess.frames == 8
    assert_same_weights(new["layers.1.lift.mask"], old["layers.1.lift.mask"], 1e-6)
    assert_same_weights(new["head.weight"][0], old["head.weight"][4], 1e-6)
    assert "channels: 18 -> 20" in refusal(*arguments, "model.channels=20", f"out={tmp_path / 'x'}")
