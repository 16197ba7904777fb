"""Works out how the numbers of a frame divide into persons, joints and values."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from simba.data.cleaning import fill_undetected, lead_poses
from simba.data.clips import MAX_PERSONS, Signature, counted, normalisation_of
from simba.data.description import needs_describing
from simba.data.geometry import misfit
from simba.data.joint_names import built_in_named, places_in
from simba.data.pending import Options
from simba.data.takes import Form, Grid
from simba.errors import SimbaError
from simba.layouts import LAYOUTS, Layout

HIGHEST_CONFIDENCE = 1.5  # Heat-map scores can pass 1 a little.
HIGHEST_STATE = 3  # Kinect and COCO give a state in place of a confidence.
SMALLEST_IMAGE = 20  # Coordinates past this are pixels, beside which a value near 1 is no depth.
MOST_SPARE_COLUMNS = 3
_ORDERS = {"joints": "", "axes": ", all x before all y", "rows": ", a row for each joint"}

Order = Literal["joints", "axes", "rows"]


class Way(NamedTuple):
    layout: Layout
    columns: str
    order: Order = "joints"

    @property
    def coordinates(self) -> int:
        return len(self.columns.rstrip("c"))

    def __str__(self) -> str:
        return f"{self.layout.name} as {self.columns}{_ORDERS[self.order]}"


class Reading(NamedTuple):
    way: Way
    values: np.ndarray
    """(frames, persons, joints, columns)"""
    frames: np.ndarray | None
    vouched: bool
    """Names or the format say that these are the layout's joints."""

    def poses(self) -> np.ndarray:
        return lead_poses(self.values, self.way.columns, self.way.layout)

    def misfit(self) -> float | None:
        return 0 if self.vouched else misfit(self.poses(), self.way.layout)

    def filled(self) -> np.ndarray:
        return fill_undetected(self.values, self.way.columns, self.way.layout)

    def keypoints(self, signature: Signature) -> np.ndarray:
        found = normalisation_of(keypoints := self.filled())
        if found and (found == "raw") == (signature.normalisation == "centred on each frame"):
            raise SimbaError(f"is {found}, which does not fit {signature}")
        return keypoints


