"""The prepared data set: one uncompressed zip whose keypoints are memory-mapped in place."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from simba.data.clips import Signature
from simba.data.dataset import KEYPOINT_TYPE, Catalogue, Dataset, write_keypoints
from simba.data.source import Source
from simba.data.splits import with_test_globs
from simba.errors import SimbaError
from simba.files import atomic_path
from simba.schema import Versioned

# With a 14-letter name and a zip64 header, the first member's data is aligned at byte 64.
_KEYPOINTS, _KEYPOINTS_AT = "keypoints.data", 64
_HEADER = "simba.json"


class _Header(Versioned):
    signature: Signature
    classes: list[str]
    names: list[str]
    labels: list[int]
    lengths: list[int]
    fingerprints: list[int]
    splits: dict[str, list[int]]
    skipped: list[str]


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_KEYPOINTS_AT)
    return start.startswith(b"PK") and _KEYPOINTS.encode() in start


def write_store(source: Source, path: Path, test_globs: Sequence[str] = ()) -> Catalogue:
    if path.exists() and not is_store(path):
        raise SimbaError(f"{path} exists and is not a prepared data set. Choose another --out.")
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        with archive.open(_KEYPOINTS, "w", force_zip64=True) as member:
            catalogue = with_test_globs(write_keypoints(source, member), test_globs)
        splits = {split: clips.tolist() for split, clips in catalogue.splits.items()}
        fields = {
            k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in vars(catalogue).items()
        }
        archive.writestr(
            _HEADER, _Header.model_validate(fields | {"splits": splits}).model_dump_json()
        )
    return catalogue


def _read_catalogue(file: BinaryIO, path: Path) -> Catalogue:
    damaged = SimbaError(f"{path} is cut off or damaged. Run simba prepare again.")
    try:
        with zipfile.ZipFile(file) as archive:
            header = _Header.from_json(archive.read(_HEADER), path)
            member = archive.getinfo(_KEYPOINTS)
    except (zipfile.BadZipFile, KeyError):
        raise damaged from None
    values = sum(header.lengths) * np.prod(header.signature.frame_shape)
    if member.compress_size != values * KEYPOINT_TYPE.itemsize:
        raise damaged
    return Catalogue(
        header.signature, header.classes, header.names, np.array(header.labels),
        np.array(header.lengths), np.array(header.fingerprints, np.uint64),
        {split: np.array(clips, int) for split, clips in header.splits.items()}, header.skipped,
    )  # fmt: skip


def open_store(path: Path) -> Dataset:
    with path.open("rb") as file:  # Once, because `simba prepare` may replace it meanwhile.
        return Dataset(str(path), _read_catalogue(file, path), file, _KEYPOINTS_AT)
