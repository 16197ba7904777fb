"""Labels that are kept apart: a class for each clip, or for stretches of long recordings."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simba.data.clips import BETWEEN_TAG, Action, counted, name_key
from simba.data.folders_and_zips import File
from simba.data.pending import Options
from simba.data.readers.column_names import SPLITS, label_text, role_of, snake_case
from simba.data.scratch import Kept, Scratch
from simba.data.takes import Form, Grid, Take, seconds_of
from simba.errors import SimbaError

SHORTEST_BETWEEN = 0.5  # Of the usual action's length.
_ENDS = {"start": "start|begin|first|from|onset", "end": "end|stop|last|to|finish|offset"}
_SECONDS = re.compile(r"(^|_)(time|s|sec|secs|seconds?)(_|$)")
_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{1,8}$")
_HEADER = "Give it the header clip,label or clip,label,start,end"


class Label(NamedTuple):
    line: int
    clip: str
    label: str | None
    span: tuple[float, float] | None
    """The first and the last frame, or those in seconds."""
    in_seconds: bool
    splits: tuple[str, ...]
    tags: dict[str, str]


def _role(name: str) -> str | None:
    key = snake_case(name)
    for end, words in _ENDS.items():
        if re.search(rf"(^|_)({words})(frame|time)?(_|$)", key) and "name" not in key:
            return end
    return {"name": "clip", "id": "clip", "prediction": "label"}.get(key) or role_of(name)


def _records(path: Path) -> list[tuple[int, list[str]]]:
    """Split at the separator that gives the most lines of one length."""
    text = File(path.parent, path.name).read().decode("utf-8-sig", errors="replace")
    if "\0" in text or "\ufffd" in text:
        raise SimbaError("is not UTF-8 text; save it as CSV in UTF-8")
    ways = []
    for separator in "\t;|, ":
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
        try:
            rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise SimbaError(f"is not a table ({error})") from None
        ways.append([(line, cells) for line, cells in rows if any(cells)])
    return max(
        ways, key=lambda rows: sum(len(c) == len(rows[len(rows) // 2][1]) > 1 for _, c in rows)
    )


def _number(cell: str, line: int) -> float:
    try:
        parts = [float(part) for part in (cell.replace(",", ".") or "nan").split(":")]
    except ValueError:
        raise SimbaError(f"has {cell!r} at line {line}, where a frame belongs") from None
    return sum(part * 60**place for place, part in enumerate(reversed(parts)))


def _header(records: list[tuple[int, list[str]]]) -> tuple[list[str], int]:
    """The columns' names, and how many records stand above the labels."""
    for place, (_, cells) in enumerate(records[:50]):
        if {"clip", "label"} <= set(map(_role, cells)) or {"start", "end"} <= set(
            map(_role, cells)
        ):
            return cells, place + 1
    cells = records[0][1] if records else []
    numeric = [bool(re.fullmatch(r"[\d.,:]+|nan|", cell.lower())) for cell in cells[1:]]
    shapes = {(False, True, True): "label start end", (True, True, False): "start end label"}
    names = "label" if len(cells) == 2 else shapes.get(tuple(numeric))  # type: ignore[arg-type]
    if not names or any(map(_role, cells)):
        raise SimbaError(f"does not say which column is which. {_HEADER}")
    return ["clip", *names.split()], 0


def read_labels(path: Path) -> list[Label]:
    records = _records(path)
    names, skipped = _header(records)
    places: dict[str | None, int] = {}
    for place, name in sorted(
        enumerate(names), key=lambda pair: snake_case(pair[1]).endswith("id")
    ):
        places.setdefault(_role(name), place)
    if "label" not in places or ("start" in places) != ("end" in places):
        raise SimbaError(f"has the columns {', '.join(names)}. {_HEADER}")
    if "start" not in places and (odd := places.get("frame", places.get("time"))) is not None:
        raise SimbaError(f"has a column {names[odd]}, but no start and end. {_HEADER}")
    used = [places.get(role) for role in ("clip", "label", "start", "end", "split")]
    found = []
    for line, cells in records[skipped:]:
        if cells == names or (len(cells) == 1 and line == records[-1][0]):
            continue  # A header again, or a footer.
        if len(cells) <= max(filter(None, used), default=0) or any(cells[len(names) :]):
            raise SimbaError(f"has {len(cells)} values at line {line}, but {len(names)} columns")
        clip, label, start, end, split = ("" if place is None else cells[place] for place in used)
        if split and split.lower() not in SPLITS:
            raise SimbaError(f"has the split {split!r} at line {line}; use train, val or test")
        span = (_number(start, line), _number(end, line)) if "start" in places else None
        in_seconds = ":" in start or bool(_SECONDS.search(snake_case(names[used[2] or 0])))
        if span and not in_seconds and any(end % 1 > 0 for end in span):
            raise SimbaError(f"has part of a frame at line {line}. For seconds, say start_seconds")
        if span and span[0] > span[1]:
            raise SimbaError(f"ends before it starts at line {line}")
        tags = {n: c for p, (n, c) in enumerate(zip(names, cells, strict=False)) if p not in used}
        splits = (SPLITS[split.lower()],) if split else ()
        found.append(Label(line, clip, label_text(label), span, in_seconds, splits, tags))
    return found


def _key(name: str) -> str:
    return _EXTENSION.sub("", name_key(name).replace("\\", "/")).strip("/")


