import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import simba
from benchmarks.ntu_files import skeleton_text
from simba import SimbaError
from simba.data.readers import ntu, ntu_text
from simba.data.sampling import apply_plan, plan_batch
from simba.data.splits import Split
from simba.running.config import load_config
from tests.support import cli, refusal


@pytest.fixture
def cases(unpacked):
    return unpacked("ntu_cases")


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setattr(ntu, "FILES_WORTH_COMPILING", 1)


def test_cleaning_and_test_windows_match_the_field(cases):
    dataset, expected = simba.read(cases / "good"), np.load(cases / "expected.npz")
    how = load_config(["ntu60_xsub"]).preprocess
    plan = plan_batch(
        dataset.table, dataset.spans_of(np.arange(len(dataset))), how, ntu.SIGNATURE.layout
    )
    assert len(dataset) == 19
    for clip, window in zip(dataset, apply_plan(dataset.table, plan), strict=True):
        np.testing.assert_array_equal(clip.keypoints, expected[clip.name])
        np.testing.assert_allclose(
            window.transpose(3, 0, 2, 1), expected[f"{clip.name}.window"], atol=1e-5
        )
        assert clip.label == int(clip.name[-3:]) - 1


@pytest.mark.parametrize(
    ("number", "message"),
    [(1, "no body"), (2, "cut off at line 727"), (3, "is empty"), (4, "more than 11 frames")],
)
def test_bad_files_are_named(cases, number, message):
    with pytest.raises(SimbaError, match=f"A00{number}.skeleton .*{message}"):
        simba.read(cases / f"bad/S001C001P001R002A00{number}.skeleton")


@pytest.mark.parametrize(("name", "classes"), [("NTU60_CS", 60), ("NTU120_CSub", 120)])
def test_ctr_gcn_files_give_the_same_clips(cases, name, classes):
    raw = {clip.label: clip for clip in simba.read(cases / "good")}
    dataset = simba.read(cases / f"{name}.npz")
    assert len(dataset) == 19 and len(dataset.classes) == classes
    for clip in dataset:
        np.testing.assert_array_equal(clip.keypoints, raw[clip.label].keypoints)
        assert f"xsub_{clip.splits[0]}" in raw[clip.label].splits


def test_prepare_lists_what_it_skipped_and_compares_counts(cases, tmp_path):
    archive = shutil.make_archive(tmp_path / "nturgbd_skeletons_s001_to_s017", "zip", cases, "good")
    missing = tmp_path / "NTU_RGBD_samples_with_missing_skeletons.txt"
    missing.write_text("Please ignore these.\r\n\r\nS001C001P001R001A013\r\n")
    summary = cli("prepare", archive, cases / "bad", missing, "--out", tmp_path / "ntu").stdout
    assert "18 clips" in summary and "Skipped 5 file(s)" in summary
    assert "A013.skeleton is on the list" in summary and "A003.skeleton is empty" in summary
    assert "NTU 60 xsub has 13 training and 5 test clips; the standard counts are 40,091" in summary
    assert "no usable clip" in refusal("prepare", cases / "bad", "--out", tmp_path / "none")
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    ("config", "train", "test"),
    [
        ("ntu60_xsub", [0], [1]),
        ("ntu60_xview", [1], [0]),
        ("ntu120_xsub", [0, 2], [1, 3]),
        ("ntu120_xset", [1, 2], [0, 3]),
    ],
)
def test_the_four_splits(tmp_path, config, train, test):
    names = [
        "S001C001P001R001A001",
        "S002C002P003R001A060",
        "S018C003P103R001A061",
        "S019C001P104R001A120",
    ]
    for name in names:
        (tmp_path / f"{name}.skeleton").write_text(skeleton_text([{1: np.eye(25, 3)}]))
    split = Split.choose(simba.read(tmp_path), load_config([config]).data)
    assert (split.train.tolist(), split.test.tolist()) == (train, test)


SCANNERS = st.sampled_from([lambda: ntu_text.scan, ntu_text.compiled_scan])


@given(scanner=SCANNERS, bodies=st.lists(st.integers(0, 3), max_size=4), power=st.integers(-9, 9))
def test_the_parser_reads_numbers_as_python_does(scanner, bodies, power):
    random = np.random.default_rng(power + 9)
    frames = [{b: random.normal(size=(25, 3)) * 10.0**power for b in range(n)} for n in bodies]
    poses = ntu_text.parse(skeleton_text(frames).encode(), scanner())
    expected = [float(f"{x:.7G}") for frame in frames for pose in frame.values() for x in pose.flat]
    np.testing.assert_array_equal(poses.points.ravel(), np.float32(expected))
    assert poses.ids.tolist() == [72057594037930000 + body for frame in frames for body in frame]


@given(at=st.integers(0, 4000), junk=st.binary(max_size=3), cut=st.booleans())
def test_damage_never_reads_outside_the_file(at, junk, cut):
    text = skeleton_text([{1: np.eye(25, 3)}] * 2).encode()
    text = text[:at] + junk + (b"" if cut else text[at + 1 :])
    outcomes = []
    # Plain Python checks every index, and the compiled scanner must agree with it.
    for scanner in (ntu_text.scan, ntu_text.compiled_scan()):
        try:
            outcomes.append(ntu_text.parse(text, scanner).points.tolist())
        except SimbaError as error:
            outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("999999999999\n0\n", "cut off at line 2"),
        ("1\n99999\n1\n", "line 2: expected the number of bodies"),
        ("1\n1\n7\n20\n0 0 0\n", r"line 4: expected the number of joints \(25\)"),
        ("1\n1\n7\n25\n0 NaN 0\n0 0 0\n", "line 5"),
        ("1\n1\n7\n25\n0 -. 0\n0 0 0\n", "line 5"),
        ("1\n0\n0\n", "line 3: expected the end"),
    ],
)
def test_a_header_is_not_believed(text, message):
    with pytest.raises(SimbaError, match=message):
        ntu_text.parse(text.encode())
