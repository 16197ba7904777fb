"""The prepared data set: one uncompressed zip whose keypoints are memory-mapped in place.

Each clip's fingerprint is its checksum, and the zip's comment holds that of all other bytes.
"""

import os
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, ClassVar

import numpy as np

from simba import checksum
from simba.data.clips import Signature
from simba.data.dataset import KEYPOINT_TYPE, Catalogue, Dataset, write_keypoints
from simba.data.groups import GROUP_TAG, group_names
from simba.data.pending import PendingClips
from simba.data.splits import with_test_globs
from simba.errors import SimbaError
from simba.files import atomic_path, check_replaceable
from simba.schema import Versioned

# With a 14-letter name and a zip64 header, the first member's data is aligned at byte 64.
_KEYPOINTS, _KEYPOINTS_AT = "keypoints.data", 64
_HEADER = "simba.json"
VERIFIED_AT_ONCE_BYTES = 2**28  # More would slow the start.


class _Header(Versioned):
    format: int = 3
    checksum_since: ClassVar[int] = 2
    signature: Signature
    classes: list[str]
    names: list[str]
    labels: list[int]
    lengths: list[int]
    fingerprints: list[int]
    splits: dict[str, list[int]]
    skipped: list[str]
    notes: tuple[str, ...] = ()
    tags: dict[str, list[str]] = {}  # noqa: RUF012
    rates: tuple[float | None, ...] = ()


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_KEYPOINTS_AT)
    return start.startswith(b"PK") and _KEYPOINTS.encode() in start


def write_store(
    source: PendingClips, path: Path, test_globs: Sequence[str] = (), group: str | None = None
) -> Catalogue:
    check_replaceable(path, is_store)
    with atomic_path(path) as partial, partial.open("w+b") as file:
        with zipfile.ZipFile(file, "w") as archive:
            with archive.open(_KEYPOINTS, "w", force_zip64=True) as member:
                catalogue = with_test_globs(write_keypoints(source, member), test_globs)
            if names := group_names(catalogue, group):
                catalogue.tags[GROUP_TAG] = names
            archive.writestr(_HEADER, _header_of(catalogue).model_dump_json())
            archive.comment = checksum.PLACEHOLDER.encode()
        content = checksum.sealed(_around_the_keypoints(file, archive.getinfo(_KEYPOINTS)))
        file.seek(-len(archive.comment), os.SEEK_END)
        file.write(content[-len(archive.comment) :])
    return catalogue


def _header_of(catalogue: Catalogue) -> _Header:
    splits = {split: clips.tolist() for split, clips in catalogue.splits.items()}
    fields = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in vars(catalogue).items()}
    return _Header.model_validate(fields | {"splits": splits})


def _around_the_keypoints(file: BinaryIO, member: zipfile.ZipInfo) -> bytes:
    file.seek(0)
    start = file.read(_KEYPOINTS_AT)
    file.seek(member.compress_size, os.SEEK_CUR)
    return start + file.read()


def open_store(path: Path) -> Dataset:
    damaged = SimbaError(f"{path} is cut off or damaged. Run simba prepare again.")
    with path.open("rb") as file:  # Once, because `simba prepare` may replace it meanwhile.
        try:
            with zipfile.ZipFile(file) as archive:
                member = archive.getinfo(_KEYPOINTS)
                verified = checksum.verify(_around_the_keypoints(file, member), path)
                header = _Header.from_json(archive.read(_HEADER), path, verified)
        except (zipfile.BadZipFile, KeyError, ValueError, RuntimeError, OSError, EOFError):
            raise damaged from None
        values = sum(header.lengths) * np.prod(header.signature.frame_shape)
        if member.compress_size != values * KEYPOINT_TYPE.itemsize:
            raise damaged
        catalogue = Catalogue(
            header.signature, header.classes, header.names, np.array(header.labels),
            np.array(header.lengths), np.array(header.fingerprints, np.uint64),
            {split: np.array(clips, int) for split, clips in header.splits.items()}, header.skipped,
            header.notes, header.tags, header.rates,
        )  # fmt: skip
        small = member.compress_size <= VERIFIED_AT_ONCE_BYTES
        dataset = Dataset(str(path), catalogue, file, _KEYPOINTS_AT, verified=small)
    if small and zlib.crc32(dataset.table.data) != member.CRC:
        raise damaged
    return dataset
