"""The annotation pickles of PYSKL and MMAction2, in 2D and 3D."""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simba.data.clips import MAX_PERSONS
from simba.data.pending import Options, PendingClips
from simba.data.readers.arrays import read_pickle
from simba.data.readers.field_formats import label_from, numbered_source
from simba.data.takes import Form, Grid, Take
from simba.errors import SimbaError


def _grid(values: np.ndarray, scores: Any) -> Grid:
    if not values.size:
        raise SimbaError("shows no person")
    if scores is not None:
        if np.shape(scores) != values.shape[:3]:
            raise SimbaError(f"has scores of shape {np.shape(scores)}, not {values.shape[:3]}")
        values = np.concatenate([values, np.expand_dims(scores, -1)], -1)
    return Grid(values.swapaxes(0, 1).reshape(values.shape[1], len(values), -1))


def _take(path: Path, entry: dict[str, Any], splits: dict[str, list[str]]) -> Take:
    name, values, scores = str(entry["frame_dir"]), entry["keypoint"], entry.get("keypoint_score")
    persons, _, joints, size = values.shape
    if values.dtype.kind not in "fiu" or not 2 <= size <= 4:
        raise ValueError(f"{name} has keypoints of shape {values.shape}")
    columns = {2: ("xy",), 3: ("xyc", "xyz"), 4: ("xyzc",)}[size]
    if scores is not None:
        columns = (f"{'xyz'[:size]}c",)
    form = Form(joints * len(columns[0]), columns, joints, is_a_motion=True)
    return Take(
        f"{path}: {name}", form, partial(_grid, values, scores), name, persons,
        label=label_from(entry.get("label")), splits=tuple(splits[name]),
    )  # fmt: skip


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
        takes = [_take(path, entry, splits) for entry in entries]
        most = max(take.persons for take in takes)
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        raise SimbaError(
            f"{path} is not a PYSKL or MMAction2 pickle, whose `annotations` each have "
            f"`frame_dir`, `label` and a 4-D `keypoint` ({error!r})."
        ) from None
    if most > MAX_PERSONS and not options.persons:
        raise SimbaError(f"{path} has up to {most} persons. Keep the first few with --persons.")
    return numbered_source(str(path), takes, options)
