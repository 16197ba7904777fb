"""Divides the rows of a table into clips, frames, persons and joints."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from simba.data.clips import name_key, natural_key
from simba.data.description import needs_describing
from simba.data.folders_and_zips import File
from simba.data.joint_names import numbers_of
from simba.data.pending import Options
from simba.data.readers.column_names import SPLITS, label_text
from simba.data.readers.table_columns import columns_of, named_form
from simba.data.readers.table_keys import Keys, changes, combined
from simba.data.readers.table_text import TextTable
from simba.data.readers.table_values import Table, Values, parquet_table
from simba.data.scratch import Scratch
from simba.data.takes import Form, Grid, Sightings, Take, check_are_clips, places_of
from simba.errors import SimbaError

MAX_TABLE_BYTES = 64 * 2**30
SHORTEST_RUN, SHORTEST_TAKE = 4, 8
JUMP = 5  # Times the usual step between rows.
SUMMARY_ROWS = ("total", "sum", "mean", "average")  # A spreadsheet's, in the place of a clip.
ROWS_EXAMINED = 2**13


def _grouped(rows: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    """The rows of each code, in the order of their first rows."""
    if len(starts := changes(codes)) < len(np.unique(codes[np.append(0, starts)])):
        return np.split(rows, starts)
    order = np.argsort(codes, kind="stable")
    return sorted(np.split(rows[order], changes(codes[order])), key=lambda own: own[0])


class _Divider:
    def __init__(self, values: Values, keys: Keys, form: Form, options: Options) -> None:
        self.values, self.keys, self.form, self.options = values, keys, form, options

    def _repeats(self, rows: np.ndarray) -> bool:
        """Whether two of the rows claim one place."""
        keys = self.keys
        if keys.clock is None:
            return False
        frames = keys.clock[rows]
        if (frames[1:] > frames[:-1]).all():
            return False
        others = [own.codes[rows] for own in (keys.persons, keys.joints) if own]
        if others and (frames[1:] >= frames[:-1]).all():
            ranks = np.append(0, np.cumsum(frames[1:] > frames[:-1]))
        else:
            ranks = np.unique(frames, return_inverse=True)[1]
        places = np.sort(combined([ranks, *others]))
        return bool((places[1:] == places[:-1]).any())

    def _restarts(self, rows: np.ndarray) -> list[np.ndarray]:
        """Frames that begin again begin a clip. One that only comes twice in a row is a frame."""
        keys = self.keys
        assert keys.clock is not None
        steps = np.diff(keys.clock[rows])
        pieces = np.split(rows, np.flatnonzero(steps < 0) + 1)
        shuffled = len(rows) < SHORTEST_RUN * len(pieces) > SHORTEST_RUN
        if keys.persons or keys.joints:
            crowded = any(map(self._repeats, pieces))
        else:
            crowded = self._jumps_at(rows, np.flatnonzero(steps == 0) + 1)
        if shuffled or crowded:
            raise keys.refusal("has several rows for one frame, and no column to tell them apart")
        return pieces

    def _by_label(self, rows: np.ndarray) -> list[np.ndarray]:
        keys = self.keys
        if not keys.labels or not len(changes(labels := keys.labels.codes[rows])):
            return [rows]
        if keys.clock is None:
            return [rows] if self.options.untrimmed else np.split(rows, changes(labels))
        if self.options.untrimmed or self.options.labels:
            return [rows]
        order = np.argsort(keys.clock[rows], kind="stable")
        pieces = np.split(rows[order], changes(labels[order]))
        if any(keys.clock[one[-1]] == keys.clock[other[0]] for one, other in pairwise(pieces)):
            raise keys.refusal("has several labels in one frame. If each person is a clip, say so")
        return [np.sort(piece) for piece in pieces]

    def _recordings(self, rows: np.ndarray) -> list[np.ndarray]:
        """Clips of different classes may share an id, and count their frames from the start."""
        clock, labels = self.keys.clock, self.keys.labels
        if clock is None:
            return [rows]
        if not self._repeats(rows):
            # The times of two takes overlap, but need not coincide.
            ends = np.flatnonzero(np.diff(clock[rows]) < 0) + 1
            are_takes = self.keys.frames is None and len(rows) >= SHORTEST_TAKE * (len(ends) + 1)
            return np.split(rows, ends) if are_takes and not self.keys.persons else [rows]
        if not labels or (np.diff(clock[rows]) < 0).mean() < 1 / SHORTEST_RUN:
            return self._restarts(rows)
        classes = _grouped(rows, labels.codes[rows])
        return [own for c in classes for own in (self._restarts(c) if self._repeats(c) else [c])]

    def clips(self) -> Iterator[tuple[str, np.ndarray]]:
        """Each one's name and rows."""
        rows, ids = np.arange(self.values.rows, dtype=np.int32), self.keys.clips
        for own in _grouped(rows, ids) if ids is not None else [rows]:
            name = self.keys.name_at(own[0])
            pieces = [piece for take in self._recordings(own) for piece in self._by_label(take)]
            for number, piece in enumerate(pieces, 1):
                yield "/".join(filter(None, (name, str(number) * (len(pieces) > 1)))), piece

    def _jumps_at(self, rows: np.ndarray, starts: np.ndarray) -> bool:
        numbers = self.values.keypoints(rows[:ROWS_EXAMINED])
        steps = np.nan_to_num(np.abs(np.diff(numbers, axis=0))).sum(1)
        there = steps[starts[starts < len(numbers)] - 1]
        return len(there) > 0 and bool(np.median(there) > JUMP * np.median(steps))

    def _check_unknown(self, rows: np.ndarray) -> None:
        """Stops at a column that may tell clips, classes or persons apart."""
        keys = self.keys
        for column in keys.unknown:
            codes, cells = self.values.texts[column]
            if not len(changes(codes[rows])):
                continue
            order = (
                slice(None) if keys.clock is None else np.argsort(keys.clock[rows], kind="stable")
            )
            starts, distinct = changes(codes[rows][order]), np.unique(codes[rows])
            few = len(rows) >= SHORTEST_RUN * len(distinct)
            if not few or not all(cells[code] for code in distinct):
                continue
            in_runs = len(rows) >= SHORTEST_RUN * (len(starts) + 1)
            is_text = not all(
                re.fullmatch(r"[-\d.,]+|true|false", cells[n].lower()) for n in distinct
            )
            names_runs = is_text or len(starts) < len(distinct)
            if (in_runs and names_runs) or self._jumps_at(rows, changes(codes[rows])):
                name = keys.names[column] or column
                raise needs_describing(
                    f"has a column, {name}, that changes from {cells[distinct[0]]!r} to "
                    f"{cells[distinct[1]]!r} within a clip. It may be a `label`, `clip`, `person` "
                    "or `group`, or one to `ignore`",
                    keys.found | {"clip" if keys.labels else "label": [name]},
                )

    def _tracks(self, rows: np.ndarray) -> tuple[np.ndarray | None, tuple[str, ...]]:
        """Each row's, and their names in order."""
        if not self.keys.persons:
            return None, ()
        codes, own = np.unique(self.keys.persons.codes[rows], return_inverse=True)
        names = [self.keys.persons.values[code] for code in codes]
        people = sorted(names, key=natural_key)
        return np.array([people.index(name) for name in names])[own], tuple(people)

    def _grid(self, rows: np.ndarray, joints: np.ndarray | None) -> Grid:
        keys, (persons, _) = self.keys, self._tracks(rows)
        frames, times = (None if own is None else own[rows] for own in (keys.frames, keys.times))
        places = None if joints is None or not keys.joints else joints[keys.joints.codes[rows]]
        sightings = Sightings(self.values.keypoints(rows), frames, times, persons, places)
        grid = sightings.arranged(1 if joints is None else len(joints))
        return grid if keys.numbers_frames else grid._replace(frames=None)

    def takes(self, origin: str) -> list[Take]:
        keys, form, joints, takes, lengths = self.keys, self.form, None, [], []
        if keys.joints:
            names = keys.joints.values
            order = np.argsort(numbers_of(names) or range(len(names)), kind="stable")
            columns = tuple(kind for kind in form.columns if len(kind) == form.width)
            form, joints = named_form([names[n] for n in order], columns), np.argsort(order)
            form = replace(form, joints=len(names), sparse=True)
        form = replace(form, notes=keys.notes())
        for name, rows in self.clips():
            if len(rows) == 1 and name_key(name) in SUMMARY_ROWS:
                continue
            self._check_unknown(rows)
            (tracks, people), persons = self._tracks(rows), 1
            if tracks is not None and keys.clock is not None:
                persons = int(places_of(keys.clock[rows], tracks).max()) + 1
            split, label = (
                own and own.values[own.codes[rows[0]]] for own in (keys.splits, keys.labels)
            )
            split, label = SPLITS.get(name_key(split or "")), label_text(label or "")
            lengths.append(len(rows) / (1 if joints is None else len(joints)) / persons)
            takes.append(
                Take(
                    f"{origin}: {name}" if name else origin, form,
                    partial(self._grid, rows, joints), name, persons, people,
                    label=label or (keys.labels and self.options.between) or None,
                    splits=(split,) if split else (), tags=keys.tags_of(rows),
                )
            )  # fmt: skip
        check_are_clips(lengths)
        if not takes:
            raise SimbaError("has no rows of numbers")
        return takes if len(takes) > 1 else [replace(takes[0], name="", origin=origin)]


def takes_of_table(table: Table, origin: str, options: Options, scratch: Scratch) -> list[Take]:
    columns = columns_of(table.names, table.kinds, options.description)
    clocks = [
        column
        for role in ("frame", "time")
        for column in columns.keys[role]
        if table.kinds[column] != "text"
    ]
    keyed: Sequence[int] = [column for own in columns.keys.values() for column in own]
    texts = [column for column in (*keyed, *columns.unknown) if column not in clocks]
    values = Values(table, columns.keypoints, clocks, texts, scratch)
    keys = Keys(table.names, columns, values, options.description)
    return _Divider(values, keys, columns.form, options).takes(origin)


def table_takes(file: File, options: Options, scratch: Scratch) -> list[Take]:
    with file.opened(MAX_TABLE_BYTES) as stream:
        try:
            is_parquet = file.suffix in (".parquet", ".pq")
            table: Table = parquet_table(stream) if is_parquet else TextTable(stream)
            return takes_of_table(table, str(file), options, scratch)
        except pa.ArrowException as error:
            raise SimbaError(f"is cut off, or is no table of numbers ({error})") from None
