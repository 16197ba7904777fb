"""Five public data sets, laid out as a user's own clips, with their test and validation splits."""

import csv
import zipfile
from pathlib import Path
from typing import NamedTuple

import yaml

from benchmarks.reference_data import REFERENCE_FOLDER

SBU_FOLDS = ((1, 9, 15, 19), (5, 7, 10, 16), (2, 3, 20, 21), (4, 6, 8, 11), (12, 13, 14, 17, 18))
_LIMBS = [
    f"{side}_{joint}"
    for limb in ("shoulder elbow hand", "hip knee foot")
    for side in ("left", "right")
    for joint in limb.split()
]
SBU_LAYOUT = {
    "joints": ["head", "neck", "torso", *_LIMBS],
    "parents": [1, 2, 2, 1, 3, 4, 1, 6, 7, 2, 9, 10, 2, 12, 13],
    "mirror": [[joint, joint + 3] for joint in (3, 4, 5, 9, 10, 11)],
    "up": "-y",
}


class PublicSet(NamedTuple):
    path: Path
    reading: dict[str, object]
    """As `simba.read` takes it."""
    tests: list[list[str]]
    """For each fold the globs of its test clips; none where the data has its own."""
    validation: list[str]
    """Training clips that differ from the others as the test clips do."""


def _unpacked(name: str, folder: Path) -> Path:
    if not (folder / name).exists():
        with zipfile.ZipFile(REFERENCE_FOLDER / "data" / f"{name}.zip") as archive:
            archive.extractall(folder)
    return folder / name


def nw_ucla(folder: Path) -> PublicSet:
    return PublicSet(REFERENCE_FOLDER / "data/all_sqe.zip", {}, [[]], ["*_v02"])


def msr_action3d(folder: Path) -> PublicSet:
    own = _unpacked("msr_action3d", folder)
    return PublicSet(own / "clips", {"layout": own / "layout.yaml"}, [[]], ["s07_*", "s09_*"])


def jhmdb(folder: Path) -> PublicSet:
    """Clips of one video have numbers in a row, so the first third of each class validates."""
    own, validation = _unpacked("jhmdb", folder), []
    for action in sorted((own / "clips/train").iterdir()):
        names = sorted((path.stem for path in action.iterdir()), key=lambda n: (len(n), n))
        validation += names[: -(-len(names) // 3)]
    return PublicSet(own / "clips", {"layout": own / "layout.yaml"}, [[]], validation)


def sbu(folder: Path) -> PublicSet:
    own = _unpacked("sbu", folder)
    (folder / "sbu.yaml").write_text(yaml.safe_dump(SBU_LAYOUT))
    pairs = sorted(pair.name for pair in own.iterdir())
    folds = [[f"{pairs[place - 1]}/*" for place in fold] for fold in SBU_FOLDS]
    return PublicSet(own, {"layout": folder / "sbu.yaml", "persons": 2}, folds, folds[1])


def utkinect(folder: Path) -> PublicSet:
    """Whole recordings, and a table of their actions. Subjects 1 to 5 train."""
    own, recording = _unpacked("utkinect", folder), ""
    with (folder / "actions.csv").open("w", newline="") as file:
        (table := csv.writer(file)).writerow(["clip", "label", "start", "end"])
        for line in filter(str.strip, (own / "actionLabel.txt").read_text().splitlines()):
            name, *ends = line.replace(":", " ").split()
            recording = recording if ends else name
            table.writerows([[recording, name, *ends]] if ends else [])
    test = [f"joints_s{subject:02}_*" for subject in range(6, 11)]
    reading: dict[str, object] = {"labels": folder / "actions.csv"}
    return PublicSet(own, reading, [test], ["joints_s04_*", "joints_s05_*"])


PUBLIC_SETS = {make.__name__: make for make in (nw_ucla, msr_action3d, jhmdb, sbu, utkinect)}
