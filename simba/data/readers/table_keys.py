"""Settles from their values what the key columns of a table stand for."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from simba.data.clips import name_key
from simba.data.description import Description, needs_describing
from simba.data.groups import GROUP_TAG
from simba.data.readers.column_names import SPLITS, frame_file, is_image, label_text, snake_case
from simba.data.readers.table_columns import Columns
from simba.data.readers.table_values import Texts, Values
from simba.errors import SimbaError

_VIDEO_SUFFIX = re.compile(r"\.(mp4|avi|mov|mkv|webm|mpe?g|csv|json|npy)$", re.IGNORECASE)
_OF_A_JOINT = re.compile(r"id|index|idx|name|type|part")
_TRACKED = re.compile(r"track|instance|body|skeleton|hand|individual")


def changes(codes: np.ndarray) -> np.ndarray:
    """The rows that differ from the one before."""
    return np.flatnonzero(codes[1:] != codes[:-1]) + 1


def combined(columns: Sequence[np.ndarray]) -> np.ndarray:
    """One code for each combination of codes."""
    found = columns[0]
    for codes in columns[1:]:
        count, size = int(found.max()) + 1, int(codes.max()) + 1
        if count * size >= 2**62:
            found, count = np.unique(found, return_inverse=True)[1], len(found)
        kind = np.min_scalar_type(-count * size - 1)
        found = found.astype(kind) * kind.type(size) + codes.astype(kind)
    return found


def _is_number(cell: str) -> bool:
    return re.fullmatch(r"-?\d+([.,]0+)?", cell) is not None


def _as_clock(column: Texts) -> tuple[np.ndarray, Texts | None] | None:
    """From dates, or from the names of frames, which may also name their videos."""
    if all(re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[\d.]+Z?$", cell) for cell in column.values):
        dates = np.array([cell.rstrip("Z") for cell in column.values], "datetime64[us]")
        return ((dates - dates.min()) / np.timedelta64(1, "s"))[column.codes], None
    if any(re.search(r"\d[:.,]\d", cell) and not is_image(cell) for cell in column.values):
        return None
    videos, numbers = zip(*map(frame_file, column.values), strict=True)
    names, codes = np.unique(videos, return_inverse=True)
    clock = np.array([number or 0 for number in numbers], float)[column.codes]
    return clock, Texts(codes[column.codes], names.tolist()) if len(names) > 1 else None


class Keys:
    def __init__(
        self, names: Sequence[str], columns: Columns, values: Values, given: Description
    ) -> None:
        self.names, self._values, self._texts = names, values, values.texts
        self._roles = roles = {role: list(own) for role, own in columns.keys.items()}
        self.unknown, self._unused = list(columns.unknown), list(columns.unused)
        self._videos: Texts | None = None
        self._named: bool | None = None
        self._grouped = bool(given.group)
        if not given.frame:
            self._find_frame_names()
        if columns.long and not given.joint:
            for column in [*self.unknown, *roles["counter"]]:
                repeats = 1 < len(self._texts[column].values) < values.rows
                if repeats and _OF_A_JOINT.fullmatch(snake_case(names[column])):
                    self._move(column, "joint")
        if not columns.long:
            self.unknown += roles["joint"]
            roles["joint"] = []
        for column in list(roles["clip"]) if not given.clip else ():
            if len(self._texts[column].values) == values.rows > 1:
                self._move(column, "counter")
        for column in list(roles["split"]):
            if not set(map(name_key, self._texts[column].values)) <= {"", *SPLITS}:
                self._move(column, "group")
        self.frames, self.times = self._clock("frame"), self._clock("time")
        self.numbers_frames = self.frames is not None
        if not given.person:
            self._settle_persons()
        self.joints, self.persons = self._joined("joint"), self._joined("person")
        self.labels, self.splits = self._labels(), self._joined("split")
        self._settle_order(columns.long)
        self.clips = self._clip_codes()

    @property
    def clock(self) -> np.ndarray | None:
        return self.times if self.frames is None else self.frames

    @property
    def found(self) -> dict[str, Any]:
        """The roles so far, as a description."""
        roles = {role: own for role, own in self._roles.items() if own and role != "counter"}
        return {role: [self.names[n] or n for n in own] for role, own in roles.items()}

    def refusal(self, cause: str) -> SimbaError:
        others = ", ".join(self.names[column] or str(column) for column in self.unknown[:8])
        cause += f". These columns were not understood: {others}" * bool(others)
        return needs_describing(cause, {"clip": [], "frame": [], "person": []} | self.found)

    def _move(self, column: int, role: str) -> None:
        for own in (self.unknown, *self._roles.values()):
            if column in own:
                own.remove(column)
        (self._unused if role == "unused" else self._roles[role]).append(column)

    def _find_frame_names(self) -> None:
        for column in [*self._roles["clip"], *self.unknown]:
            if all(map(is_image, self._texts[column].values)):
                self._move(column, "frame")

    def _clock(self, role: str) -> np.ndarray | None:
        """From the first column of that role that can order the rows."""
        found = None
        for column in sorted(self._roles[role], key=lambda column: column in self._texts):
            clock, videos = self._values.clocks.get(column), None
            if found is None and clock is None and (named := _as_clock(self._texts[column])):
                clock, videos = named
            if found is None and clock is not None and not np.isnan(clock).any():
                found, self._videos = clock, videos or self._videos
            else:
                self._move(column, "unused")
        return found

    def _clip_codes(self) -> np.ndarray | None:
        columns = [self._texts[n] for role in ("clip", "group", "split") for n in self._roles[role]]
        columns += [self._videos] if self._videos else []
        return combined([column.codes for column in columns]) if columns else None

    def _settle_persons(self) -> None:
        """A column such as `id` or `person` may name who is in a frame, or whose clip it is."""
        roles, clips, clock = self._roles, self._clip_codes(), self.clock
        ids = [n for n in roles["counter"] if snake_case(self.names[n]) == "id"]
        for column in [*roles["person"], *ids]:
            codes, cells = self._texts[column]
            if len(cells) == self._values.rows > 1:
                self._move(column, "counter")
                continue
            in_blocks = len(changes(codes)) < len(cells)
            if len(cells) == 1 or (clock is None and 4 * len(changes(codes)) < len(codes)):
                self._move(column, "clip" if column in ids else "group")
                continue
            shares = clips is None or len(np.unique(combined([clips, codes]))) > len(
                np.unique(clips)
            )
            outermost = in_blocks and (
                clips is None or len(changes(clips)) >= len(np.unique(clips))
            )
            if not shares:
                self._move(column, "group")
            elif column in ids:
                self._move(column, "clip" if outermost else "person")
            elif outermost and not _TRACKED.search(snake_case(self.names[column])):
                name, found = self.names[column], self.found
                raise needs_describing(
                    f"has all rows of one {name}, then all of the next. If they were in view "
                    f"together, {name} is the `person`; otherwise it is a `group`",
                    {key: own for key, own in found.items() if key != "person"} | {"group": [name]},
                )

    def _joined(self, role: str) -> Texts | None:
        """Several columns as one, named by those with words where that is enough."""
        columns = [self._texts[column] for column in self._roles[role]]
        if len(columns) < 2:
            return columns[0] if columns else None
        _, first, codes = np.unique(
            combined([own.codes for own in columns]), return_index=True, return_inverse=True
        )
        columns.sort(key=lambda own: all(map(_is_number, own.values)))
        cells = [[own.values[own.codes[row]] for own in columns] for row in first]
        enough = len({row[0] for row in cells}) == len(cells)
        return Texts(codes, [row[0] if enough else "_".join(row) for row in cells])

    def _labels(self) -> Texts | None:
        labels, names = self._joined("label"), self.found.get("label", [])
        counts = [len(self._texts[column].values) for column in self._roles["label"]]
        if not labels:
            return None
        if len(set(counts) | {len(labels.values)}) > 1:
            raise needs_describing(
                f"has the columns {' and '.join(map(str, names))}, which give different classes",
                self.found | {"label": names[:1]},
            )
        if any("\ufffd" in cell for cell in labels.values):
            raise SimbaError("is not UTF-8 text; save it as CSV in UTF-8")
        keys = [name_key(label_text(cell) or "") for cell in labels.values]
        first = {key: code for code, key in reversed(list(enumerate(keys)))}
        codes = np.array([first[key] for key in keys], labels.codes.dtype)
        return Texts(codes[labels.codes], labels.values)

    def _settle_order(self, long: bool) -> None:
        """Without frame numbers, the rows' own index orders them, or else their turns do."""
        for column in list(self._roles["counter"]):
            codes, cells = self._texts[column]
            counts = all(map(_is_number, cells)) and 2 * len(changes(codes)) >= len(codes)
            if self.clock is None and counts and not (self.persons or long):
                self.frames = np.array([float(cell.replace(",", ".")) for cell in cells])[codes]
                self._move(column, "frame")
            elif 1 < len(cells) < len(codes) and not counts:
                self._roles["counter"].remove(column)
                self.unknown.append(column)
            else:
                self._move(column, "unused")
        turns = [own.codes for own in (self.persons, self.joints) if own]
        if self.clock is None and turns:
            codes = combined(turns)
            period = int(np.argmax(np.append(codes[1:] == codes[0], True))) + 1
            if period != len(np.unique(codes)) or (codes[period:] != codes[:-period]).any():
                what = "joint" if self.joints else "person"
                raise self.refusal(f"has a row for each {what}, but no column of frames")
            self.frames = np.arange(len(codes)) // period
        elif long and not self.joints and self.clock is not None and not self.persons:
            starts = np.append(0, changes(self.clock))
            sizes = np.diff(starts, append=len(self.clock))
            if len(set(sizes)) == 1 and sizes[0] > 1:
                codes = np.arange(len(self.clock)) % sizes[0]
                self.joints = Texts(codes, list(map(str, range(sizes[0]))))

    def name_at(self, row: int) -> str:
        columns = [self._texts[n] for role in ("split", "group", "clip") for n in self._roles[role]]
        clips = columns[len(columns) - len(self._roles["clip"]) :]
        if clips and self.clips is not None and self._clips_are_named(clips):
            columns = clips
        cells = (own.values[own.codes[row]] for own in (*columns, self._videos) if own)
        return "/".join(_VIDEO_SUFFIX.sub("", cell) for cell in cells if cell)

    def _clips_are_named(self, columns: Sequence[Texts]) -> bool:
        """Whether the clip columns alone tell the clips apart."""
        assert self.clips is not None
        if self._named is None:
            rows = np.append(0, changes(self.clips))
            own = combined([column.codes[rows] for column in columns])
            self._named = len(np.unique(own)) == len(np.unique(self.clips[rows]))
        return self._named

    def tags_of(self, rows: np.ndarray) -> dict[str, str]:
        """The columns that say one thing of the whole clip."""
        tags = {}
        for column in (*self._roles["clip"], *self._roles["group"], *self.unknown):
            codes, cells = self._texts[column]
            if (codes[rows] == codes[rows[0]]).all():
                tags[self.names[column] or str(column)] = cells[codes[rows[0]]]
        if self._grouped:
            groups = (self._texts[column] for column in self._roles["group"])
            tags[GROUP_TAG] = "/".join(cells[codes[rows[0]]] for codes, cells in groups)
        return tags

    def notes(self) -> tuple[str, ...]:
        roles = [f"{role} is {', '.join(map(str, own))}" for role, own in self.found.items()]
        unused = [self.names[n] or f"column {n}" for n in sorted([*self._unused, *self.unknown])]
        more = f" and {len(unused) - 8} more" * (len(unused) > 8)
        notes = f"Columns: {'; '.join(roles)}." * bool(roles)
        return tuple(
            filter(None, (notes, f"Unused: {', '.join(unused[:8])}{more}." * bool(unused)))
        )
