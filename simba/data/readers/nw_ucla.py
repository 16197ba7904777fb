"""NW-UCLA (Wang et al. 2014): one JSON file for each clip."""

import re
from contextlib import suppress
from functools import partial

import numpy as np
from pydantic_core import from_json

from simba.data.clips import Clip, Signature
from simba.data.folders_and_zips import File
from simba.data.pending import Job, PendingClips
from simba.errors import SimbaError
from simba.layouts import LAYOUTS

CLASSES = (
    "pick up with one hand", "pick up with two hands", "drop trash", "walk around", "sit down",
    "stand up", "donning", "doffing", "throw", "carry",
)  # fmt: skip
SIGNATURE = Signature(layout=LAYOUTS["kinect_v1"], persons=1, coordinates=3)


def is_nw_ucla(file: File) -> bool:
    with suppress(SimbaError):
        return file.suffix == ".json" and (has_official_name(file) or b'"skeletons"' in file.read())
    return False


def has_official_name(file: File) -> bool:
    return re.fullmatch(r"a\d\d_s\d\d_e\d\d_v\d\d\.json", file.base.lower()) is not None


def _load(file: File) -> Clip:
    try:
        record = from_json(file.read())
        keypoints, label = np.array(record["skeletons"], np.float32), record.get("label")
    except (ValueError, KeyError, TypeError) as error:
        raise SimbaError(f"is not an NW-UCLA clip with `skeletons` ({error})") from None
    if keypoints.shape[1:] != SIGNATURE.frame_shape[1:]:
        raise SimbaError(f"has skeletons of shape {keypoints.shape}, not (frames, 20, 3)")
    if label is not None and label not in range(1, len(CLASSES) + 1):
        raise SimbaError(f"has the label {label!r}; NW-UCLA's run from 1 to {len(CLASSES)}")
    name = file.base[: -len(".json")]
    splits = ("test" if name.endswith("03") else "train",) if has_official_name(file) else ()
    return Clip(name, None if label is None else int(label) - 1, keypoints[:, None], splits)


def nw_ucla_source(name: str, files: list[File]) -> PendingClips:
    jobs = [Job(str(file), partial(_load, file)) for file in files]
    return PendingClips(name, SIGNATURE, CLASSES, jobs, len(jobs))
