import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simba
from simba import SimbaError
from simba.data.cleaning import fill_undetected
from simba.data.splits import Selection, Split
from simba.data.store import open_store
from simba.layouts import LAYOUTS
from tests.support import QUICK, cli, refusal

COCO = LAYOUTS["coco17"]


def test_class_folders_as_a_folder_a_zip_and_a_store(tmp_path, write_class_folders):
    folder = write_class_folders(tmp_path / "clips", ["wave", "bow"], takes=4)
    (folder / "bow/broken.csv").write_text("5,2,3,4,5\n5,2,3,4\n5,2,3,4,5")
    (folder / "bow/.DS_Store").write_text("hidden")
    archive = shutil.make_archive(tmp_path / "clips", "zip", tmp_path, "clips")
    shutil.copy(folder / "wave/1.csv", folder / "wave/copy0.csv")
    summary = cli("prepare", folder, "--out", tmp_path / "store", "--test", "*0.csv").stdout
    assert "1 of 3 test clips also occur in training" in summary
    assert "Skipped 1 file(s)" in summary and "broken.csv has 4 values at line 2" in summary
    stored, zipped = simba.read(tmp_path / "store"), simba.read(archive)
    assert stored.classes == zipped.classes == ["bow", "wave"] and stored.table.flags.aligned
    for mine, other in zip(stored, zipped, strict=False):
        assert (mine.name, mine.label) == (other.name, other.label)
        np.testing.assert_array_equal(mine.keypoints, other.keypoints)


def test_a_store_is_replaced_whole_or_not_at_all(tmp_path, write_class_folders):
    folder, store = write_class_folders(tmp_path / "clips", ["wave"], takes=2), tmp_path / "store"
    cli("prepare", folder, "--out", store)
    before = store.read_bytes()
    assert "matches no clip" in refusal("prepare", folder, "--out", store, "--test", "nothing")
    assert store.read_bytes() == before and not list(tmp_path.glob(".*"))
    assert "Simba did not write it" in refusal("prepare", folder, "--out", folder / "wave/0.csv")
    with zipfile.ZipFile(store) as archive:
        assert json.loads(archive.read("simba.json"))["format"] == 3
    store.write_bytes(before[:-50])
    with pytest.raises(SimbaError, match="cut off or damaged"):
        simba.read(store)


def test_a_store_replaced_while_it_opens_is_read_as_it_was(
    tmp_path, write_class_folders, monkeypatch
):
    for name in ("wave", "bow"):
        clips = write_class_folders(tmp_path / name, [name], takes=2)
        cli("prepare", clips, "--out", tmp_path / f"{name}.simba")
    close = zipfile.ZipFile.close

    def close_and_replace(archive):
        monkeypatch.undo()
        close(archive)
        (tmp_path / "bow.simba").replace(tmp_path / "wave.simba")

    expected = simba.read(tmp_path / "wave").table
    monkeypatch.setattr(zipfile.ZipFile, "close", close_and_replace)
    np.testing.assert_array_equal(open_store(tmp_path / "wave.simba").table, expected)
    assert not (tmp_path / "bow.simba").exists()


def test_train_and_test_folders(tmp_path, write_class_folders):
    write_class_folders(tmp_path / "Train", ["wave", "bow"], takes=2)
    write_class_folders(tmp_path / "test", ["wave"], takes=1)
    shutil.move(tmp_path / "test/wave", tmp_path / "test/Wave")
    dataset = simba.read(tmp_path)
    split = Split.choose(dataset, Selection())
    assert dataset.classes == ["bow", "wave"] and not split.held_out
    assert [dataset[n].label for n in split.test] == [1] and len(split.train) == 4


def test_evaluation_keeps_to_the_clips_that_training_held_out(tmp_path, write_class_folders):
    folder = write_class_folders(tmp_path / "clips", ["wave", "bow"])
    result = cli("train", "custom", *QUICK, f"data.path={folder}", f"out={tmp_path / 'run'}")
    assert "4 clips are held out" in result.stderr
    results = json.loads(cli("evaluate", tmp_path / "run", folder, "--json").stdout)
    assert (results["clips"], results["clips_unseen"]) == (4, 4)


def test_a_third_value_is_depth_or_confidence_or_a_question(tmp_path):
    values = np.random.default_rng(0).uniform(0.1, 1, (5, 17, 3))
    path = tmp_path / "clip.npy"
    for scale, coordinates in (([640, 480, 1], 2), ([1, 1, -1], 3)):
        np.save(path, values * scale)
        assert simba.read(path, layout="coco17")[0].keypoints.shape == (5, 1, 17, coordinates)
    np.save(path, values)
    with pytest.raises(SimbaError, match=r"as xyc; .* as xyz\."):
        simba.read(path)
    assert simba.read(path, columns="xyc")[0].keypoints.shape == (5, 1, 17, 2)


@given(
    seed=st.integers(0, 999), share=st.floats(0, 0.9), how=st.sampled_from(["nan", "zero", "score"])
)
def test_undetected_joints_never_poison_a_clip(seed, share, how):
    random = np.random.default_rng(seed)
    values = np.concatenate([random.uniform(300, 400, (9, 2, 17, 2)), np.ones((9, 2, 17, 1))], -1)
    lost = random.random((9, 2, 17)) < share
    values[lost] = {"nan": np.nan, "zero": [0, 0, 1], "score": [9999, -9999, 0]}[how]
    keypoints = fill_undetected(values, "xyc", COCO)
    np.testing.assert_array_equal(keypoints[~lost], values[~lost][:, :2].astype(np.float32))
    present = keypoints[keypoints.any((2, 3))]
    assert present.min() >= 300 and present.max() <= 400
    np.testing.assert_array_equal(fill_undetected(keypoints, "xy", COCO), keypoints)


def test_openpose_people_are_followed_between_frames(tmp_path):
    random = np.random.default_rng(0)
    body = np.concatenate([random.uniform(50, 150, (25, 2)), np.full((25, 1), 0.9)], 1)
    truth = np.array(
        [
            [body * [1.5, 1.5, 1] + [3 * t, 0, 0], np.add(body, [300 - 3 * t, 0, 0])]
            for t in range(12)
        ]
    )
    (tmp_path / "wave/video").mkdir(parents=True)
    for t, people in enumerate(truth):
        seen = [] if t == 5 else [*people, np.add(body, [900, 0, 0])] if t == 7 else people
        poses = [{"pose_keypoints_2d": pose.ravel().tolist()} for pose in random.permutation(seen)]
        (tmp_path / f"wave/video/v_{t}_keypoints.json").write_text(json.dumps({"people": poses}))
    (clip,) = simba.read(tmp_path)
    assert (clip.name, clip.label) == ("wave/video", 0)
    np.testing.assert_allclose(clip.keypoints, truth[..., :2], atol=1e-3)


def test_real_openpose_frames(unpacked):
    keypoints = simba.read(unpacked("formats") / "openpose", persons=2)[0].keypoints
    necks = keypoints[:, 0, 1]
    assert keypoints.shape == (74, 2, 25, 2) and keypoints[:, 0].min() > 0
    assert np.abs(np.diff(necks, axis=0)).max() < 40  # Others stand hundreds of pixels away.
