"""Random clips, written in every shape, come back as they were or are refused."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

import simba
from simba import SimbaError
from simba.data.synthetic import ACTIONS, animate
from simba.layouts import LAYOUTS

JOINTS = LAYOUTS["kinect_v1"].joints
SPELLINGS = [
    lambda n, joint, axis: f"{joint}_{axis}",
    lambda n, joint, axis: f"{joint}{axis}",
    lambda n, joint, axis: f"{axis.upper()} {joint.upper()}",
    lambda n, joint, axis: (
        re.sub("Left|Right", lambda m: m[0][0], joint.title()).replace("_", "") + f".{axis}"
    ),
    lambda n, joint, axis: "".join(word.title() for word in [*joint.split("_")[::-1], axis]),
    lambda n, joint, axis: f"{axis}{n + 1}",
    lambda n, joint, axis: f"kp_{n}_{axis}",
]


def random_clips(random, count, persons, axes):
    clips = []
    for _ in range(count):
        frames = int(random.integers(6, 14))
        own = [animate(random.choice(list(ACTIONS)), random)[:frames, 0] for _ in range(persons)]
        clips.append((np.stack(own, 1) + 5 * np.arange(1, persons + 1)[:, None, None]).round(4))
    return [clip[..., : len(axes)].astype(np.float32) for clip in clips]


def table_of(clips, axes, shape, spell):
    rows = []
    for number, clip in enumerate(clips):
        keys = {"video_id": f"take_{number}", "label": f"class_{number % 2}"}
        for frame, persons in enumerate(clip):
            own = keys | {"frame": 3 * frame + 10}
            named = [
                {
                    spell(n, j, axis): pose[n, a]
                    for n, j in enumerate(JOINTS)
                    for a, axis in enumerate(axes)
                }
                for pose in persons
            ]
            if shape == "wide":
                rows.append(
                    own | {f"p{p}_{k}": v for p, row in enumerate(named) for k, v in row.items()}
                )
            elif shape == "persons":
                rows += [own | {"track_id": 7 + p} | row for p, row in enumerate(named)]
            elif shape == "cells":
                cells = (dict(zip(JOINTS, pose.tolist(), strict=True)) for pose in persons)
                rows += [own | {"track_id": p} | row for p, row in enumerate(cells)]
            else:
                rows += [
                    own | {"track_id": p, "joint": joint} | dict(zip(axes, point, strict=True))
                    for p, pose in enumerate(persons)
                    for joint, point in zip(JOINTS, pose, strict=True)
                ]
    return pd.DataFrame(rows)


def assert_same_clips(dataset, clips, labelled=True):
    assert len(dataset) == len(clips) and not dataset.catalogue.skipped
    for number, clip in enumerate(clips):
        (found,) = [
            c
            for c in dataset
            if c.keypoints.shape == clip.shape and np.allclose(c.keypoints, clip, atol=1e-4)
        ]
        assert not labelled or dataset.classes[found.label].endswith(str(number % 2))


@settings(max_examples=100)
@given(
    seed=st.integers(0, 10**6),
    count=st.integers(1, 3),
    persons=st.integers(1, 2),
    axes=st.sampled_from(["xy", "xyz"]),
    shape=st.sampled_from(["wide", "persons", "joints", "cells"]),
    spell=st.sampled_from(SPELLINGS),
    saved=st.sampled_from([",", ";", "\t", "parquet"]),
    shuffled=st.booleans(),
    hidden=st.sampled_from([None, None, "video_id", "track_id", "joint", "label"]),
)
def test_tables(seed, count, persons, axes, shape, spell, saved, shuffled, hidden):
    """A key column under a name that means nothing may be refused; nothing else may."""
    random = np.random.default_rng(seed)
    clips = random_clips(random, count, persons, axes)
    table = table_of(clips, axes, shape, spell).rename(columns={hidden: "Spalte"})
    extras = {"quality": random.random(len(table)), "fps": 30, "note": "", "site": "lab"}
    table = table.assign(**{name: extra for name, extra in extras.items() if random.random() < 0.5})
    table = table[random.permutation(table.columns)]
    table = table.sample(frac=1, random_state=seed) if shuffled else table
    with TemporaryDirectory() as folder:
        path = Path(folder, "all.parquet" if saved == "parquet" else "all.csv")
        if saved == "parquet":
            table.to_parquet(path, index=False)
        else:
            table.to_csv(path, sep=saved, decimal="," if saved == ";" else ".", index=seed % 2)
        try:
            dataset = simba.read(path)
        except SimbaError:
            event("refused")
            assert "Spalte" in table
        else:
            assert_same_clips(dataset, clips, labelled=hidden != "label")


def scored(pose):
    return np.column_stack([pose, np.full(len(pose), 0.9)])


def write_arrays(folder, clips, order):
    np.save(
        folder / "X.npy", np.array([np.pad(c, [(0, 14 - len(c))] + [(0, 0)] * 3) for c in clips])
    )
    np.save(folder / "y.npy", np.arange(len(clips)) % 2)


def write_frames(folder, clips, order):
    for number, clip in enumerate(clips):
        (own := folder / f"class_{number % 2}/{number}").mkdir(parents=True)
        for frame in order(range(len(clip))):
            np.save(own / f"{frame}.npy", clip[frame].ravel())


def write_alphapose(folder, clips, order):
    entries = [
        {"image_id": f"v{number}_{frame}.jpg", "keypoints": scored(pose).ravel().tolist(), "idx": p}
        for number, clip in enumerate(clips)
        for frame, persons in enumerate(clip)
        for p, pose in enumerate(persons)
    ]
    (folder / "results.json").write_text(json.dumps(order(entries)))


def write_coco(folder, clips, order):
    write_alphapose(folder, clips, order)
    entries = json.loads((folder / "results.json").read_text())
    images = [{"id": name, "file_name": name} for name in {e["image_id"] for e in entries}]
    (folder / "results.json").write_text(json.dumps({"images": images, "annotations": entries}))


def write_mmpose(folder, clips, order):
    for number, clip in enumerate(clips):
        frames = [
            {
                "frame_id": n,
                "instances": [
                    {"keypoints": pose.tolist(), "track_id": p} for p, pose in enumerate(own)
                ],
            }
            for n, own in enumerate(clip)
        ]
        (folder / f"{number}.json").write_text(json.dumps({"instance_info": order(frames)}))


def write_yolo(folder, clips, order):
    for number, clip in enumerate(clips):
        for frame, persons in enumerate(clip):
            lines = [
                [0, 0.5, 0.5, 1, 1, *scored(pose).flat, p + 1] for p, pose in enumerate(persons)
            ]
            np.savetxt(folder / f"v{number}_{frame + 1}.txt", order(lines), "%.7g")


def write_trc(folder, clips, order):
    for number, clip in enumerate(clips):
        places = order(range(len(JOINTS)))
        names = [f"p{p}_{JOINTS[n]}" for p in range(clip.shape[1]) for n in places]
        axes = [f"{axis}{n + 1}" for n in range(len(names)) for axis in "XYZ"]
        head = "PathFileType\t4\nDataRate\tNumFrames\n30\t9\nFrame#\tTime\t" + "\t\t\t".join(names)
        rows = np.column_stack(
            [np.arange(len(clip))[:, None] / [1, 30], clip[:, :, places].reshape(len(clip), -1)]
        )
        header = "\n".join([head, "\t".join(["", "", *axes]), ""])
        np.savetxt(folder / f"{number}.trc", order(rows), "%.7g", "\t", header=header, comments="")


@pytest.mark.parametrize(
    ("write", "axes"),
    [(write_arrays, "xyz"), (write_frames, "xyz"), (write_trc, "xyz"), (write_mmpose, "xyz"),
     (write_alphapose, "xy"), (write_coco, "xy"), (write_yolo, "xy")],
)  # fmt: skip
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), count=st.integers(2, 3), persons=st.integers(1, 2))
def test_the_files_of_estimators(write, axes, seed, count, persons):
    random = np.random.default_rng(seed)
    clips = [
        clip / 12 if axes == "xy" else clip for clip in random_clips(random, count, persons, axes)
    ]
    with TemporaryDirectory() as folder:
        write(Path(folder), clips, lambda items: [items[n] for n in random.permutation(len(items))])
        dataset = simba.read(folder, layout="kinect_v1" if write is write_yolo else None)
    assert_same_clips(dataset, clips, labelled=write in (write_arrays, write_frames))