def plausible(values: np.ndarray, columns: str) -> bool:
    """Whether the numbers allow the last value of each joint to be what `columns` says."""
    if columns == "xy":
        return True
    values = np.nan_to_num(values[:: max(1, len(values) // 100)])
    last = values[..., -1][values[..., 0] != -1]
    low, high = last.min(initial=0), last.max(initial=0)
    is_state = low >= 0 and 0 < high <= HIGHEST_STATE and (last % 1 == 0).all()
    may_be_confidence = is_state or (low >= 0 and high <= HIGHEST_CONFIDENCE)
    if columns == "xyz":
        return not is_state and (not may_be_confidence or values[..., :2].max() < SMALLEST_IMAGE)
    return bool(may_be_confidence)


def _without_edges(grid: Grid, form: Form) -> Iterator[Grid]:
    """Every way to trim counters and empty columns from the edges."""
    if not form.bare:
        yield grid
        return
    values = grid.values[:, 0]
    leading = values[:, :MOST_SPARE_COLUMNS]
    empty, steps = np.isnan(values).all(0), np.diff(leading, axis=0)
    whole = (leading == np.round(leading)).all(0)
    # One that stays the same for long stretches tells clips or classes apart, and is no counter.
    rises = (
        (steps >= 0).all(0) & (3 * (steps > 0).sum(0) >= len(steps)) & (whole | bool(len(steps)))
    )
    # Where the whole body drifts one way, a rising column is no clock unless it starts at 0.
    drifts = (np.diff(values[:: max(1, len(values) // 50)], axis=0) > 0).all(0).mean() > 0.25
    rises &= whole | (leading[0] == 0) | ~drifts
    counts = (steps == 1).all(0) & whole & (len(values) > 2)
    most = int(np.argmin(np.append(empty[:MOST_SPARE_COLUMNS] | rises, False)))
    spare = min(int(np.argmin(np.append(empty[::-1], False))), MOST_SPARE_COLUMNS)
    for first in range(int(np.argmin(np.append(counts, False))), most + 1):
        counters = np.flatnonzero(whole[:first])
        frames = leading[:, counters[-1]] if grid.frames is None and len(counters) else grid.frames
        for last in range(len(empty), len(empty) - spare - 1, -1):
            yield grid._replace(values=grid.values[..., first:last], frames=frames)


def _divided(values: np.ndarray, form: Form, joints: int, way: Way) -> np.ndarray | None:
    (frames, _, width), size = values.shape, len(way.columns)
    if way.order == "rows":
        fits = form.joints is None and width == size and not frames % joints
        return values.reshape(frames // joints, -1, joints, size) if fits else None
    if form.joints not in (None, joints) or not width or width % (joints * size):
        return None
    if way.order == "axes":
        return values.reshape(frames, -1, size, joints).swapaxes(2, 3) if form.bare else None
    return values.reshape(frames, -1, joints, size)


def _gaps_agree(values: np.ndarray, coordinates: int) -> bool:
    """A joint that was never detected is empty in all of its coordinates."""
    gaps = np.isnan(values[..., :coordinates]).all(0)
    return bool((gaps == gaps[..., :1]).all())


def _kept_persons(values: np.ndarray, grid: Grid, most: int | None) -> np.ndarray:
    if most is None or grid.values.shape[1] <= most:
        return values
    if grid.tracks is None:
        return values[:, :most]
    return values[:, np.sort(np.argsort(-(grid.tracks >= 0).sum(0), kind="stable")[:most])]


def read_as(grid: Grid, form: Form, way: Way, options: Options) -> Reading | None:
    layout, columns, order = way
    if columns not in form.columns or options.columns not in (None, columns):
        return None
    places = places_in(form.names, layout, form.sparse) if form.names else None
    if (
        form.layout
        and not form.names
        and form.layout.joints != layout.joints
        and not options.layout
    ):
        return None
    for trimmed in _without_edges(grid, form):
        joints = len(form.names if places else layout.joints)
        if (values := _divided(trimmed.values, form, joints, way)) is None:
            continue
        values = _kept_persons(values, grid, options.persons)
        most = options.persons or (options.model.persons if options.model else MAX_PERSONS)
        certain = options.columns or (len(form.columns) == 1 and (len(columns) != 4 or form.names))
        if values.shape[1] > most or not (certain or plausible(values, columns)):
            continue
        if form.bare and not _gaps_agree(values, way.coordinates):
            continue
        if places and places != list(range(joints)):
            values = values[:, :, places].astype(np.float32)
            values[:, :, np.less(places, 0)] = np.nan
        frames = None if order == "rows" else trimmed.frames
        prescribed = form.layout is not None and form.layout.joints == layout.joints
        return Reading(way, values, frames, bool(places) or prescribed)
    return None


def _layouts_for(form: Form, options: Options) -> list[Layout]:
    layout = options.wanted_layout or form.layout
    if form.names and not layout:
        layout = built_in_named(form.names)
    return [layout] if layout else list(LAYOUTS.values())


def readings(grid: Grid, form: Form, options: Options) -> list[Reading]:
    """All that the counts and the ranges of the numbers allow."""
    orders: tuple[Order, ...] = "joints", "axes", "rows"
    ways = [
        Way(layout, columns, order)
        for layout in _layouts_for(form, options)
        for columns in form.columns
        for order in (orders if form.joints is None else orders[:1])
        if order == "rows" or form.bare or form.names or not form.width % len(layout.joints)
    ]
    if options.model:
        ways = [way for way in ways if way.coordinates == options.model.coordinates]
    found = list(filter(None, (read_as(grid, form, way, options) for way in ways)))
    if not found:
        raise _unreadable(grid, form, options)
    return found


def starting_point(form: Form, layout: Layout | None = None) -> dict[str, object]:
    joints = len(layout.joints) if layout else 1
    fitting = (kind for kind in form.columns[::-1] if joints * len(kind) <= form.width)
    columns = next(fitting, "xy") if layout or form.joints or len(form.columns) == 1 else "xyz"
    if form.joints:
        return {"columns": columns}
    last = min(form.width, joints * len(columns)) if layout else form.width
    return {"keypoints": f"0-{last - 1}", "columns": columns}


def _unreadable(grid: Grid, form: Form, options: Options) -> SimbaError:
    has = f"has {form.width} values a frame"
    if form.joints:
        kinds = [c for c in form.columns if plausible(grid.values.reshape(-1, 1, len(c)), c)]
        persons = grid.values[0].size // (form.joints * len(form.columns[0]))
        has = f"has {counted(persons, 'person')} of {form.layout or f'{form.joints} joints'}"
        has += f" as {' or '.join(kinds or form.columns)}"
    if options.model:
        return SimbaError(f"{has}, which does not fit {options.model}")
    wanted = f"the layout {options.layout}" if options.layout else "any built-in layout"
    cause = f"{has}, which does not fit {wanted}"
    cause += f" with up to {counted(options.persons, 'person')}" if options.persons else ""
    if form.joints:
        return SimbaError(
            f"{cause}. Give --layout FILE.yaml, or --layout derive to measure the bones; "
            "--persons and --columns say the rest (data.layout and so on in training)"
        )
    return needs_describing(
        f"{cause}. Give --layout, or pick the keypoints", starting_point(form, options.layout)
    )


def keypoints_for(array: np.ndarray, signature: Signature) -> np.ndarray:
    """Cleans a (frames, joints, values) or (frames, persons, joints, values) array for a model."""
    if array.dtype.kind not in "fiu" or array.ndim not in (3, 4) or not array.size:
        raise SimbaError(
            f"is a {array.dtype} array of shape {array.shape}; expected numbers as "
            "(frames, joints, coordinates) or (frames, persons, joints, coordinates)"
        )
    joints, size = array.shape[-2:]
    form = Form(joints * size, joints=joints)
    form = replace(form, columns=tuple(kind for kind in form.columns if len(kind) == size))
    if not form.columns:
        raise SimbaError(f"has shape {array.shape}, whose last axis is not a joint's 2 to 4 values")
    grid = Grid(array.reshape(len(array), -1, form.width))
    return readings(grid, form, Options(model=signature))[0].keypoints(signature)
