"""The inputs in cases.zip, each read as its note says. Those about scoring are in other files."""

import json

import numpy as np
import pytest

import simba
from simba import SimbaError
from simba.layouts import LAYOUTS
from tests.support import QUICK, cli, refusal

# The layout that each has, and its number of clips.
READ_AS_EXPECTED = {
    "box_read_as_joint": ("coco17", 1),
    "empty_score_columns": ("coco17", 1),
    "extra_columns_per_joint": ("kinect_v2", 1),
    "h36m_17_joints": ("h36m17", 1),
    "header_contradicts_layout": ("derived", 1),
    "header_names_other_order": ("kinect_v2", 1),
    "json_alphapose": ("coco17", 1),
    "json_coco": ("coco17", 1),
    "json_kinetics_skeleton": ("openpose18", 1),
    "json_mmpose": ("coco17", 1),
    "kinect_tracking_state": ("kinect_v2", 1),
    "label_column_many_clips": ("mediapipe33", 2),
    "long_table": ("mediapipe33", 1),
    "long_table_three_columns": ("mediapipe33", 1),
    "npy_per_frame_holistic": ("mediapipe33", 1),
    "npy_per_frame_pose": ("mediapipe33", 1),
    "row_per_track": ("coco17", 1),
    "rows_per_joint_no_header": ("kinect_v1", 1),
    "trc": ("derived", 2),
    "tuples_in_cells": ("coco17", 1),
    "video_id_frames_restart": ("coco17", 2),
    "x_y_arrays_of_clips": ("mediapipe33", 4),
    "x_y_arrays_short_clips": ("mediapipe33", 6),
    "yolo_label_txt": ("coco17", 1),
}


@pytest.fixture
def cases(unpacked):
    return unpacked("cases")


def keypoints(path, **options):
    (clip,) = simba.read(path, **options)
    return clip.keypoints


@pytest.mark.parametrize("name", READ_AS_EXPECTED)
def test_a_case_is_read_with_its_layout_and_without(cases, name):
    (layout, count), own = READ_AS_EXPECTED[name], cases / name / "layout.yaml"
    dataset = simba.read(cases / name / "input")
    assert (dataset.catalogue.signature.layout.name, len(dataset)) == (layout, count)
    told = simba.read(cases / name / "input", layout=own if own.exists() else layout)
    for found in (dataset, told):
        assert not found.catalogue.skipped
        np.testing.assert_allclose(
            found[0].keypoints, np.load(cases / name / "expected.npy"), atol=1e-4
        )


@pytest.mark.parametrize(
    ("name", "first", "classes"),
    [
        ("label_column_many_clips", "poses/1", ["lift", "lower"]),
        ("video_id_frames_restart", "take_a", ["lift", "lower"]),
        ("npy_per_frame_pose", "lift/0", ["lift"]),
        ("x_y_arrays_of_clips", "X/0", ["0", "1"]),
        ("class_named_training", "resting/c0", ["resting", "training", "walking"]),
    ],
)
def test_names_and_classes(cases, name, first, classes):
    dataset = simba.read(cases / name / "input")
    assert (dataset[0].name, dataset[0].label, dataset.classes) == (first, 0, classes)
    assert not dataset.catalogue.splits


@pytest.mark.parametrize(
    ("name", "good"),
    [
        ("all_x_then_all_y", "good_header.csv"),
        ("joint_names_spelt_otherwise", "good.csv"),
        ("missing_joint_marks", "good_nan.csv"),
    ],
)
def test_each_file_equals_the_good_one(cases, name, good):
    expected = keypoints(cases / name / "input" / good)
    for path in (cases / name / "input").iterdir():
        found = keypoints(path)
        assert found.shape[1] == (2 if path.stem == "two_persons" else 1)
        np.testing.assert_array_equal(found[:, :1], expected, path.name)


def test_row_order(cases):
    folder = cases / "row_order/input"
    good = keypoints(folder / "good.csv")
    for name in ("frame_dt", "frame_score", "time_descending"):
        np.testing.assert_array_equal(keypoints(folder / f"{name}.csv"), good, name)
    takes = [clip.keypoints for clip in simba.read(folder / "frame_restarts.csv")]
    assert list(map(len, takes)) == [7, 6]
    np.testing.assert_array_equal(np.concatenate(takes), good)
    pair = keypoints(folder / "row_per_id.csv")
    assert pair.shape[1] == 2
    np.testing.assert_array_equal(pair[:, :1], good)


def test_kinetics_pairs_are_marked_as_y_up(cases):
    dataset = simba.read(cases / "agcn_kinetics_y_up/input")
    assert dataset.catalogue.signature.layout.up == "y"
    expected = np.load(cases / "agcn_kinetics_y_up/expected.npy")
    np.testing.assert_allclose(dataset[0].keypoints * [1, -1], expected, atol=1e-6)


def test_st_gcn_channels(cases):
    for folder, layout, coordinates in (
        ("body25_xyc", "body25", 2),
        ("joints18_xyz", "openpose18", 3),
    ):
        for told in (None, layout):
            signature = simba.read(
                cases / "st_gcn_channels/input" / folder, layout=told
            ).catalogue.signature
            assert (signature.layout, signature.coordinates) == (LAYOUTS[layout], coordinates)


@pytest.mark.parametrize(
    ("name", "layout", "cause"),
    [
        ("decimal_comma_and_comma", None, "wider than its header.*decimal commas"),
        ("x_y_arrays_of_poses", None, "labelled samples and not a clip"),
        ("header_contradicts_layout", "kinect_v2", "contradict the layout kinect_v2"),
        ("header_contradicts_layout", "body25", "contradict the layout body25"),
        ("h36m_17_joints", "coco17", "but those of h36m17"),
        ("features_after_keypoints", None, "other numbers.*--describe"),
    ],
)
def test_a_refusal_has_the_true_cause(cases, name, layout, cause):
    with pytest.raises(SimbaError, match=cause):
        simba.read(cases / name / "input", layout=layout)


def test_the_description_that_a_refusal_prints_reads_the_features(cases, tmp_path):
    case, description = cases / "features_after_keypoints", tmp_path / "describe.yaml"
    with pytest.raises(SimbaError) as refused:
        simba.read(case / "input", layout=case / "layout.yaml")
    description.write_text(str(refused.value).partition("starting from:")[2])
    found = keypoints(case / "input", layout=case / "layout.yaml", describe=description)
    np.testing.assert_allclose(found, np.load(case / "expected.npy"), atol=1e-6)


def test_val_split(cases, tmp_path):
    labelled, unlabelled = (cases / "val_split/input" / name for name in ("labelled", "unlabelled"))
    cli("train", "custom", *QUICK, f"data.path={labelled}", f"out={tmp_path}")

    def scored(*arguments):
        results = json.loads(cli("evaluate", tmp_path, *arguments, "--json").stdout)
        return results["clips"], results["clips_unseen"]

    assert scored(labelled) == (2, 2)
    assert scored(labelled, "--split", "val") == scored(unlabelled, "--split", "val") == (6, 6)
    assert scored(unlabelled) == (6, 6)
    assert "no split dev" in refusal("evaluate", tmp_path, labelled, "--split", "dev")
    assert "no labels" in refusal("evaluate", tmp_path, unlabelled, "--split", "test")
