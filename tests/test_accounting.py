"""Every column, name and axis is explained, or the reading stops and says what to type."""

import json
import pickle
import unicodedata

import numpy as np
import pandas as pd
import pytest

import simba
from benchmarks.public_data import utkinect
from simba import SimbaError
from simba.data.joint_names import built_in_named
from simba.data.synthetic import ACTIONS, animate
from simba.layouts import LAYOUTS
from tests.support import QUICK, ROOT, TINY, cli, refusal

JOINTS = LAYOUTS["kinect_v1"].joints
NAMES = [f"{joint}_{axis}" for joint in JOINTS for axis in "xyz"]


def clips_of(count, seed=0):
    random, actions = np.random.default_rng(seed), list(ACTIONS)
    return [(actions[n % 6], animate(actions[n % 6], random)) for n in range(count)]


def frame_of(clip, **keys):
    return pd.DataFrame(clip.reshape(len(clip), -1), columns=NAMES).assign(**keys)


CLIP = clips_of(1)[0][1]


def described(folder, error):
    (path := folder / "describe.yaml").write_text(str(error.value).partition("starting from:")[2])
    return path


def test_one_csv_of_120_videos_trains_with_one_command(tmp_path):
    tables = [
        frame_of(clip, video=f"v{n}.mp4", frame=range(len(clip)), label=action, subject=n // 12)
        for n, (action, clip) in enumerate(clips_of(120))
    ]
    pd.concat(tables).to_csv(tmp_path / "all.csv", index=False)
    done = cli(
        "train", "demo", *TINY, "streams=joint", "train.epochs=15",
        f"data.path={tmp_path / 'all.csv'}", f"out={tmp_path / 'run'}",
    )  # fmt: skip
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert "clip is video" in done.stderr and "label is label" in done.stderr
    assert results["clips"] >= 18 and results["top1"] > 0.6  # Chance is a sixth.


def test_utkinect_trains_from_whole_recordings_and_a_table_of_actions(unpacked, tmp_path):
    unpacked("utkinect")
    folder, reading, *_ = utkinect(tmp_path)
    labels = reading["labels"]
    dataset = simba.read(folder, labels=labels)
    raw = np.loadtxt(folder / "joints_s01_e01.txt")
    walk = raw[(raw[:, 0] >= 252) & (raw[:, 0] <= 390), 1:].reshape(-1, 1, 20, 3)
    assert (len(dataset), dataset.classes[dataset[0].label]) == (199, "walk")
    np.testing.assert_allclose(dataset[0].keypoints, walk, atol=1e-6)
    assert any("names no frame" in reason for reason in dataset.catalogue.skipped)
    data = [f"data.path={folder}", f"data.labels={labels}", "data.between=nothing"]
    cli("train", "custom", *QUICK, *data, "data.test=joints_s10*", f"out={tmp_path / 'run'}")
    card = simba.load(tmp_path / "run").card
    assert (len(card.classes), card.background) == (11, "nothing")


@pytest.mark.parametrize(
    "text",
    [
        "clip,label\na,Wave\nb,bow\n",
        "Our labels\n\nClass;File name;Subject\nWave;videos/a.mp4;1\nbow;videos/B.MP4;2\n",
        "a.npy Wave\nb.npy bow\n",
    ],
)
def test_a_table_of_each_clips_class(tmp_path, text):
    for name in "abc":
        np.save(tmp_path / f"{name}.npy", CLIP)
    (tmp_path / "labels.csv").write_text(text)
    dataset = simba.read(tmp_path, labels=tmp_path / "labels.csv")
    assert dataset.classes == ["bow", "Wave"] and [clip.label for clip in dataset] == [1, 0, None]
    assert not dataset.catalogue.skipped


def test_actions_in_seconds_and_the_stretches_between(tmp_path):
    frame_of(CLIP[:30], time_ms=100 * np.arange(30)).to_csv(tmp_path / "take.csv", index=False)
    (tmp_path / "labels.csv").write_text("clip,label,start_time,end_time\ntake,wave,1.0,1.9\n")
    dataset = simba.read(tmp_path, labels=tmp_path / "labels.csv", between="idle")
    assert [(clip.name, dataset.classes[clip.label], clip.rate) for clip in dataset] == [
        ("take/0-9", "idle", 10), ("take/10-19", "wave", 10), ("take/20-29", "idle", 10),
    ]  # fmt: skip
    np.testing.assert_allclose(dataset[1].keypoints, CLIP[10:20], atol=1e-6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("clip,label\nz,wave\n", "names none of the clips"),
        ("clip,label\na,wave\na,bow\n", "several classes"),
        ("clip,label,start\na,wave,1\n", "clip,label,start,end"),
        ("clip,label,start,end\na,wave,9,1\n", "ends before it starts at line 2"),
        ("clip,label,start,end\na,wave,0.5,1\n", "start_seconds"),
    ],
)
def test_bad_labels(tmp_path, text, cause):
    np.save(tmp_path / "a.npy", CLIP)
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(SimbaError, match=cause):
        simba.read(tmp_path / "a.npy", labels=tmp_path / "labels.csv")


