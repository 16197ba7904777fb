"""CTR-GCN's `.npz` files of cleaned NTU clips, read one clip at a time."""

import zipfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from simba.data.clips import MAX_FRAMES, Clip
from simba.data.folders_and_zips import open_zip
from simba.data.pending import Job, PendingClips
from simba.data.readers import ntu
from simba.data.readers.arrays import read_header, read_npy, without_trailing_zeros
from simba.errors import SimbaError

ROW_WIDTH = 150


def _clip(name: str, label: int, split: str, rows: np.ndarray) -> Clip:
    keypoints = without_trailing_zeros(rows).astype(np.float32).reshape(-1, 2, 25, 3)
    # NTU 120's files repeat a lone person; a model's preprocessing does that again if it must.
    if np.array_equal(keypoints[:, 0], keypoints[:, 1]):
        keypoints[:, 1] = 0
    return Clip(name, label, keypoints, (split,))


def _jobs(path: Path, archive: zipfile.ZipFile, labels: dict[str, np.ndarray]) -> Iterator[Job]:
    try:
        for split, one_hot in labels.items():
            member = archive.getinfo(f"x_{split}.npy")
            with archive.open(member) as file:
                shape, fortran_order, dtype = read_header(file, member.file_size)
                if fortran_order or (shape[0], *shape[2:]) != (len(one_hot), ROW_WIDTH):
                    raise SimbaError(f"has x_{split} of shape {shape}, not (clips, frames, 150)")
                if not 1 <= shape[1] <= MAX_FRAMES:
                    raise SimbaError(f"has {shape[1]:,} frames; a clip has 1 to {MAX_FRAMES:,}")
                for number, label in enumerate(one_hot.argmax(1).tolist()):
                    rows = np.frombuffer(file.read(shape[1] * ROW_WIDTH * dtype.itemsize), dtype)
                    name = f"{split}/{number:06}"
                    load = partial(_clip, name, label, split, rows.reshape(shape[1:]))
                    yield Job(f"{path}: {name}", load)
    except SimbaError as error:
        raise SimbaError(f"{path} {error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise SimbaError(f"{path} is damaged ({error}).") from None


def ctr_gcn_source(path: Path) -> PendingClips | None:
    """None for any other `.npz`."""
    archive = open_zip(path)
    members = set(archive.namelist())
    splits = [s for s in ("train", "test") if {f"x_{s}.npy", f"y_{s}.npy"} <= members]
    try:
        labels = {split: read_npy(archive.read(f"y_{split}.npy"), text=True) for split in splits}
    except (SimbaError, zipfile.BadZipFile, zlib.error) as error:
        raise SimbaError(f"{path} has damaged labels: {error}.") from None
    widths = {one_hot.shape[1:] for one_hot in labels.values()}
    if widths not in ({(60,)}, {(120,)}):
        return None
    classes, count = ntu.CLASSES[: widths.pop()[0]], sum(map(len, labels.values()))
    return PendingClips(str(path), ntu.SIGNATURE, classes, _jobs(path, archive, labels), count)
