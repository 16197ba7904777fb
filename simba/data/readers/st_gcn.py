"""ST-GCN and 2s-AGCN pairs: `<split>_data[_joint].npy` beside `<split>_label.pkl`."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from simba.data.interpretations import plausible
from simba.data.pending import Options, PendingClips
from simba.data.readers.arrays import read_header, read_pickle, without_trailing_zeros
from simba.data.readers.field_formats import label_from, numbered_source
from simba.data.takes import Form, Grid, Take
from simba.errors import SimbaError

CLIPS_EXAMINED = 8
WITHIN_THE_IMAGE = 1.5


def data_file_for(path: Path) -> Path | None:
    """The joints of the pair that `path` is one half of."""
    match = re.fullmatch(r"(.+)_(label\.pkl|data\.npy|data_(\w+)\.npy)", path.name)
    if not match or not path.with_name(f"{match[1]}_label.pkl").is_file():
        return None
    if match[3] not in (None, "joint"):
        raise SimbaError(f"{path} holds a derived stream. Give {match[1]}_data_joint.npy instead.")
    halves = (path.with_name(f"{match[1]}_{name}.npy") for name in ("data_joint", "data"))
    return next(filter(Path.is_file, halves), None)


def _without_loop(clip: np.ndarray) -> np.ndarray:
    """2s-AGCN pads a clip by playing it again."""
    for period in np.flatnonzero((clip == clip[0]).all((1, 2, 3)))[1:]:
        if np.array_equal(clip[period:], clip[:-period]):
            return clip[:period]
    return clip


def _grid(stored: np.ndarray) -> Grid:
    values = _without_loop(without_trailing_zeros(stored.transpose(1, 3, 2, 0)))
    return Grid(values.reshape(*values.shape[:2], -1))


def _form(clips: np.ndarray, options: Options) -> Form:
    """The third channel is a confidence wherever it can be one, as in the files of Kinetics."""
    size, joints = clips.shape[1], clips.shape[3]
    values = np.moveaxis(clips[:: max(1, len(clips) // CLIPS_EXAMINED)], 1, -1)
    columns = options.columns or ("xyc" if size == 3 and plausible(values, "xyc") else "xyz"[:size])
    scaled = columns == "xyc" and np.abs(np.nan_to_num(values[..., :2])).max() <= WITHIN_THE_IMAGE
    return Form(
        joints * size, (columns,), joints, is_a_motion=True,
        normalisation="scaled to the image" if scaled else None,
    )  # fmt: skip


def st_gcn_source(path: Path, options: Options) -> PendingClips:
    split = path.name.rpartition("_data")[0]
    label_path = path.with_name(f"{split}_label.pkl")
    try:
        names, labels = read_pickle(label_path)
        names, labels = [str(name) for name in names], [label_from(label) for label in labels]
    except (TypeError, ValueError) as error:
        raise SimbaError(f"{label_path} must hold (names, labels): {error}.") from None
    try:
        with path.open("rb") as file:
            shape = read_header(file, path.stat().st_size).shape
    except SimbaError as error:
        raise SimbaError(f"{path} {error}.") from None
    if (
        len(shape) != 5
        or 0 in shape
        or shape[1] not in (2, 3)
        or {len(names), len(labels)} != {shape[0]}
    ):
        raise SimbaError(
            f"{path} has shape {shape}, not ({len(labels)} clips, 3, frames, joints, persons)."
        )
    clips = np.load(path, mmap_mode="r")
    form = _form(clips, options)
    takes = [
        Take(
            f"{path}: {name}",
            form,
            partial(_grid, stored),
            name,
            shape[4],
            label=label,
            splits=(split,),
        )
        for name, label, stored in zip(names, labels, clips, strict=True)
    ]
    return numbered_source(str(path), takes, options)
