import numpy as np
import pytest

import simba
from simba import SimbaError
from simba.data.synthetic import animate
from simba.layouts import LAYOUTS
from tests.support import cli

CLIP = animate("kick", np.random.default_rng(0))[:12].round(5)
ROWS = [[f"{value:.5f}" for value in frame.flat] for frame in CLIP]
NAMES = [f"{joint}_{axis}" for joint in LAYOUTS["kinect_v1"].joints for axis in "xyz"]


def table(rows=ROWS, separator=",", ending="\n"):
    return "".join(separator.join(map(str, row)) + ending for row in rows)


def numbered(label=lambda n: n):
    return [[label(n), *row] for n, row in enumerate(ROWS)]


def reordered(order):
    return table([[row[n] for n in order] for row in (NAMES, *ROWS)])


VARIANTS = {
    "semicolons and decimal commas": table(separator=";").replace(".", ","),
    "quoted decimal commas": table([[f'"{cell}"'.replace(".", ",") for cell in r] for r in ROWS]),
    "spaces and decimal commas": table(separator="  ").replace(".", ","),
    "tabs": table(separator="\t"),
    "comma and space": table(separator=", "),
    "byte-order mark and CRLF": "\ufeff" + table([NAMES, *ROWS], ending="\r\n"),
    "CR": table(ending="\r"),
    "trailing separator": table(ending=",\n"),
    "title": "Session 3, 12 May 2026, take 2\n\n" + table([NAMES, *ROWS]),
    "padded title": table([["Keypoints, take 2", *[""] * 58], NAMES, *ROWS]),
    "blank rows": "\n" + table(ROWS[:4]) + "\n" + "," * 59 + "\n" + table(ROWS[4:]) + "\n\n",
    "footer": table() + "End of export\n",
    "pandas": table([["", *range(60)], *numbered()]),
    "pandas without index": table([range(60), *ROWS]),
    "frame numbers that skip and repeat": table(numbered(lambda n: 174 + n // 2 * 3)),
    "index and frame": table(
        [["", "Frame", *NAMES], *([n, *row] for n, row in enumerate(numbered()))]
    ),
    "seconds": table(numbered(lambda n: n / 30)),
    "file names": table(numbered(lambda n: f"image_{n}.jpg")),
    "label column": table([[*NAMES, "label"], *([*row, 3] for row in ROWS)]),
    "rows in reverse": table([["frame", *NAMES], *numbered()[::-1]]),
    "all x, then y, then z": reordered(
        [3 * joint + axis for axis in range(3) for joint in range(20)]
    ),
    "sorted by name": reordered(np.argsort(NAMES)),
    "x0 y0 z0": table([[f"{axis}{joint}" for joint in range(20) for axis in "XYZ"], *ROWS]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, variant):
    (tmp_path / "clip.CSV").write_bytes(VARIANTS[variant].encode())
    np.testing.assert_allclose(simba.read(tmp_path / "clip.CSV")[0].keypoints, CLIP, atol=1e-6)


def test_and_gives_the_same_prediction(trained, tmp_path):
    for number, text in enumerate([table(), *VARIANTS.values()]):
        (tmp_path / f"{number}.csv").write_bytes(text.encode())
    rows = cli("predict", trained, tmp_path, "--precision", "fp32").stdout.splitlines()[1:]
    scores = np.array([row.split(",")[2:] for row in rows], float)
    assert len(scores) == len(VARIANTS) + 1 and np.ptp(scores, axis=0).max() < 1e-5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (table([NAMES]), "no rows of numbers"),
        (table()[:-200], "values at line 12, but 60 elsewhere"),
        (table() + "0.12,0.", "2 values at line 13"),
        (table().replace(ROWS[3][5], "oops", 1), "'oops' at line 4"),
        (table([row[:59] for row in ROWS]), "59 values a frame.*--layout"),
        (table([["person", *NAMES], *numbered(lambda n: n * n % 5)]), "a row for each person"),
        (table().encode("utf-16").decode("latin1"), "save it as CSV in UTF-8"),
        (table([row[21:] + row[:21] for row in ROWS]), "not have the bones of kinect_v1"),
    ],
    ids=lambda value: value[:20] if len(value) < 50 else "",
)
def test_a_bad_table_is_named_with_its_cause(tmp_path, text, message):
    (tmp_path / "clip.csv").write_bytes(text.encode("latin1"))
    with pytest.raises(SimbaError, match=rf"clip\.csv .*{message}"):
        simba.read(tmp_path / "clip.csv")


def test_empty_cells_are_undetected_joints(tmp_path):
    rows = [[*row[:57], "", "", ""] for row in ROWS]
    rows[5][:3] = ["", "NaN", ""]
    (tmp_path / "clip.csv").write_text(table(rows))
    keypoints = simba.read(tmp_path / "clip.csv")[0].keypoints[:, 0]
    np.testing.assert_allclose(keypoints[5, 0], (CLIP[4, 0, 0] + CLIP[6, 0, 0]) / 2, atol=1e-6)
    np.testing.assert_array_equal(keypoints[:, 19], keypoints[:, 18])


def test_real_mediapipe_tables(unpacked):
    swing = unpacked("formats") / "mediapipe_bodyswing.txt"
    keypoints = simba.read(swing)[0].keypoints
    np.testing.assert_allclose(
        keypoints,
        np.loadtxt(swing, delimiter=",", skiprows=1)[:, 1:].reshape(-1, 1, 33, 4)[..., :3],
        atol=1e-6,
    )
    stills = simba.read(unpacked("formats") / "mediapipe_still_images.csv")[0].keypoints
    assert stills.shape == (11, 1, 33, 3) and stills[0, 0, 0, 0] == np.float32(435.04413)


def test_real_two_person_table_with_its_own_layout(unpacked, tmp_path):
    (tmp_path / "sbu.yaml").write_text(f"joints: {list(range(15))}\nparents: {[0, *range(14)]}")
    path = unpacked("sbu") / "s01s02/01/001/skeleton_pos.txt"
    clip = simba.read(path, layout=tmp_path / "sbu.yaml")[0]
    np.testing.assert_allclose(
        clip.keypoints, np.loadtxt(path, delimiter=",")[:, 1:].reshape(-1, 2, 15, 3), atol=1e-6
    )


def test_a_long_table_is_read_in_chunks_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr("simba.data.readers.table_text.HEAD_BYTES", 3000)
    monkeypatch.setattr("simba.data.readers.table_text.CHUNK_BYTES", 700)
    monkeypatch.setattr("simba.data.scratch.BYTES_IN_MEMORY", 1000)
    (path := tmp_path / "clip.csv").write_text(VARIANTS["rows in reverse"])
    np.testing.assert_allclose(simba.read(path)[0].keypoints, CLIP, atol=1e-6)
    path.write_text(table([NAMES, *ROWS]).replace(ROWS[10][5], "note", 1))
    with pytest.raises(simba.SimbaError, match="'note' at line 12"):
        simba.read(path)


def test_a_row_of_units_is_no_frame_and_a_missing_z_is_no_2d_clip(tmp_path):
    path = tmp_path / "clip.csv"
    path.write_text(table([NAMES, ["-"] * len(NAMES), *ROWS]))
    np.testing.assert_allclose(simba.read(path)[0].keypoints, CLIP, atol=1e-6)
    path.write_text(table([row[:-1] for row in (NAMES, *ROWS)]))
    with pytest.raises(simba.SimbaError, match="none for right_foot"):
        simba.read(path)