def _owners(labels: Sequence[Label], takes: Sequence[Take]) -> Iterator[tuple[Label, list[int]]]:
    """By the whole name, by its end after a slash, or else by its start or end at any word."""
    indexes: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(3)]
    for number, take in enumerate(takes):
        name = _key(take.name)
        indexes[0][name].append(number)
        for cut in re.finditer(r"[/_\-. ]", name):
            indexes[1 if cut[0] == "/" else 2][name[cut.end() :]].append(number)
            indexes[2][name[: cut.start()].rpartition("/")[2]].append(number)
    for label in labels:
        parts = _key(label.clip).split("/")
        keys = ["/".join(parts[start:]) for start in range(len(parts))]
        found = next((index[key] for key in keys for index in indexes if key in index), [])
        found = list(dict.fromkeys(found if label.clip else range(len(takes))))
        if len(names := list(dict.fromkeys(takes[number].name for number in found))) > 1:
            raise SimbaError(f"may mean {names[0]} or {names[1]} at line {label.line}; say which")
        yield label, found


def _rows_of(label: Label, grid: Grid, fps: float | None) -> slice:
    assert label.span
    (start, end), clock = label.span, grid.frames
    if label.in_seconds:
        if fps:
            clock = (np.arange(len(grid.values)) if clock is None else clock - clock[0]) / fps
        elif (clock := seconds_of(grid.times)) is None:
            raise SimbaError("has no times, but its labels are in seconds. Give --fps")
    clock = np.arange(len(grid.values)) if clock is None else clock
    return slice(int(np.searchsorted(clock, start - 1e-6)), int(np.searchsorted(clock, end + 1e-6)))


def _between(spans: Sequence[slice], frames: int) -> Iterator[slice]:
    """The stretches that no span covers, in pieces about as long as the spans."""
    usual, free = np.median([rows.stop - rows.start for rows in spans]), np.ones(frames, bool)
    for rows in spans:
        free[rows] = False
    for start, stop in np.flatnonzero(np.diff(free, prepend=False, append=False)).reshape(-1, 2):
        if stop - start >= SHORTEST_BETWEEN * usual:
            ends = np.linspace(start, stop, max(1, round((stop - start) / usual)) + 1).astype(int)
            yield from (slice(*piece) for piece in pairwise(ends.tolist()))


def _piece(values: Kept, times: np.ndarray | None, rows: slice) -> Grid:
    return Grid(values()[rows], times=None if times is None else times[rows])


def _cut(
    take: Take, labels: Sequence[Label], whole: tuple[Form, Grid], options: Options,
    scratch: Scratch, skipped: list[str],
) -> Iterator[Take]:  # fmt: skip
    (form, grid), spans = whole, []
    for label in labels:
        rows = _rows_of(label, grid, options.fps)
        if math.isnan(sum(label.span or ())) or rows.start >= rows.stop:
            skipped.append(f"{options.labels} line {label.line} names no frame of {take.name}")
        else:
            spans.append((rows, label))
    if options.untrimmed:
        actions = (Action(own.label, r.start, r.stop - 1) for r, own in spans if own.label)
        yield replace(take, actions=tuple(actions))
        return
    # Where an action has no frames, the stretches between may hold it.
    if options.between and len(spans) == len(labels):
        tags = labels[0].tags | {BETWEEN_TAG: options.between}
        nothing = labels[0]._replace(label=options.between, tags=tags)
        spans += [(rows, nothing) for rows in _between([r for r, _ in spans], len(grid.values))]
    values = scratch.keep(grid.values)
    for rows, label in sorted(spans, key=lambda span: span[0].start):
        frames = f"{rows.start}-{rows.stop - 1}"
        yield Take(
            f"{take.origin}: frames {frames}", form, partial(_piece, values, grid.times, rows),
            f"{take.name}/{frames}", label=label.label, splits=label.splits or take.splits,
            tags={**take.tags, **label.tags, "recording": take.name}, person=take.person,
        )  # fmt: skip


def labelled(
    takes: Sequence[Take], options: Options, whole: Callable[[Take], tuple[Form, Grid]],
    skipped: list[str], notes: list[str],
) -> list[Take]:  # fmt: skip
    """The takes with the labels of `options.labels` alone. It adds to `skipped` and `notes`."""
    path, own, found, scratch = options.labels, defaultdict(list), [], Scratch()
    assert path
    try:
        labels = read_labels(path)
        for label, owners in _owners(labels, takes):
            if not owners:
                skipped.append(f"{path} line {label.line} names {label.clip}, which is no clip")
            for owner in owners:
                own[owner].append(label)
    except SimbaError as error:
        raise SimbaError(f"{path} {error}.") from None
    if not own:
        raise SimbaError(f"{path} names none of the clips, one of which is {takes[0].name}.")
    if options.between and not labels[0].span:
        raise SimbaError(f"--between needs start and end columns in {path}.")
    for number, take in enumerate(takes):
        if not (mine := own.get(number)):
            found.append(replace(take, label=None))
        elif mine[0].span:
            try:
                found += _cut(take, mine, whole(take), options, scratch, skipped)
            except SimbaError as error:
                skipped.append(f"{take.origin} {error}")
        elif len({name_key(label.label or "") for label in mine}) > 1:
            raise SimbaError(f"{path} gives {take.name} several classes, from line {mine[0].line}.")
        else:
            splits, tags = mine[0].splits or take.splits, {**take.tags, **mine[0].tags}
            found.append(replace(take, label=mine[0].label, splits=splits, tags=tags))
    notes.append(f"{path} labels {len(own):,} of {counted(len(takes), 'input')}.")
    if others := list(filter(None, labels[0].tags)):
        notes.append(f"Its other columns are used only as data.group: {', '.join(others)}.")
    return found
