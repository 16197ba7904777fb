"""Lays out SBU and UTKinect as a user's own clips."""

import zipfile
from pathlib import Path

import numpy as np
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


def _archive(name: str) -> zipfile.Path:
    return zipfile.Path(REFERENCE_FOLDER / "data" / f"{name}.zip", f"{name}/")


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def write_sbu(folder: Path) -> list[list[str]]:
    """Writes `clips` and `sbu.yaml`, and gives each fold's test globs."""
    pairs = sorted((pair for pair in _archive("sbu").iterdir()), key=lambda pair: pair.name)
    for pair in pairs:
        for action in pair.iterdir():
            for take in action.iterdir():
                name = f"clips/{action.name}/{pair.name}_{take.name}.txt"
                _write(folder / name, (take / "skeleton_pos.txt").read_bytes())
    _write(folder / "sbu.yaml", yaml.safe_dump(SBU_LAYOUT).encode())
    return [[f"{pairs[place - 1].name}_*" for place in fold] for fold in SBU_FOLDS]


def write_utkinect(folder: Path) -> dict[str, list[tuple[str, int, int]]]:
    """Writes `clips` and `recordings`, and gives each action's first and last row."""
    archive, actions = _archive("utkinect"), {}
    for line in (archive / "actionLabel.txt").read_text().splitlines():
        name, *numbers = line.replace(":", " ").split() or [""]
        if name and not numbers:
            recording, text = name, (archive / f"joints_{name}.txt").read_bytes()
            rows, frames = text.splitlines(), np.loadtxt(text.splitlines(), usecols=0)
            _write(folder / f"recordings/{name}.txt", text)
            actions[name] = []
        elif numbers and "NaN" not in numbers:
            inside = np.flatnonzero((frames >= int(numbers[0])) & (frames <= int(numbers[1])))
            _write(folder / f"clips/{name}/{recording}.txt", b"\n".join(rows[n] for n in inside))
            actions[recording].append((name, int(inside[0]), int(inside[-1])))
    return actions
