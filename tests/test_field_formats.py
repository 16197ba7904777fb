import os
import pickle

import numpy as np
import pytest

import simba
from simba import SimbaError
from tests.support import QUICK, cli, refusal

RANDOM = np.random.default_rng(0)


def test_a_real_pyskl_pickle_trains_far_above_chance(unpacked, tmp_path):
    path = unpacked("formats") / "pyskl_coco17.pkl"
    dataset = simba.read(path)
    assert (len(dataset), dataset[0].name, dataset[0].label) == (486, "320906A6", 6)
    assert dataset[0].keypoints[0, 0, 0].tolist() == [668, 308]
    small = ["model.channels=36", "model.layers=2", "preprocess.frames=16", "train.epochs=5"]
    printed = cli(
        "train", "custom", f"data.path={path}", "streams=joint", *small, f"out={tmp_path}"
    ).stdout
    assert (
        "98 clips" in printed and float(printed.split("fused")[1].split("%")[0]) > 40
    )  # Chance: 6.


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_3d_pickle_of_ntu_clips(tmp_path, protocol):
    keypoints = RANDOM.normal(size=(2, 9, 25, 3)).astype(np.float16)
    entries = [
        {"frame_dir": "S001C001P001R001A010", "label": np.int64(9), "keypoint": keypoints},
        {"frame_dir": "S001C001P003R001A002", "label": 1, "keypoint": keypoints[:1]},
    ]
    content = {"split": {"xsub_val": [entries[1]["frame_dir"]]}, "annotations": entries}
    (tmp_path / "ntu.pkl").write_bytes(pickle.dumps(content, protocol))
    dataset = simba.read(tmp_path / "ntu.pkl")
    np.testing.assert_array_equal(dataset[0].keypoints, keypoints.swapaxes(0, 1))
    assert dataset.classes[dataset[0].label] == "clap" and dataset[1].splits == ("xsub_val",)
    assert not dataset[1].keypoints[:, 1].any()


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_a_pickle_may_hold_only_arrays(tmp_path):
    path, trace = tmp_path / "data.pkl", tmp_path / "ran"
    for content, message in [
        (pickle.dumps(Calls(os.mkdir, (str(trace),))), "asks for .*mkdir"),
        (pickle.dumps(Calls(np.ndarray, ((10**12,),))), "never saves"),
        (pickle.dumps(np.array([{}])), "type object"),
        (pickle.dumps({"annotations": [1]})[:-3], "cut off"),
        (pickle.dumps({"annotations": [1]}), "not a PYSKL"),
    ]:
        path.write_bytes(content)
        with pytest.raises(SimbaError, match=message):
            simba.read(path)
    assert not trace.exists()


def write_pair(folder, split, clips):
    folder.mkdir(exist_ok=True)
    np.save(folder / f"{split}_data_joint.npy", clips.transpose(0, 4, 1, 3, 2).astype(np.float32))
    labels = [f"{split}{n}" for n in range(len(clips))], [n % 2 for n in range(len(clips))]
    (folder / f"{split}_label.pkl").write_bytes(pickle.dumps(labels))


def test_st_gcn_padding_is_removed_and_their_normalisation_is_not_misread(tmp_path):
    clips = RANDOM.normal(size=(4, 7, 2, 25, 3))
    centred = clips - clips[:, :, :1, 1:2]
    for split in ("train", "val"):
        write_pair(tmp_path / "raw", split, np.concatenate([clips, 0 * clips], 1))
        write_pair(tmp_path / "agcn", split, np.tile(centred, (1, 3, 1, 1, 1))[:, :18])
    for name, expected in (("raw", clips), ("agcn", centred)):
        np.testing.assert_allclose(simba.read(tmp_path / name)[5].keypoints, expected[1], atol=1e-6)
    cli("train", "custom", *QUICK, f"data.path={tmp_path / 'raw'}", f"out={tmp_path / 'run'}")
    message = refusal("predict", tmp_path / "run", tmp_path / "agcn/val_data_joint.npy")
    assert "centred on each frame, but the model takes kinect_v2" in message


def test_a_real_st_gcn_pair_of_openpose_joints(unpacked):
    dataset = simba.read(unpacked("formats") / "stgcn")
    assert "openpose18 (18 joints) in 2D" in str(dataset.catalogue.signature)
    assert dataset[0].label is None
    assert dataset[0].keypoints[10, 0, 1].tolist() == pytest.approx([-0.2, -0.15])


def test_an_array_file_is_not_believed(tmp_path):
    path = tmp_path / "clip.npy"
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**11, 17, 2)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(SimbaError, match=r"clip\.npy is cut off"):
        simba.read(path)
    np.save(path, np.array([{}]))
    with pytest.raises(SimbaError, match="type object"):
        simba.read(path)
