import csv
import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import simba
from simba import SimbaError
from simba.storage.reading import read_card
from simba.storage.weights import save_tensors
from tests.support import QUICK, cli, imported_by, refusal

SYNTHETIC = "builtin:synthetic"


@pytest.fixture(scope="module")
def clips():
    return [clip.keypoints for clip in simba.read(SYNTHETIC)[::15]]


def test_evaluate_repeats_the_runs_results(trained):
    results = json.loads(cli("evaluate", trained, SYNTHETIC, "--json").stdout)
    assert results == json.loads((trained / "results.json").read_text())
    pair = json.loads(
        cli("evaluate", trained, SYNTHETIC, "--json", "--streams", "joint,bone").stdout
    )
    assert pair["streams"] == {name: results["streams"][name] for name in ("joint", "bone")}


def test_a_run_is_the_mean_of_its_self_describing_streams(trained, clips, tmp_path):
    model, singles = simba.load(trained, precision="fp32"), []
    for stream in model.streams:
        alone = shutil.copy(trained / stream / "model.safetensors", tmp_path / "alone.safetensors")
        singles.append(simba.load(alone, precision="fp32").stream_scores(clips)[:, 0])
    fused = model.predict(clips)
    assert fused.shape == (len(clips), 6) and fused.max() < 0.999 and model.classes[0] == "wave"
    sharpened = np.mean(singles, 0) ** model.card.sharpness
    np.testing.assert_allclose(fused, sharpened / sharpened.sum(1, keepdims=True), atol=1e-6)
    np.testing.assert_allclose(model.predict([c[:, 0].tolist() for c in clips]), fused, atol=1e-6)
    assert model.predict([]).shape == (0, 6) and model.predict([clips[0][:1]]).shape == (1, 6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda clip: clip[:, :, :17], "17 joints.*does not fit kinect_v1"),
        (lambda clip: clip[..., :2], "xy.*does not fit kinect_v1 .* 3D"),
        (lambda clip: np.tile(clip, (1, 2, 1, 1)), "2 persons.*1 person"),
        (lambda clip: clip - clip[:, :, :1], "centred on each frame, which does not fit"),
        (lambda clip: clip * np.nan, "no person"),
        (lambda clip: clip + np.inf, "limit"),
        (lambda clip: clip[:0], "shape"),
        (lambda clip: clip[0, 0], "put it in a list"),
    ],
)
def test_clips_that_do_not_fit_are_refused(trained, clips, change, message):
    with pytest.raises(SimbaError, match=f"Clip 1 .*{message}"):
        simba.load(trained).predict([clips[0], change(clips[1])])


def test_another_unit_is_refused_where_the_model_does_not_rescale(tmp_path, clips):
    cli("train", *QUICK, "preprocess.scaling=none", f"out={tmp_path}")
    with pytest.raises(SimbaError, match="unit"):
        simba.load(tmp_path).predict([clips[0] * 1000, clips[1] * 1000, clips[2]])


def test_predict_writes_scores_and_keeps_names_as_text(trained, clips, tmp_path):
    paths = [tmp_path / "=1+1.npy", tmp_path / 'a,"b".npy']
    for path, clip in zip(paths, clips, strict=False):
        np.save(path, clip)
    cli("predict", trained, *paths, "--precision", "fp32", "--out", tmp_path / "scores.csv")
    header, *rows = csv.reader(io.StringIO((tmp_path / "scores.csv").read_text()))
    model = simba.load(trained, precision="fp32")
    expected = model.predict(clips[:2])
    assert header == ["clip", "prediction", "confidence", *model.classes]
    assert [row[:2] for row in rows] == [["'=1+1", "wave"], ['a,"b"', "wave"]]
    np.testing.assert_allclose(np.array(rows)[:, 3:].astype(float), expected, atol=1e-4)
    assert "Simba did not write it" in refusal("predict", trained, paths[0], "--out", paths[1])


def test_evaluation_matches_classes_by_name(trained, tmp_path, write_class_folders):
    folder = write_class_folders(tmp_path, ["squat", "bow"], takes=3)
    results = json.loads(cli("evaluate", trained, folder, "--json").stdout)
    assert (results["clips"], results["top1"]) == (6, 1)
    shutil.move(folder / "bow", folder / "curtsy")
    message = refusal("evaluate", trained, folder)
    assert "curtsy" in message and "jumping jack" in message


def test_clips_that_were_trained_on_are_counted_apart(trained):
    results = json.loads(cli("evaluate", trained, SYNTHETIC, "--json", "--test", "*/00").stdout)
    assert (results["clips"], results["clips_unseen"]) == (12, 6)


@pytest.mark.parametrize("count", [1, 3, 40])
def test_groups_of_threads_score_as_one_thread_does(trained, count):
    clips, threads, found = simba.read(SYNTHETIC)[:count], torch.get_num_threads(), []
    try:
        for allowed in (1, 2):
            torch.set_num_threads(allowed)
            model = simba.load(trained, precision="fp32")
            model.runtime.batch_size = 7
            found.append(model.predict(clips))
            with ThreadPoolExecutor(1) as fresh:
                assert fresh.submit(torch.get_num_threads).result() == allowed
            assert torch.get_num_threads() == allowed
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_allclose(*found, atol=1e-5)


def test_bad_model_files(trained, tmp_path):
    good, bad = trained / "joint/model.safetensors", tmp_path / "bad.safetensors"
    with safe_open(good, "numpy") as file:
        card = json.loads(file.metadata()["simba"])
    bad.write_bytes(good.read_bytes()[:-9])
    assert "damaged" in refusal("evaluate", bad, SYNTHETIC)
    for tensors, metadata, message in [
        (load_file(good), None, "not written by Simba"),
        (load_file(good), {"simba": json.dumps(card | {"format": 99})}, "upgrade Simba"),
        (load_file(good), {"simba": json.dumps(card)}, "changed after Simba wrote it"),
    ]:
        save_file(tensors, bad, metadata)
        assert message in refusal("evaluate", bad, SYNTHETIC)
    save_tensors(bad, {"x": torch.zeros(1)}, read_card(good))
    assert "do not fit" in refusal("evaluate", bad, SYNTHETIC)
    assert "not a run folder" in refusal("evaluate", tmp_path, SYNTHETIC)
    assert "Did you mean bone?" in refusal("evaluate", trained, SYNTHETIC, "--streams", "bones")


def test_small_jobs_wait_for_no_heavy_import(trained, clips, tmp_path):
    assert not {"torch", "numpy"} & imported_by("--help")
    np.save(tmp_path / "clip.npy", clips[0])
    modules = imported_by("predict", trained, tmp_path / "clip.npy")
    assert "torch" in modules and "numba" not in modules
    assert "torch._dynamo" not in imported_by("train", *QUICK, f"out={tmp_path / 'run'}")
