"""Groups, validation, folds, seeds, metrics and trackers."""

import json
import sys
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simba
from simba import SimbaError
from simba.data import adapting
from simba.data.clips import Clip, Signature
from simba.data.dataset import Dataset
from simba.data.pending import Job, PendingClips
from simba.data.sampling import Preprocessing, mirrored_joints, sample
from simba.data.splits import Selection, Split
from simba.data.synthetic import LAYOUT, animate
from simba.running.config import load_config
from simba.running.describing import adapted, clips_to_train
from simba.scoring import metrics
from tests.support import QUICK, TINY, assert_same_weights, cli, refusal, run, weights


def dataset_of(clips):
    """From (name, class, keypoints)."""
    classes = sorted({label for _, label, _ in clips})
    jobs = [Job(n, partial(Clip, n, classes.index(label), k.astype("f"))) for n, label, k in clips]
    signature = Signature(layout=LAYOUT, persons=1, coordinates=3)
    return Dataset.collect(PendingClips("made up", signature, classes, jobs, len(jobs)))


@given(seed=st.integers(0, 999), group=st.sampled_from(["2", r"p\d+", r"/(p\d+)/"]))
def test_a_group_stays_on_one_side_of_every_split(seed, group):
    random = np.random.default_rng(seed)
    names = [f"c{n % 3}/p{random.integers(9)}/{n}" for n in range(60)]
    dataset = dataset_of([(name, name[:2], random.random((3, 1, 20, 3))) for name in names])
    tested = []
    for fold in (None, 1, 2, 3):
        split = Split.choose(
            dataset, Selection(group=group, validation=0.2, folds=fold and 3, fold=fold)
        )
        parts = split.train, split.validation, split.test
        people = [{names[n].split("/")[1] for n in part} for part in parts]
        assert all(people) and sum(map(len, people)) == len(set.union(*people))
        assert sorted(np.concatenate(parts)) == list(range(60))
        tested += list(split.test) if fold else []
    assert sorted(tested) == list(range(60))
    with pytest.raises(SimbaError, match="does not fit the clip c0/"):
        Split.choose(dataset, Selection(group="subject"))


def test_windows_of_one_recording_stay_together(unpacked):
    dataset = simba.read(unpacked("cases") / "windows_of_one_recording/input")
    for fold in range(1, 5):
        split = Split.choose(dataset, Selection(folds=4, fold=fold) if fold > 1 else Selection())
        trained, tested = (
            {dataset[n].name[2:7] for n in part} for part in (split.train, split.test)
        )
        assert tested and not trained & tested
    assert "same people" in split.notes(dataset.catalogue, Selection())[0]


def test_clips_that_share_frames_count_as_one_in_the_interval(unpacked, tmp_path):
    data = f"data.path={unpacked('cases') / 'windows_of_one_recording/input'}"
    results = simba.train("custom", *QUICK, data, f"out={tmp_path}")
    assert results["clips"] == 16 and "count as 4" in results["notes"][-1]
    assert results["top1_interval"] == metrics.wilson_interval(results["top1"], 4)


def test_a_group_is_kept_in_prepared_data(tmp_path, write_class_folders):
    folder = write_class_folders(tmp_path / "clips", ["wave", "bow"], takes=5)
    assert (
        "Each of 5 groups"
        in cli("prepare", folder, "--group", r"\d$", "--out", tmp_path / "d").stdout
    )
    dataset = simba.read(tmp_path / "d")
    assert len({dataset[n].name[-1] for n in Split.choose(dataset, Selection()).test}) == 1


def test_validation_gives_curves_and_changes_no_weight(tmp_path):
    common = "train", *QUICK, "train.max_steps=30", "train.calibration=0"
    cli(*common, "data.validation=*/0?", "tensorboard=true", f"out={tmp_path / 'a'}")
    lines = (tmp_path / "a/joint/metrics.jsonl").read_text().splitlines()
    assert len(lines) == 3 and all("validation_top1" in line for line in lines)
    assert "validation top-1" in (tmp_path / "a/joint/train.log").read_text()
    assert "Validation loss" in (tmp_path / "a/report.html").read_text()
    assert b"validation_top1" in next((tmp_path / "a/joint/tensorboard").iterdir()).read_bytes()
    cli(*common, "data.test=*/0?,*/test/*", "score=false", f"out={tmp_path / 'b'}")
    assert_same_weights(weights(tmp_path / "a"), weights(tmp_path / "b"))


def test_folds_and_seeds_run_resume_and_compare(tmp_path):
    command = "train", *QUICK, "data.folds=2", "seed=0,1", f"out={tmp_path / 'many'}"
    printed = cli(*command).stdout
    results = json.loads((tmp_path / "many/results.json").read_text())
    each = [own["top1"] for own in results["runs"].values()]
    assert list(results["runs"]) == ["seed0_fold1", "seed0_fold2", "seed1_fold1", "seed1_fold2"]
    assert (results["top1"], results["spread"]["top1"]) == pytest.approx(
        (np.mean(each), np.std(each, ddof=1))
    )
    kept = (model := tmp_path / "many/seed0_fold1/joint/model.safetensors").stat().st_mtime_ns
    (tmp_path / "many/seed1_fold2/joint/model.safetensors").unlink()
    assert cli("train", tmp_path / "many/config.yaml").stdout == printed and "±" in printed
    assert model.stat().st_mtime_ns == kept
    again = cli(
        "evaluate", tmp_path / "many/seed1_fold2", "builtin:synthetic", "--json", "--precision=auto"
    )
    assert json.loads(again.stdout)["top1"] == each[-1]
    table = cli("compare", tmp_path / "many", tmp_path / "many/seed1_fold2").stdout
    assert "data.fold " in table and "train.lr" not in table and "different clips" in table
    assert "no finished run" in refusal("compare", tmp_path)
    assert "several seeds or folds" in refusal("train", *QUICK, f"out={tmp_path / 'many'}")


