"""A confidence is calibrated, and a clip unlike anything in training gets none."""

import csv
import json

import numpy as np
import pytest
import torch

import simba
from simba.data.familiarity import Familiar
from simba.data.splits import Split
from simba.running.config import load_config
from simba.running.describing import clips_to_train, describe
from simba.scoring.metrics import calibration_error
from simba.storage.calibration import HeldOut, best_sharpness, fuse, softmax
from simba.training.batches import Batches
from simba.training.ranks import Ranks
from tests.support import QUICK, cli, refusal

SYNTHETIC = "builtin:synthetic"
RANDOM = np.random.default_rng(0)
# Each fault, and what the refusal says of it.
FAULTS = {
    "flipped": (lambda clip: clip * [1, -1, 1], "other axes: negate y"),
    "swapped": (lambda clip: clip[..., [0, 2, 1]], "other axes: swap y and z"),
    "shuffled": (lambda clip: clip[:, :, np.arange(20) * 7 % 20], "bones of kinect_v1"),
    "noise": (lambda clip: RANDOM.random(clip.shape) - 0.5, None),
}


@pytest.fixture(scope="module")
def clips():
    return [clip.keypoints for clip in simba.read(SYNTHETIC) if "test" in clip.splits][::3]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_clip_gets_no_answer_and_a_faulty_input_its_cause(trained, clips, tmp_path, fault):
    (spoil, cause), model = FAULTS[fault], simba.load(trained)
    found = model.predict([*clips, *map(spoil, clips)]).max(1)
    assert (found[: len(clips)] > 0.2).all() and found[len(clips) :] == pytest.approx(1 / 6)
    timeline = model.timeline(0.1)
    assert timeline.extend(spoil(clips[0])) + timeline.finish() == []
    for number, clip in enumerate(clips):
        np.save(tmp_path / f"{number}.npy", spoil(clip))
    if cause:
        assert cause in refusal("predict", trained, tmp_path)
    else:
        done = cli("predict", trained, tmp_path)
        assert {row["prediction"] for row in csv.DictReader(done.stdout.splitlines())} == {""}
        assert "No answer for 40 clips" in done.stderr


def test_another_order_of_joints_and_another_aspect_ratio_are_named(trained, clips):
    model = simba.load(trained)
    model.check(clips)
    for spoil, cause in (
        (FAULTS["shuffled"][0], "another order"),
        (lambda c: c * [16 / 9, 1, 1], "x by 9/16"),
    ):
        with pytest.raises(simba.SimbaError, match=cause):
            model.check([spoil(clip).astype(np.float32) for clip in clips])


def test_the_case_of_other_axes(trained, unpacked):
    folder = unpacked("cases") / "other_axes/input"
    assert "No answer" not in cli("predict", trained, folder / "good.csv").stderr
    assert "negate y" in refusal("predict", trained, folder / "y_down.csv")
    assert "swap y and z" in refusal("predict", trained, folder / "z_up.csv")


def test_one_body_of_odd_size_is_named_and_the_others_are_scored(unpacked, tmp_path):
    data = f"data.path={unpacked('cases') / 'one_body_of_odd_size/input'}"
    done = cli(
        "train",
        "custom",
        *QUICK,
        data,
        "preprocess.scaling=none",
        "train.batch_size=4",
        f"out={tmp_path}",
    )
    results = json.loads((tmp_path / "results.json").read_text())
    (odd,) = results["unanswered"]
    assert results["clips"] == 2 and odd.startswith("test/") and odd in done.stdout


@pytest.mark.parametrize("scale", [0.5, 2])
def test_calibration_undoes_a_wrong_scale(scale):
    logits = 2.5 * RANDOM.normal(size=(3000, 5))
    labels = (logits + RANDOM.gumbel(size=logits.shape)).argmax(1)
    power = best_sharpness([HeldOut(labels=labels.tolist(), logits=(scale * logits).tolist())])
    fused = fuse(softmax(scale * logits)[:, None], power)
    assert power == pytest.approx(1 / scale, rel=0.1)
    assert calibration_error(fused.max(1), fused.argmax(1) == labels) < 0.03


def test_with_few_clips_the_power_stays_near_the_expected_one():
    few = HeldOut(labels=[0], logits=[[9, 0]], expected_power=1.3)
    assert best_sharpness([few]) == pytest.approx(1.3, rel=0.03)


def test_the_clips_that_calibrate_have_not_been_trained_on_by_then(trained, monkeypatch):
    config, dataset = load_config(["demo", "train.epochs=4"]), simba.read(SYNTHETIC)
    split = Split.choose(dataset, config.data)
    chosen, used = clips_to_train(config, dataset, split), []
    batches = Batches(
        dataset, chosen, describe(config, dataset, split, None), Ranks(torch.device("cpu"))
    )
    spans_of = dataset.spans_of
    monkeypatch.setattr(dataset, "spans_of", lambda own: used.append(set(own)) or spans_of(own))
    for step in range(batches.schedule.steps):
        batches.at(step)
    early = set.union(*used[: batches.schedule.calibration_step])
    assert len(chosen.late) == 24 and early == set(split.train) - set(chosen.late)
    assert set.union(*used) == set(split.train) and simba.load(trained).card.sharpness != 1


def test_a_model_knows_clips_like_its_own_however_varied_they_are():
    trained_on, others = RANDOM.normal(size=(2, 200, 8, 1, 20, 3)).astype(np.float32)
    assert Familiar.of(trained_on, trained_on).admits(others).mean() > 0.98


def test_a_picture_on_its_side_is_unfamiliar_unless_training_had_one():
    upright = (RANDOM.normal(size=(300, 8, 1, 15, 2)) * 0.1).astype(np.float32)
    upright[..., 1] += np.linspace(-0.4, 0.4, 15)
    upright[:6] *= 3  # So varied that distance alone would admit a turned body.
    turned, familiar = upright[6:, ..., ::-1], Familiar.of(upright[:200], upright[:200])
    assert familiar.model_copy(update={"swapped_share": 0}).admits(turned).mean() > 0.9
    assert familiar.admits(turned).mean() < 0.05 and familiar.admits(upright[200:]).mean() > 0.97
    with_one = np.concatenate([upright[:200], turned[:1]])
    assert Familiar.of(with_one, with_one).admits(turned[:1]).all()
