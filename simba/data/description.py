"""What a user says about files that do not explain themselves: `--describe FILE.yaml`."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from simba.errors import SimbaError, suggestion
from simba.schema import Record

Columns = Literal["xy", "xyc", "xyz", "xyzc"]
Axis = Literal["clip", "frame", "person", "joint", "value"]
Role = Literal["clip", "frame", "time", "person", "joint", "label", "group", "split"]

_OneOrSeveral = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Picks = Annotated[tuple[str, ...], _OneOrSeveral]
"""Columns by name, by a pattern with `*`, or by place from 0, such as `3` or `0-83`."""


class Description(Record):
    keypoints: Picks = ()
    clip: Picks = ()
    frame: Picks = ()
    time: Picks = ()
    person: Picks = ()
    joint: Picks = ()
    label: Picks = ()
    group: Picks = ()
    split: Picks = ()
    ignore: Picks = ()
    columns: Columns | None = None
    joints: tuple[str, ...] = ()
    """The names of the joints, in the file's order."""
    axes: tuple[Axis, ...] = ()
    """Of an array."""
    folders: tuple[Literal["split", "label", "group", "clip"], ...] = ()
    """What each level of folders stands for."""
    check: bool = True
    """Whether the reading must agree with the geometry."""


def picked(picks: Sequence[str], names: Sequence[str]) -> list[int]:
    found = []
    for pick in picks:
        pattern = re.compile(re.escape(pick).replace(r"\*", ".*"), re.IGNORECASE)
        places = [place for place, name in enumerate(names) if pattern.fullmatch(name)]
        if not places and (ends := re.fullmatch(r"(\d+)(?:-(\d+))?", pick)):
            first, last = int(ends[1]), int(ends[2] or ends[1])
            if not first <= last < len(names):
                raise SimbaError(f"has the columns 0 to {len(names) - 1}, and so no {pick}")
            places = list(range(first, last + 1))
        if not places:
            hint = suggestion(pick, [name for name in names if name][:200]) if any(names) else ""
            raise SimbaError(f"has no column {pick}, which --describe names. {hint}".rstrip(" ."))
        found += places
    return list(dict.fromkeys(found))


def needs_describing(cause: str, start: Mapping[str, Any]) -> SimbaError:
    """A refusal that ends with a description to start from."""
    text = "".join(f"\n    {key}: {json.dumps(v, ensure_ascii=False)}" for key, v in start.items())
    return SimbaError(
        f"{cause}. Say how to read it with --describe FILE.yaml (data.describe in training), "
        f"starting from:\n{text}"
    )
