"""Finds the header and the rows of a text table, however it was saved. Arrow parses the rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from simba.data.pending import in_parallel
from simba.data.readers.column_names import MISSING
from simba.data.readers.table_columns import Kind
from simba.errors import SimbaError

CHUNK_BYTES = 2**21
HEAD_BYTES, HEAD_LINES, TITLE_LINES = 2**21, 200, 40
FEWEST_NUMBERS = 4  # A line with fewer may be a title or a footer.
_DIGITS = r"[-+\u2212]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?"
_NUMBER = re.compile(rf"\s*{_DIGITS}\s*", re.IGNORECASE)
_NUMBER_CELL = re.compile(rf"\0\s*{_DIGITS}\s*\0", re.IGNORECASE)
_LIST = re.compile(r"\s*(?:tensor|array)?[(\[].*[)\]]\s*", re.DOTALL)
_LISTED = re.compile(r"(?<![\w.])(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|none)", re.I)
_UNITS = re.compile(r"[(\[]?(|-|[mc]?m|px|pixels?|m?s|sec|seconds|deg|frames?|#|units?|%)[)\]]?")
_NULLS = [*{spelt for word in MISSING for spelt in (word, word.upper(), word.title())}, "NaN"]


def _is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def _numbers_in(cells: Sequence[str]) -> int:
    text = "\0\0".join(["", *cells, ""])
    lists = filter(_LIST.fullmatch, cells) if "(" in text or "[" in text else ()
    return len(_NUMBER_CELL.findall(text)) + sum(len(_LISTED.findall(cell)) for cell in lists)


def _is_text(cell: str) -> bool:
    return not (_NUMBER.fullmatch(cell) or _is_missing(cell) or _LIST.fullmatch(cell))


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each one's cells, and the line on which it ends."""
    if separator == " ":
        text = re.sub(r"(?m)^ +| +(?=\r?$)", "", text.replace("\t", " "))
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise SimbaError(f"is not a table ({error})") from None


def _separator(text: str) -> str:
    """The one that leaves the fewest cells that are not numbers; a comma may be a decimal one."""

    def share_of_numbers(separator: str) -> float:
        if separator not in text:
            return 0
        rows = [cells for _, cells in _records(text, separator)]
        rows = [[cell for cell in cells if not _is_missing(cell)] for cells in rows[::-24]]
        numbers, cells = max(((_numbers_in(cells), cells) for cells in rows), default=(0, []))
        return 1 - sum(map(_is_text, cells)) / len(cells) if numbers > 1 and len(cells) > 1 else 0

    shares = {separator: share_of_numbers(separator) for separator in "\t;|, "}
    return max(
        shares,
        key=lambda mark: (shares[mark], mark != " " and not shares[mark] and text.count(mark)),
    )


def _counts_columns(cells: Sequence[str]) -> bool:
    """pandas names columns 0, 1, 2 and so on."""
    named = [cell.strip() for cell in cells if _NUMBER.fullmatch(cell)]
    return len(named) > 2 and any(
        named == [str(first + n) for n in range(len(named))] for first in (0, 1)
    )


def _is_header(cells: Sequence[str], width: int) -> bool:
    if _numbers_in(cells):
        return _counts_columns(cells)
    return len(cells) >= 0.45 * width and sum(map(_is_text, cells)) > max(1, len(cells) / 2 - 1)


def _is_units(cells: Sequence[str]) -> bool:
    return all(_UNITS.fullmatch(cell.strip().lower()) for cell in cells)


def _joined_header(rows: list[list[str]], width: int) -> list[str]:
    """DeepLabCut, TRC and spreadsheets name the joint on one line and its axes on the next."""
    names = [cell.strip() for cell in rows.pop()]
    while rows and 5 * sum(map(bool, rows[-1])) >= width <= len(rows[-1]) + 3:
        axes = sum(bool(re.fullmatch(r"[xyz]\d*", name, re.I)) for name in names)
        if len(set(filter(None, names))) == sum(map(bool, names)) and 2 * axes < width:
            break
        above = [cell.strip() for cell in rows.pop()] + [""] * 3
        if above[0] == "individuals":
            order = list(dict.fromkeys(above))
            above = ["", *(f"person {order.index(name)}" for name in above[1:])]
        for place in range(1, len(above)):
            above[place] = above[place] or above[place - 1]  # Cells that were merged.
        names = [
            f"{over} {re.sub(r'(?i)^([xyz])[0-9]+$', lambda axis: axis[1], name)}".strip()
            for over, name in zip(above, names, strict=False)
        ]
    return names


