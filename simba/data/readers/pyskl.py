"""The annotation pickles of PYSKL and MMAction2, in 2D and 3D."""

from collections import Counter, defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simba.data.cleaning import fill_undetected
from simba.data.clips import MAX_PERSONS, Clip, Signature
from simba.data.pending import Job, Options, PendingClips
from simba.data.readers.arrays import read_pickle
from simba.data.readers.field_formats import classes_for, label_from, layout_for
from simba.errors import SimbaError


def _clip(
    entry: dict[str, Any], label: int | None, splits: list[str], signature: Signature
) -> Clip:
    values, scores = entry["keypoint"], entry.get("keypoint_score")
    if values.dtype.kind not in "fiu" or values.shape[2:] != signature.frame_shape[1:]:
        raise SimbaError(f"has keypoints of shape {values.shape}, unlike the other clips")
    if not values.size:
        raise SimbaError("shows no person")
    columns = "xyz"[: signature.coordinates]
    if scores is not None:
        if np.shape(scores) != values.shape[:3]:
            raise SimbaError(f"has scores of shape {np.shape(scores)}, not {values.shape[:3]}")
        values, columns = np.concatenate([values, np.expand_dims(scores, -1)], -1), f"{columns}c"
    values = values[: signature.persons].swapaxes(0, 1)
    keypoints = fill_undetected(values, columns, signature.layout)
    return Clip(str(entry["frame_dir"]), label, keypoints, tuple(splits))


def pyskl_source(path: Path, options: Options) -> PendingClips:
    content = read_pickle(path)
    try:
        if isinstance(content, dict) and "annotations" not in content:
            content = [content]  # MMAction2 also saves single clips.
        entries = content if isinstance(content, list) else content["annotations"]
        splits = defaultdict(list)
        for split, members in ({} if entries is content else content.get("split", {})).items():
            for member in members:
                splits[str(member)].append(str(split))
        names = [str(entry["frame_dir"]) for entry in entries]
        labels = [label_from(entry.get("label")) for entry in entries]
        shapes = [entry["keypoint"].shape for entry in entries]
        joints, coordinates = Counter(shape[2:] for shape in shapes).most_common(1)[0][0]
        most = max(shape[0] for shape in shapes if len(shape) == 4)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise SimbaError(
            f"{path} is not a PYSKL or MMAction2 pickle, whose `annotations` each have "
            f"`frame_dir`, `label` and a 4-D `keypoint` ({error!r})."
        ) from None
    persons = options.persons or most
    if persons > MAX_PERSONS:
        raise SimbaError(f"{path} has up to {most} persons. Keep the first few with --persons.")
    layout = layout_for(path, joints, coordinates, options)
    signature = Signature.parse(
        {"layout": layout, "persons": persons, "coordinates": coordinates}, path
    )
    jobs = [
        Job(f"{path}: {name}", partial(_clip, entry, label, splits[name], signature))
        for entry, name, label in zip(entries, names, labels, strict=True)
    ]
    return PendingClips(str(path), signature, classes_for(path, names, labels), jobs, len(jobs))