@pytest.mark.parametrize("header", [True, False])
def test_a_column_that_may_divide_the_rows_is_asked_about(tmp_path, header):
    table = pd.concat(frame_of(clip, Übung=action) for action, clip in clips_of(3))
    table.to_csv(path := tmp_path / "all.csv", index=False, header=header)
    with pytest.raises(SimbaError, match="changes from 'wave' to 'clap'") as refused:
        simba.read(path)
    dataset = simba.read(path, describe=described(tmp_path, refused))
    assert [dataset.classes[clip.label] for clip in dataset] == ["wave", "clap", "squat"]


@pytest.mark.parametrize("labels", [["a"], ["a", "b"]])
def test_stills_are_never_joined(tmp_path, labels):
    stills = np.array([clip[9] for _, clip in clips_of(24)])
    frame_of(stills, label=labels * (24 // len(labels))).to_csv(tmp_path / "poses.csv")
    with pytest.raises(SimbaError, match="unrelated stills"):
        simba.read(tmp_path / "poses.csv")


def test_persons_in_blocks_are_asked_about(tmp_path):
    tables = (
        frame_of(clip[:20], person=f"p{n}", frame=range(20))
        for n, (_, clip) in enumerate(clips_of(2))
    )
    pd.concat(tables).to_csv(path := tmp_path / "all.csv", index=False)
    with pytest.raises(SimbaError, match="in view together") as refused:
        simba.read(path)
    assert [clip.name for clip in simba.read(path, describe=described(tmp_path, refused))] == [
        "p0",
        "p1",
    ]


def test_two_sets_of_coordinates_are_not_two_persons(tmp_path):
    table = frame_of(CLIP).join(frame_of(2 * CLIP).add_prefix("world_"))
    table.to_csv(path := tmp_path / "clip.csv", index=False)
    with pytest.raises(SimbaError, match="each joint twice") as refused:
        simba.read(path)
    (clip,) = simba.read(path, describe=described(tmp_path, refused))
    np.testing.assert_allclose(clip.keypoints, 2 * CLIP, atol=1e-5)


def test_deeplabcut_with_two_individuals(tmp_path):
    levels = [["DLC_resnet50_v2"], ["ann", "bo"], JOINTS, ["x", "y", "likelihood"]]
    columns = pd.MultiIndex.from_product(
        levels, names=["scorer", "individuals", "bodyparts", "coords"]
    )
    pair = np.concatenate([CLIP, CLIP + 2], 1)
    pair[..., 2] = 0.9
    pd.DataFrame(pair.reshape(len(pair), -1), columns=columns).to_csv(tmp_path / "clip.csv")
    np.testing.assert_allclose(simba.read(tmp_path)[0].keypoints, pair[..., :2], atol=1e-6)


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_is_known_by_its_names_and_listed_in_the_docs(name):
    joints = LAYOUTS[name].joints
    assert built_in_named(tuple(joint.upper() for joint in joints[::-1])).name == name
    listed = next(
        row for row in (ROOT / "docs/layouts.md").read_text().split("\n") if f"| `{name}`" in row
    )
    assert name == "holistic75" or ", ".join(joints) in listed


def test_named_joints_that_fit_no_layout_get_bones_from_the_data(tmp_path):
    kept = [name for name in NAMES if "hand" not in name and "foot" not in name]
    for number, (action, clip) in enumerate(clips_of(18)):
        (tmp_path / "clips" / action).mkdir(parents=True, exist_ok=True)
        frame_of(clip)[kept].to_csv(tmp_path / f"clips/{action}/{number}.csv")
    assert (
        "derived from the data"
        in cli("prepare", tmp_path / "clips", "--out", tmp_path / "all").stdout
    )
    layout = simba.read(tmp_path / "all").catalogue.signature.layout
    bones = [{layout.joints[a], layout.joints[b]} for a, b in enumerate(layout.parents)]
    assert {"left_knee", "left_ankle"} in bones and {"right_elbow", "right_wrist"} in bones
    assert (layout.up, len(layout.mirror)) == ("y", 6)
    cli("train", "custom", *QUICK, f"data.path={tmp_path / 'all'}", f"out={tmp_path / 'run'}")
    frame_of(CLIP)[kept[::-1]].to_csv(tmp_path / "new.csv")
    assert "\nnew," in cli("predict", tmp_path / "run", tmp_path / "new.csv").stdout


def test_a_layout_is_not_picked_by_its_count_against_the_bones(unpacked, tmp_path):
    folder = unpacked("msr_action3d") / "clips/test/bend"
    clips = [np.load(path).reshape(-1, 1, 20, 3)[:20] for path in sorted(folder.iterdir())]
    entries = [
        {"frame_dir": n, "label": 0, "keypoint": c.swapaxes(0, 1)} for n, c in enumerate(clips)
    ]
    (tmp_path / "msr.pkl").write_bytes(pickle.dumps({"annotations": entries}))
    np.save(tmp_path / "val_data.npy", np.transpose(clips, (0, 4, 1, 3, 2)))
    (tmp_path / "val_label.pkl").write_bytes(pickle.dumps([[0] * len(clips)] * 2))
    for source in (folder, tmp_path / "msr.pkl", tmp_path / "val_data.npy"):
        with pytest.raises(SimbaError, match="does not have the bones of kinect_v1"):
            simba.read(source)
        assert simba.read(source, layout="derive").catalogue.signature.layout.name == "derived"


def test_an_array_with_other_axes(tmp_path):
    np.save(path := tmp_path / "clip.npy", CLIP[:, 0].transpose(2, 0, 1))
    with pytest.raises(SimbaError, match="Name its axes"):
        simba.read(path)
    (tmp_path / "describe.yaml").write_text("axes: [value, frame, joint]")
    np.testing.assert_array_equal(
        simba.read(path, describe=tmp_path / "describe.yaml")[0].keypoints, CLIP
    )
    np.save(path, np.array([clip[:12, 0] for _, clip in clips_of(4)]))
    with pytest.raises(SimbaError, match="12 persons in one place"):
        simba.read(path)


def test_holistic_hands_are_kept_when_asked_for(tmp_path):
    values = np.random.default_rng(0).uniform(0.1, 0.9, (9, 1662))
    np.save(tmp_path / "clip.npy", values)
    (clip,) = simba.read(tmp_path, layout="holistic75")
    np.testing.assert_allclose(
        clip.keypoints[:, 0, 33:].reshape(9, -1), values[:, -126:], atol=1e-6
    )


@pytest.mark.parametrize("centre", [CLIP[:, :, :1], CLIP[:1, :, 1:2]])
def test_a_joint_that_the_body_is_centred_on_is_not_missing(tmp_path, centre):
    centred = CLIP - centre
    np.save(tmp_path / "clip.npy", marked := centred.copy())
    np.testing.assert_array_equal(simba.read(tmp_path)[0].keypoints, centred)
    marked[5, 0, 7] = 0
    np.save(tmp_path / "clip.npy", marked)
    centred[5, 0, 7] = (centred[4, 0, 7] + centred[6, 0, 7]) / 2
    np.testing.assert_allclose(simba.read(tmp_path)[0].keypoints, centred, atol=1e-6)


def save_in(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, CLIP)


def test_names_and_classes_of_folders(tmp_path):
    composed, decomposed = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))
    save_in(tmp_path, f"train/{composed}/a.npy", f"test/{decomposed}/a.npy")
    assert simba.read(tmp_path).classes == [composed]
    apart = simba.read(
        tmp_path / "train" / composed / "a.npy", tmp_path / "test" / decomposed / "a.npy"
    )
    assert [clip.name.partition("/")[0] for clip in apart] == ["train", "test"]