class TextTable:
    """A cell that holds a list, such as `(x, y)`, becomes a column for each of its numbers."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._first = file, file.read(HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
        lines = self._first.splitlines(keepends=True)
        lines = lines[: min(HEAD_LINES, len(lines) - (len(self._first) >= HEAD_BYTES - 3))]
        text = b"".join(lines).decode(errors="replace")
        if "\0" in text:
            raise SimbaError("is not UTF-8 text; save it as CSV in UTF-8")
        self._separator = _separator(text)
        records = [pair for pair in _records(text, self._separator) if any(map(str.strip, pair[1]))]
        rows = [cells for _, cells in records]
        spread = rows[:: -max(1, len(rows) // 6)]
        lengths = Counter(len(cells) for cells in spread if _numbers_in(cells) > 1)
        self._width = max(lengths or map(len, spread), key=lambda n: (lengths[n], n), default=0)
        header, start = self._find_header(rows)
        self._headers, self._line = rows[:start], records[start - 1][0] if start else 0
        self._first = self._first[sum(map(len, lines[: self._line])) :]
        sample = [
            cells
            for cells in (*rows[start : start + 2], *spread)
            if len(cells) == self._width and cells not in self._headers and _numbers_in(cells) > 1
        ]
        if start == len(rows) or not (sample or header):
            raise SimbaError("has no rows of numbers")
        self._describe_columns(header, sample or [[""] * self._width])

    def _find_header(self, rows: list[list[str]]) -> tuple[list[str], int]:
        """The names, if there are any, and the place of the first row below them."""
        width, last = self._width, None
        for place, cells in enumerate(rows[:TITLE_LINES]):
            if _is_header(cells, width) and not _is_units(cells):
                last = place
            elif len(cells) == width and _numbers_in(cells) > 1:
                above_one = last is None and any(_is_header(row, width) for row in rows[place:][:3])
                if not above_one:
                    break
        if last is None:
            starts = (
                n
                for n, cells in enumerate(rows)
                if _numbers_in(cells) >= min(width - 1, FEWEST_NUMBERS)
                or (len(cells) == width and not any(map(_is_text, cells)))
            )
            start = next(starts, len(rows))
            return [], start + (start < len(rows) and _is_units(rows[start]))
        names, below = _joined_header(rows[: last + 1], width), rows[last + 1 :]
        if len(names) == width - 1 and any(cells[-1].strip() for cells in below[:9]):
            names.insert(0, "")  # R leaves the column of row names out of the header.
        if len(names) < width and any(any(map(str.strip, c[len(names) :])) for c in below[:9]):
            cause = "; decimal commas are the likely cause, so save it with semicolons"
            raise SimbaError(
                f"has rows of {width} values, which are wider than its header of {len(names)}"
                + cause * (self._separator == ",")
            )
        if any(names[width:]):
            raise SimbaError(f"has rows of {width} values, but a header of {len(names)}")
        return [*names, *[""] * width][:width], last + 1 + bool(below and _is_units(below[0]))

    def _describe_columns(self, header: list[str], sample: list[list[str]]) -> None:
        names, kinds, self._lists, marks = [], [], {}, Counter[str]()
        for column, cells in enumerate(zip(*sample, strict=True)):
            name, filled = (
                header[column] if header else "",
                [c for c in cells if not _is_missing(c)],
            )
            numbers = "".join(numeric := list(filter(_NUMBER.fullmatch, filled)))
            lists = [len(_LISTED.findall(cell)) for cell in filled if _LIST.fullmatch(cell)]
            kind: Kind = "text" if 2 * len(numeric) < len(filled) else "whole"
            if size := max(lists, default=0):
                self._lists[column], kind = size, "number"
            elif kind == "whole" and re.search(r"[.,]\d*[1-9]", " ".join(numeric)):
                kind = "number"
                marks.update(mark for mark in ".," if mark in numbers)
            names += [name and f"{name}[{n}]" for n in range(size)] if size else [name]
            kinds += [kind] * (size or 1)
        self.names, self.kinds = tuple(names), tuple(kinds)
        self._decimal = max(marks, key=lambda mark: marks[mark], default=None)

    def _number(self, cell: str, line: int) -> str:
        if _is_missing(cell):
            return ""
        other_mark = {".": ",", ",": ".", None: "?"}[self._decimal]
        if not _NUMBER.fullmatch(cell) or other_mark in cell:
            raise SimbaError(f"has {cell!r} at line {line}, where a number belongs")
        return cell.strip().replace(",", ".").replace("\N{MINUS SIGN}", "-").removeprefix("+")

    def _expanded(self, cells: list[str], line: int) -> list[str]:
        for column, size in reversed(self._lists.items()):
            found = _LISTED.findall(cells[column].partition("dtype")[0].partition("device")[0])
            if len(found) not in (0, size):
                raise SimbaError(f"has a list of {len(found)} at line {line}, but {size} elsewhere")
            cells[column : column + 1] = [n.replace(".", self._decimal or ".") for n in found] or [
                ""
            ] * size
        return cells

    def _tidied(self, chunk: bytes, lines_before: int, numbers: Sequence[int]) -> bytes:
        """As plain CSV, without blank lines, footers and repeated headers."""
        tidy, width, before = io.StringIO(), self._width, ""
        writer, plain = csv.writer(tidy), re.compile(r"[-\d.e\0]*" if self._decimal != "," else "")
        for end, cells in _records(chunk.decode(errors="replace"), self._separator):
            line, filled = lines_before + end, list(filter(str.strip, cells))
            if not filled or cells in self._headers:
                continue
            remark = len(filled) < FEWEST_NUMBERS and _is_text(filled[0]) and filled[0] != before
            if remark and (
                len(cells) != width or not filled[1:] or cells.index(filled[0]) in numbers
            ):
                continue
            if len(cells) < width - (self.names[-1] == "" != self.names[0]) or any(
                map(str.strip, cells[width:])
            ):
                raise SimbaError(f"has {len(cells)} values at line {line}, but {width} elsewhere")
            before, cells = filled[0], self._expanded([*cells, ""][:width], line)
            if not plain.fullmatch("\0".join(cells[column] for column in numbers)):
                for column in numbers:
                    cells[column] = self._number(cells[column], line)
            writer.writerow(cells)
        return tidy.getvalue().encode()

    def _parsed(self, chunk: bytes, types: dict[int, pa.DataType], tidy: bool) -> pa.Table:
        mark = "." if tidy else self._decimal or "."
        wanted = {str(column): kind for column, kind in types.items()}
        return pyarrow.csv.read_csv(
            pa.BufferReader(chunk),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(len(self.names)))),
                use_threads=False, block_size=len(chunk) + 1,
            ),
            pyarrow.csv.ParseOptions(
                delimiter="," if tidy else self._separator, newlines_in_values=tidy
            ),
            pyarrow.csv.ConvertOptions(
                column_types=wanted, include_columns=list(wanted), null_values=_NULLS,
                decimal_point=mark,
            ),
        )  # fmt: skip

    def _chunks(self) -> Iterator[tuple[bytes, int]]:
        """Whole records, and the number of lines before them."""
        chunk, lines = self._first, self._line
        while chunk := chunk + self._file.readline():
            while self._lists and chunk.count(b'"') % 2 and (rest := self._file.readline()):
                chunk += rest
            yield chunk, lines
            lines += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
            chunk = self._file.read(CHUNK_BYTES)

    def _batches_of(
        self, types: dict[int, pa.DataType], piece: tuple[bytes, int]
    ) -> list[pa.RecordBatch]:
        with suppress(pa.ArrowInvalid):
            if not self._lists:
                table = self._parsed(piece[0], types, tidy=False)
                if not _has_blank_rows(table, piece[0], self._separator):
                    return table.to_batches()
        numbers = [column for column, kind in types.items() if pa.types.is_floating(kind)]
        tidy = self._tidied(*piece, numbers)
        return self._parsed(tidy, types, tidy=True).to_batches() if tidy else []

    def batches(self, types: dict[int, pa.DataType]) -> Iterator[pa.RecordBatch]:
        """Of those columns, in that order."""
        parse = partial(self._batches_of, types)
        several = len(self._first) > HEAD_BYTES / 2
        return chain.from_iterable((in_parallel if several else map)(parse, self._chunks()))


def _has_blank_rows(table: pa.Table, chunk: bytes, separator: str) -> bool:
    """Arrow takes a row of nothing but separators for a frame, and so too a title on one."""
    numbers = [column for column in table.columns if pa.types.is_floating(column.type)]
    if not all(column.null_count for column in numbers):
        return False
    run = separator.encode() * (table.num_columns - 1)
    mark = re.escape(separator).encode()
    return run in chunk and bool(re.search(rb"(?m)^[^%s\n]*%s+\r?$" % (mark, mark), chunk))
