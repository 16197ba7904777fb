"""ST-GCN and 2s-AGCN pairs: `<split>_data[_joint].npy` beside `<split>_label.pkl`."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from simba.data.cleaning import fill_undetected
from simba.data.clips import Clip, Signature, normalisation_of
from simba.data.pending import Job, Options, PendingClips
from simba.data.readers.arrays import read_header, read_pickle, without_trailing_zeros
from simba.data.readers.field_formats import classes_for, label_from, layout_for
from simba.errors import SimbaError

OPENPOSE_JOINTS = 18  # These files hold x, y and a confidence, scaled to the image.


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


def _values(stored: np.ndarray) -> np.ndarray:
    return _without_loop(without_trailing_zeros(stored.transpose(1, 3, 2, 0)))


def _clip(name: str, label: int | None, split: str, stored: np.ndarray, kind: Signature) -> Clip:
    columns = "xyc" if len(stored) > kind.coordinates else "xyz"[: kind.coordinates]
    keypoints = fill_undetected(_values(stored)[:, : kind.persons], columns, kind.layout)
    return Clip(name, label, keypoints, (split,))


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
    scored = options.columns == "xyc" if options.columns else shape[3] == OPENPOSE_JOINTS
    coordinates = 2 if scored else shape[1]
    found = filter(None, (normalisation_of(_values(stored)) for stored in clips))
    signature = Signature.parse(
        {
            "layout": layout_for(path, shape[3], coordinates, options),
            "persons": options.persons or shape[4],
            "coordinates": coordinates,
            "normalisation": "scaled to the image" if scored else next(found, "raw"),
        },
        path,
    )
    jobs = [
        Job(f"{path}: {name}", partial(_clip, name, label, split, stored, signature))
        for name, label, stored in zip(names, labels, clips, strict=True)
    ]
    return PendingClips(
        str(path), signature, classes_for(label_path, names, labels), jobs, len(jobs)
    )