def test_folders_of_performers_are_no_classes(tmp_path):
    for folder, people in (("numbered", ("s01", "s02")), ("named", ("ann", "bo"))):
        save_in(
            tmp_path / folder, *(f"{p}/{c}/{n}.npy" for p in people for c in "ab" for n in "xy")
        )
    assert simba.read(tmp_path / "numbered").classes == ["a", "b"]
    with pytest.raises(SimbaError, match="either of which may be the class"):
        simba.read(tmp_path / "named")
    (tmp_path / "describe.yaml").write_text("folders: [group, label]")
    assert simba.read(tmp_path / "named", describe=tmp_path / "describe.yaml").classes == ["a", "b"]


def test_a_pytorch_file_is_called_one(tmp_path):
    (tmp_path / "model.pt").write_bytes(b"PK\3\4" + bytes(100))
    assert "is a PyTorch pickle" in refusal("info", tmp_path / "model.pt")
    assert "is a PyTorch file" in refusal("prepare", tmp_path / "model.pt", "--out", tmp_path / "x")


def test_a_row_of_totals_or_one_bad_clip_spoils_no_other(tmp_path):
    table = pd.concat(frame_of(clip, video=action) for action, clip in clips_of(2))
    table.iloc[0, 0] = np.inf
    pd.concat([table, frame_of(CLIP[:1], video="Total")]).to_csv(tmp_path / "all.csv", index=False)
    dataset = simba.read(tmp_path)
    assert [clip.name for clip in dataset] == ["clap"] and "the limit" in dataset.catalogue.skipped[
        0
    ]


def test_rows_that_share_a_time_are_not_interleaved(tmp_path):
    takes = [frame_of(CLIP[:20], time=start + np.arange(20) / 30) for start in (0.01, 0.02)]
    pd.concat(takes).to_csv(path := tmp_path / "all.csv", index=False)
    assert [len(clip.keypoints) for clip in simba.read(path)] == [20, 20]
    people = [frame_of(CLIP[:20], frame=range(20)), frame_of(CLIP[:3] + 2, frame=range(3))]
    pd.concat(people).sort_values("frame").to_csv(path, index=False)
    with pytest.raises(SimbaError, match="several rows for one frame"):
        simba.read(path)


def test_arrays_in_either_memory_order(tmp_path):
    np.save(tmp_path / "one.npy", np.asfortranarray(CLIP))
    np.save(tmp_path / "many.npy", np.asfortranarray([CLIP, CLIP]))
    assert [np.array_equal(clip.keypoints, CLIP) for clip in simba.read(tmp_path)] == [True] * 3
