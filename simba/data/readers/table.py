"""A table with a row for each frame: decides which of its columns are keypoints."""

import re
from collections import defaultdict

import numpy as np

from simba.data.interpretations import COLUMNS, Grid
from simba.data.readers.table_text import parse_table
from simba.errors import SimbaError

_AXES = {"x": "x", "y": "y", "z": "z"} | dict.fromkeys(
    ("c", "v", "conf", "confidence", "score", "vis", "visibility", "likelihood", "prob"), "c"
)
_CLOCK = re.compile(r"frame|time|^(index|idx|t|unnamed.*|)$")
_PERSON = re.compile(r"(person|body|track|player)[ _]?(id|index)?")
MOST_LEADING_COLUMNS = 3


def _axis_and_joint(name: str) -> tuple[str, str] | None:
    """Reads `nose_x`, `X12`, `leftHipY` and the like."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
    for place in reversed(range(len(words))):
        if words[place] in _AXES:
            return _AXES[words[place]], " ".join(words[:place] + words[place + 1 :])
    return None


def _named_grid(header: list[str], values: np.ndarray) -> Grid | None:
    """Gathers each joint's columns, in whatever order the header has them."""
    joints: dict[tuple[str, int], dict[str, int]] = defaultdict(dict)
    repeats: dict[tuple[str, str], int] = defaultdict(int)
    for number, name in enumerate(header):
        if found := _axis_and_joint(name):
            joints[found[1], repeats[found]][found[0]] = number
            repeats[found] += 1
    points = {joint: axes for joint, axes in joints.items() if "x" in axes and "y" in axes}
    if len(points) < 2:
        return None
    flat = [name for (name, _), axes in points.items() if "z" not in axes]
    if 0 < len(flat) < len(points):
        raise SimbaError(f"has a z column for some joints, but none for {flat[0]}")
    columns = "".join(axis for axis in "xyzc" if all(axis in axes for axes in points.values()))
    order = list(points)
    if all(name.isdecimal() for name, _ in order):  # x0, x1, x10, x11, x2 come from sorted keys.
        order.sort(key=lambda joint: (joint[1], int(joint[0])))
    picked = [points[joint][axis] for joint in order for axis in columns]
    return Grid(values[:, picked], columns=[columns], joint_names=[name for name, _ in order])


def _in_time_order(header: list[str], values: np.ndarray) -> np.ndarray:
    for name, column in zip(header, values.T, strict=True):
        if _PERSON.fullmatch(name.lower()) and len(np.unique(column)) > 1:
            raise SimbaError(
                f"has a row for each {name}; put all persons of a frame side by side in one row"
            )
    for name, column in zip(header, values.T, strict=True):
        if name.lower().startswith("frame") and not np.isnan(column).any():
            return values[np.argsort(column, kind="stable")]
    return values


def _unnamed_grids(values: np.ndarray) -> list[Grid]:
    """Every way to trim counters and empty columns from the edges."""
    empty, steps = np.isnan(values).all(0), np.diff(values, axis=0)
    whole = (values == np.round(values)).all(0)
    rises = (steps >= 0).all(0) & ((steps > 0).any(0) | (len(values) == 1) & whole)
    counts = (steps == 1).all(0) & whole & (len(values) > 2)
    fewest = int(np.argmin(np.append(counts, False)))
    most = min(int(np.argmin(np.append(empty | rises, False))), MOST_LEADING_COLUMNS)
    spare = min(int(np.argmin(np.append(empty[::-1], False))), MOST_LEADING_COLUMNS)
    grids = []
    for first in range(min(fewest, most), most + 1):
        for last in range(len(empty), len(empty) - spare - 1, -1):
            gaps = empty[first:last]
            # A joint that was never detected is empty in x and in y alike.
            fitting = [
                columns
                for columns in COLUMNS
                if len(gaps) % len(columns) == 0
                and (gaps[:: len(columns)] == gaps[1 :: len(columns)]).all()
                and (
                    gaps[:: len(columns)] == gaps[len(columns.rstrip("c")) - 1 :: len(columns)]
                ).all()
            ]
            grids.append(Grid(values[:, first:last], columns=fitting))
    return grids


def table_grids(content: bytes) -> list[Grid]:
    header, values = parse_table(content)
    if header:
        values = _in_time_order(header, values)
        if grid := _named_grid(header, values):
            return [grid]
        extra = [_CLOCK.search(n.lower()) or n.lower() in ("label", "class") for n in header]
        values = values[:, [not found for found in extra]]
    return _unnamed_grids(values)
