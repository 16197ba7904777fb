"""Works out how the numbers of a table or an array divide into persons, joints and values."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simba.data.cleaning import fill_undetected
from simba.data.clips import MAX_FRAMES, MAX_PERSONS, Signature, normalisation_of
from simba.data.pending import Options
from simba.errors import SimbaError
from simba.layouts import LAYOUTS, Layout

COLUMNS = ("xy", "xyc", "xyz", "xyzc")
HIGHEST_CONFIDENCE = 1.5  # Heat-map scores can pass 1 a little.
SMALLEST_IMAGE = 20  # Coordinates past this are pixels, beside which a value near 1 is no depth.


@dataclass(frozen=True)
class Grid:
    """A clip's numbers, a row for each frame, and whatever its file says about them."""

    values: np.ndarray
    joints: int | None = None
    columns: Sequence[str] = COLUMNS
    layout: Layout | None = None
    joint_names: Sequence[str] = ()
    """From a header, for all persons in turn."""
    regulars: int | None = None
    """Set where persons come most prominent first and may be left out: how many stay in view."""


class Interpretation(NamedTuple):
    layout: Layout
    columns: str
    values: np.ndarray  # (frames, persons, joints, columns)

    @property
    def coordinates(self) -> int:
        return len(self.columns.rstrip("c"))

    def keypoints(self) -> np.ndarray:
        return fill_undetected(self.values, self.columns, self.layout)

    def __str__(self) -> str:
        return f"{self.values.shape[1]} person(s) of {self.layout.name} as {self.columns}"


def array_grids(array: np.ndarray) -> list[Grid]:
    if array.dtype.kind not in "fiu" or array.ndim not in (2, 3, 4) or not array.size:
        raise SimbaError(
            f"is a {array.dtype} array of shape {array.shape}; expected numbers as "
            "(frames, joints, coordinates) or (frames, persons, joints, coordinates)"
        )
    if len(array) > MAX_FRAMES:
        raise SimbaError(f"has {len(array):,} frames; the limit is {MAX_FRAMES:,}")
    rows = array.reshape(len(array), -1)
    if array.ndim == 2:
        return [Grid(rows)]
    return [Grid(rows, array.shape[-2], [c for c in COLUMNS if len(c) == array.shape[-1]])]


def _plausible(values: np.ndarray, columns: str) -> bool:
    """Whether the numbers allow the last value of each joint to be what `columns` says."""
    if columns == "xy":
        return True
    last = np.nan_to_num(values[..., -1])
    may_be_confidence = last.min() >= 0 and last.max() <= HIGHEST_CONFIDENCE
    if columns == "xyz":
        return not may_be_confidence or np.nan_to_num(values[..., :2]).max() < SMALLEST_IMAGE
    return may_be_confidence


def _in_layout_order(values: np.ndarray, names: Sequence[str], layout: Layout) -> np.ndarray:
    """Sorts one person's joints by name, where the header uses the layout's names."""
    given, wanted = (
        [re.sub(r"[\W_]", "", name.lower()) for name in group] for group in (names, layout.joints)
    )
    if sorted(given) != sorted(wanted):
        return values
    return values[:, :, [given.index(name) for name in wanted]]


def possible_interpretations(grids: Sequence[Grid], options: Options) -> Iterator[Interpretation]:
    told = options.layout or (options.model and options.model.layout)
    for grid in grids:
        frames, width = grid.values.shape
        layouts = [told] if told else [grid.layout] if grid.layout else LAYOUTS.values()
        for layout in layouts:
            joints = len(layout.joints)
            if grid.joints not in (None, joints):
                continue
            if grid.layout and not options.layout and not grid.layout.same_skeleton(layout):
                continue
            for columns in grid.columns:
                persons, left_over = divmod(width, joints * len(columns))
                if left_over or not persons or options.columns not in (None, columns):
                    continue
                values = grid.values.reshape(frames, persons, joints, len(columns))
                most = options.persons or (options.model and options.model.persons)
                if grid.regulars is not None:
                    values = values[:, : most or grid.regulars]
                certain = options.columns or (len(grid.columns) == 1 and len(columns) != 4)
                if values.shape[1] <= (most or MAX_PERSONS) and (
                    certain or _plausible(values, columns)
                ):
                    yield Interpretation(
                        layout, columns, _in_layout_order(values, grid.joint_names, layout)
                    )


def _describe(grids: Sequence[Grid]) -> str:
    grid = grids[0]
    if grid.layout:
        return f"{grid.layout} in 2D"
    if grid.joints:
        kinds = [c for c in grid.columns if _plausible(grid.values.reshape(-1, 1, len(c)), c)]
        values = " or ".join(kinds) or "axes in another order"
        return f"{grid.values.shape[1]} values a frame ({grid.joints} joints, {values})"
    return f"{grid.values.shape[1]} values a frame"


def unreadable(grids: Sequence[Grid], options: Options) -> SimbaError:
    if options.model:
        return SimbaError(f"has {_describe(grids)}, which does not fit {options.model}")
    wanted = f"layout {options.layout}" if options.layout else "any built-in layout"
    return SimbaError(
        f"has {_describe(grids)}, which does not fit {wanted}"
        + (f" with up to {options.persons} person(s)" if options.persons else "")
        + ". Describe it with --layout, --persons and --columns (data.layout and so on in training)"
    )


def ambiguous(ways: Sequence[object]) -> SimbaError:
    return SimbaError(
        f"can be read in several ways: {'; '.join(map(str, ways))}. Say which with --layout, "
        "--persons and --columns (data.layout and so on in training), or name the columns in a "
        "header such as nose_x, nose_y"
    )


def keypoints_for(grids: Sequence[Grid], options: Options, signature: Signature) -> np.ndarray:
    """The one interpretation that fits the signature, cleaned."""
    options = Options(options.layout, options.persons, options.columns, signature)
    fitting = [
        interpretation
        for interpretation in possible_interpretations(grids, options)
        if interpretation.coordinates == signature.coordinates
    ]
    if not fitting:
        raise unreadable(grids, options)
    if len(fitting) > 1:
        raise ambiguous(fitting)
    keypoints = fitting[0].keypoints()
    found = normalisation_of(keypoints)
    if found and (found == "raw") == (signature.normalisation == "centred on each frame"):
        raise SimbaError(f"is {found}, which does not fit {signature}")
    return keypoints
