"""Clips in `.npy` files: one in a file, one in a folder of frames, or many beside their labels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from simba.data.clips import MAX_FRAMES, MAX_PERSONS
from simba.data.description import Axis, needs_describing, picked
from simba.data.folders_and_zips import File
from simba.data.pending import Options
from simba.data.readers.arrays import npy_mapper, read_header, read_npy, without_trailing_zeros
from simba.data.readers.column_names import SPLITS, label_text
from simba.data.scratch import Kept, Scratch
from simba.data.takes import COLUMNS, Form, Grid, Take
from simba.errors import SimbaError
from simba.layouts import LAYOUTS

MAX_ARRAY_BYTES = 2**40
_ORDER: tuple[Axis, ...] = ("clip", "frame", "person", "joint", "value")
_CLIPS = re.compile(r"(?<![a-z])(x|data|features|keypoints|sequences)(?![a-z])", re.IGNORECASE)
# MediaPipe Holistic's widths: the values of a pose's joint, and the points of the face.
_HOLISTIC = {258: (4, 0), 1662: (4, 468), 1692: (4, 478), 225: (3, 0), 1629: (3, 468)}
_POSE, _HANDS = 33, 42


def shape_of(file: File) -> tuple[int, ...]:
    with file.opened(MAX_ARRAY_BYTES) as stream:
        return read_header(stream, file.size).shape


def is_frame(file: File) -> bool:
    try:
        shape = shape_of(file)
    except SimbaError:
        return False
    return len(shape) == 1 or (len(shape) == 2 and shape[1] <= 4 and 8 < shape[0] < 600)


def are_labels(file: File) -> bool:
    """False of a clip that only happens to be called `y`."""
    try:
        return len(shape_of(file)) < 3
    except SimbaError:
        return True  # Text, or a file whose fault is reported with its clips.


def label_names(file: File) -> list[str]:
    """What the labels of `X_train.npy` and the like would be called."""
    names = (_CLIPS.sub(word, file.base, count=1) for word in ("y", "Y", "labels", "label"))
    return [name for name in names if name != file.base and file.suffix == ".npy"]


def _holistic(values: np.ndarray) -> np.ndarray:
    """The pose and the hands, as x, y, z and a visibility."""
    size, _ = _HOLISTIC[values.shape[-1]]
    points = np.ones((len(values), _POSE + _HANDS, 4), np.float32)
    points[:, :_POSE, :size] = values[:, : _POSE * size].reshape(len(values), _POSE, size)
    points[:, _POSE:, :3] = values[:, -3 * _HANDS :].reshape(len(values), _HANDS, 3)
    return points.reshape(len(values), -1)


def _is_holistic(width: int, options: Options) -> bool:
    told = options.wanted_layout
    return width in _HOLISTIC and (told is None or told.name in ("mediapipe33", "holistic75"))


def _picks(width: int, options: Options) -> list[int]:
    return picked(options.description.keypoints, [""] * width)


def _form(shape: tuple[int, ...], options: Options) -> Form:
    """Of (frames, numbers) or (frames, persons, joints, values)."""
    if not 1 <= shape[0] <= MAX_FRAMES:
        raise SimbaError(f"has {shape[0]:,} frames; a clip has 1 to {MAX_FRAMES:,}")
    if len(shape) == 4:
        columns = tuple(kind for kind in COLUMNS if len(kind) == shape[3])
        return Form(shape[2] * shape[3], columns, shape[2])
    if picks := _picks(shape[1], options):
        return Form(len(picks))
    if not _is_holistic(shape[1], options):
        return Form(shape[1], bare=True)
    note = "This is MediaPipe Holistic. Its face is unused; --layout holistic75 adds its hands."
    joints, pose = LAYOUTS["holistic75"].joints, LAYOUTS["mediapipe33"]
    return Form(4 * len(joints), ("xyzc",), len(joints), joints, layout=pose, notes=(note,))


def _grid(kept: Kept, clip: int | None, options: Options) -> Grid:
    values = kept()[0] if clip is None else without_trailing_zeros(kept()[clip])
    if values.ndim == 4:
        return Grid(values.reshape(*values.shape[:2], -1))
    if picks := _picks(values.shape[1], options):
        return Grid(values[:, None, picks])
    return Grid((_holistic(values) if _is_holistic(values.shape[1], options) else values)[:, None])


def _axes_of(shape: tuple[int, ...], labelled: bool) -> Sequence[Axis] | None:
    of_joints = len(shape) > 2 and 2 <= shape[-1] <= 4
    if len(shape) == 5:
        is_st_gcn = shape[1] in (2, 3) and not (of_joints and shape[3] > 4 < shape[1])
        return ("clip", "value", "frame", "joint", "person") if is_st_gcn else _ORDER
    if len(shape) == 4 and of_joints:
        many = labelled or shape[1] > MAX_PERSONS
        return ("clip", "frame", "joint", "value") if many else _ORDER[1:]
    if len(shape) == 3 and (labelled or shape[1] > MAX_PERSONS) and shape[2] > 25:
        return "clip", "frame", "value"
    if labelled and len(shape) in (2, 3):
        raise SimbaError(
            f"has a label for each of its {shape[0]} poses, so it holds labelled samples and not "
            "a clip. Simba needs motion: save (clips, frames, joints, values)"
        )
    if len(shape) == 3 and of_joints:
        return "frame", "joint", "value"
    return ("frame", "value") if len(shape) == 2 else None


def _in_order(array: np.ndarray, axes: Sequence[Axis] | None) -> np.ndarray:
    """As (clips, frames, numbers) or (clips, frames, persons, joints, values)."""
    valid = axes and len(set(axes)) == len(axes) == array.ndim and {"frame", "value"} <= set(axes)
    if not axes or not valid or not array.size or (
        "joint" in axes and not 2 <= array.shape[axes.index("value")] <= 4
    ):  # fmt: skip
        raise needs_describing(
            f"is an array of shape {array.shape}, not (frames, joints, values), with or without "
            "persons after the frames. Name its axes: clip, frame, person, joint and value",
            {"axes": list(_ORDER[-array.ndim :] if array.ndim else _ORDER)},
        )
    every = [*axes, *(axis for axis in _ORDER if axis not in axes)]
    array = array.reshape(*array.shape, *[1] * (5 - array.ndim)).transpose(
        [*map(every.index, _ORDER)]
    )
    return array if "joint" in axes else array.reshape(*array.shape[:2], -1)


def _labels(file: File, count: int) -> list[str | None]:
    try:
        labels = read_npy(file.read(), text=True)
    except SimbaError as error:
        raise SimbaError(f"has its labels in {file.base}, which {error}") from None
    if labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind not in "US":
        labels = labels.argmax(1) if (labels.sum(1) == 1).all() else labels
    if labels.size != count:
        raise SimbaError(f"has {count} clips, but {file.base} has the shape {labels.shape}")
    return [label_text(label) for label in labels.ravel().astype(str).tolist()]


def _takes(
    origin: str, array: np.ndarray, kept: Kept, axes: Sequence[Axis] | None, options: Options
) -> list[Take]:
    clips = _in_order(array, axes)
    form, persons = _form(clips.shape[1:], options), clips.shape[2] if clips.ndim == 5 else 1
    load = partial(_grid, lambda: _in_order(kept(), axes), options=options)
    if "clip" not in (axes or ()):
        return [Take(origin, form, partial(load, None), persons=persons)]
    form = replace(form, notes=(*form.notes, f"The array's axes are {', '.join(axes or ())}."))
    return [
        Take(f"{origin}: {n}", form, partial(load, n), str(n), persons) for n in range(len(clips))
    ]


def array_takes(file: File, labels: File | None, options: Options, scratch: Scratch) -> list[Take]:
    shape, given = shape_of(file), options.description
    axes = given.axes or _axes_of(shape, labels is not None)
    if file.archive is None and all(shape) and "clip" in (axes or ()):
        kept = npy_mapper(Path(str(file)))
    else:
        kept = scratch.keep(read_npy(file.read()))
    if len(shape) == 2 and (
        given.label or given.clip or given.frame or given.person or given.joint
    ):
        from simba.data.readers.table import takes_of_table
        from simba.data.readers.table_values import array_table

        return takes_of_table(array_table(kept()), str(file), options, scratch)
    takes = _takes(str(file), kept(), kept, axes, options)
    words = re.findall("[a-z]+", file.base.lower()) if len(takes) > 1 else []
    splits = tuple(SPLITS[word] for word in words if word in SPLITS)[:1]
    names = _labels(labels, len(takes)) if labels else [None] * len(takes)
    return [replace(take, label=n, splits=splits) for take, n in zip(takes, names, strict=True)]


def frames_take(origin: str, files: dict[int, File], options: Options, scratch: Scratch) -> Take:
    frames = []
    for number in sorted(files):
        try:
            frames.append(read_npy(files[number].read()))
        except SimbaError as error:
            raise SimbaError(f"has a bad frame, {files[number].base}: it {error}") from None
        if frames[-1].shape != frames[0].shape:
            raise SimbaError(f"has frames of the shapes {frames[0].shape} and {frames[-1].shape}")
    kept = scratch.keep(array := np.array(frames, np.float32))
    (take,) = _takes(origin, array, kept, _axes_of(array.shape, False), options)
    form = replace(take.form, notes=("Each .npy file is a frame.", *take.form.notes))
    return replace(
        take, form=form, load=lambda: take.load()._replace(frames=np.array(sorted(files)))
    )