@given(seed=st.integers(0, 999), classes=st.integers(2, 6))
def test_metrics_are_those_of_scikit_learn_and_scipy(seed, classes):
    from scipy.stats import binomtest
    from sklearn.metrics import precision_recall_fscore_support

    random = np.random.default_rng(seed)
    labels = np.append(np.arange(classes), random.integers(classes, size=20))
    predicted = random.integers(-1, classes, len(labels))
    found = metrics.by_class(labels, predicted, list(map(str, range(classes))))
    expected = precision_recall_fscore_support(
        labels, predicted, labels=range(classes), zero_division=np.nan
    )
    rows = np.array([list(row.values()) for row in found["classes"].values()], float)
    np.testing.assert_allclose(rows.T, expected)
    assert found["balanced_accuracy"] == pytest.approx(expected[1].mean())
    interval = binomtest(seed % 51, 50).proportion_ci(method="wilson")
    assert metrics.wilson_interval(seed % 51 / 50, 50) == pytest.approx(interval, abs=1e-6)


def test_the_real_trackers_get_curves_and_results_offline(tmp_path):
    offline = {"WANDB_MODE": "offline", "MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri()}
    offline |= {f"WANDB_{kind}_DIR": str(tmp_path) for kind in ("CONFIG", "CACHE", "DATA")}
    settings = *QUICK, "train.max_steps=20", "track=wandb,mlflow", f"out={tmp_path}"
    script = (  # Curves are then sent during the run, as a long one's are.
        "from simba import cli; from simba.running import tracking; "
        "tracking.SECONDS_BETWEEN_UPDATES = 0.01; cli.main()"
    )
    run(sys.executable, "-c", script, "train", *settings, MLFLOW_ALLOW_FILE_STORE="true", **offline)
    (sent,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert all(key in sent.read_bytes() for key in (b"joint/loss", b"test/top1", b"train.lr"))
    (losses,) = tmp_path.glob("mlruns/*/*/metrics/joint/loss")
    assert [line.split()[2] for line in losses.read_text().splitlines()] == ["15", "20"]
    top1 = float((losses.parents[1] / "test/top1").read_text().split()[1])
    assert top1 == json.loads((tmp_path / "results.json").read_text())["top1"]


def performances(actions, takes=12):
    random = np.random.default_rng(0)
    return [(f"{a}/{n}", a, animate(a, random)) for a in actions for n in range(takes)]


def test_facing_makes_every_view_alike():
    clip, how = performances(["kick"], 1)[0][2], Preprocessing(scaling="body", facing=True)
    turned = clip[..., [2, 1, 0]] * np.float32([1, 1, -1])
    one, other = (sample(own, [(0, None)], how, LAYOUT) for own in (clip, turned))
    np.testing.assert_allclose(one, other, atol=1e-4)


def test_what_custom_leaves_to_the_data():
    clips, config = performances(["kick", "bow", "wave", "squat"]), load_config(["custom"])
    mirrored = [
        (n + "'", "other leg", k[:, :, mirrored_joints(LAYOUT)] * [-1, 1, 1])
        for n, _, k in performances(["kick"], 24)[12:]
    ]
    turned = [(n + "'", "away", k * [-1, 1, -1]) for n, _, k in clips[:12]]

    def settled(own):
        dataset = dataset_of(own)
        chosen = clips_to_train(config, dataset, Split.choose(dataset, Selection()))
        tied = adapting.classes_tied_to_a_side(dataset, chosen.train, config.preprocess)
        return (
            adapted(config, dataset, chosen),
            np.bincount(dataset.catalogue.labels[chosen.train]),
            tied,
        )

    (plain, _, none), (more, _, tied) = settled(clips), settled(clips + mirrored)
    assert (none, tied) == ([], ["kick", "other leg"]) and more.train.epochs > plain.train.epochs
    assert plain.preprocess.facing and not settled(clips + turned)[0].preprocess.facing
    assert settled(clips[9:])[1].tolist() == [10, 10, 10, 10]


def test_one_network_for_all_streams_trains_embeds_and_exports(tmp_path):
    results = simba.train("demo", *TINY, "streams=all", "train.epochs=10", f"out={tmp_path}")
    clips, model = simba.read("builtin:synthetic")[::20], simba.load(tmp_path, precision="fp32")
    assert results["top1"] > 0.8 and model.embed(clips).shape == (18, 18)
    exported = simba.load(simba.export(tmp_path, tmp_path / "all.onnx"))
    np.testing.assert_allclose(exported.predict(clips), model.predict(clips), atol=1e-4)
