"""Finds the header and the numbers in a text table, however it was saved."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simba.data.clips import MAX_FRAMES
from simba.errors import SimbaError

_MISSING = {"", "nan", "na", "n/a", "#n/a", "none", "null", "-", "?"}
_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
FEWEST_NUMBERS = 4  # Two joints in 2D; a line with fewer is a title or a footer.
LINES_SAMPLED = 50
LINES_AT_ONCE = 4096  # As cells, a line takes ten times its size.


class Table(NamedTuple):
    header: list[str] | None
    values: np.ndarray
    """float64, with NaN for an empty cell. Columns of text are left out."""


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise SimbaError(f"is not a table ({error})") from None


def _numbers_in(cells: list[str]) -> int:
    return sum(_NUMBER.fullmatch(cell.strip()) is not None for cell in cells)


def _separator(lines: list[str]) -> str:
    """The one that leaves the fewest cells that are not numbers; a comma may be a decimal one."""
    longest = max(
        lines[:: max(1, len(lines) // LINES_SAMPLED)], key=lambda s: sum(map(s.count, "123456789"))
    )

    def share_of_numbers(separator: str) -> float:
        cells = [c for c in _cells(longest, separator) if c.strip().lower() not in _MISSING]
        numbers = _numbers_in(cells)
        return numbers / len(cells) if numbers >= FEWEST_NUMBERS else 0

    return max("\t;|, ", key=share_of_numbers)


def _is_text(cell: str) -> bool:
    return cell.strip().lower() not in _MISSING and not _NUMBER.fullmatch(cell.strip())


def _is_frame(cells: list[str], width: int) -> bool:
    """False of titles, headers and footers."""
    numbers = texts = 0
    for cell in cells:
        if _NUMBER.fullmatch(cell.strip()):
            numbers += 1
        else:
            texts += cell.strip().lower() not in _MISSING
        if numbers >= FEWEST_NUMBERS > texts:
            return True
    # A frame in which nobody was detected has no more than its number, or the word NaN.
    return len(cells) == width and not texts and any(map(str.strip, cells))


def _counts_columns(cells: list[str]) -> bool:
    """pandas names columns 0, 1, 2 and so on."""
    named = [cell.strip() for cell in cells if _NUMBER.fullmatch(cell.strip())]
    return len(named) >= FEWEST_NUMBERS and any(
        named == [str(first + n) for n in range(len(named))] for first in (0, 1)
    )


def _column(cells: tuple[str, ...], line_numbers: list[int]) -> np.ndarray | None:
    """None for a column of text."""
    try:
        return np.array(cells, np.float64)
    except ValueError:
        texts = [_is_text(cell) for cell in cells]
    if sum(texts) == sum(cell.strip().lower() not in _MISSING for cell in cells) > 0:
        return None
    if any(texts):
        row = texts.index(True)
        raise SimbaError(f"has {cells[row]!r} at line {line_numbers[row]}, where a number belongs")
    plain = [
        cell.strip().lower().replace(",", ".").replace("\N{MINUS SIGN}", "-") for cell in cells
    ]
    return np.array(["nan" if cell in _MISSING else cell for cell in plain], np.float64)


def _columns(
    row: Callable[[int], list[str]], frames: list[int], width: int
) -> list[np.ndarray | None]:
    pieces: list[list[np.ndarray | None]] = [[] for _ in range(width)]
    for start in range(0, len(frames), LINES_AT_ONCE):
        block = frames[start : start + LINES_AT_ONCE]
        numbers = [n + 1 for n in block]
        for column, cells in zip(pieces, zip(*map(row, block), strict=False), strict=False):
            column.append(_column(cells, numbers))
    columns = []
    for number, column in enumerate(pieces):
        numeric = [piece for piece in column if piece is not None]
        if 0 < len(numeric) < len(column):  # Only the whole column shows whether it is text.
            columns.append(_column(tuple(row(n)[number] for n in frames), [n + 1 for n in frames]))
        else:
            columns.append(np.concatenate(numeric) if numeric else None)
    return columns


def parse_table(content: bytes) -> Table:
    text = content.decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise SimbaError("is not UTF-8 text; save it as CSV in UTF-8")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if len(lines) > 2 * MAX_FRAMES:
        raise SimbaError(f"has {len(lines):,} lines; a clip has at most {MAX_FRAMES:,} frames")
    separator = _separator(lines)
    row = lru_cache(LINES_AT_ONCE)(lambda n: _cells(lines[n], separator))
    lengths = [len(row(n)) for n in range(len(lines))]
    widths = Counter(length for length in lengths if length >= FEWEST_NUMBERS)
    width = widths.most_common(1)[0][0] if widths else 0
    frames = [n for n in range(len(lines)) if _is_frame(row(n), width)]
    if frames and _counts_columns(names := row(frames[0])):
        frames = [n for n in frames if row(n) != names]
    if frames and {cell.strip() for cell in row(frames[0])} == {"-"}:  # A row of no units.
        frames = frames[1:]
    if not frames:
        raise SimbaError("has no rows of numbers")

    width = Counter(lengths[n] for n in frames).most_common(1)[0][0]
    stubs = [
        n
        for n in range(frames[0], len(lines))
        if lengths[n] < FEWEST_NUMBERS and _numbers_in(row(n)[:1]) > 0
    ]
    for n in sorted(frames + stubs):
        if lengths[n] < width or (lengths[n] > width and any(map(str.strip, row(n)[width:]))):
            raise SimbaError(f"has {lengths[n]} values at line {n + 1}, but {width} elsewhere")
    columns = _columns(row, frames, width)
    kept = [number for number, column in enumerate(columns) if column is not None]
    values = np.stack([column for column in columns if column is not None], axis=1)

    # DeepLabCut and pandas spread a header over several lines.
    above = [
        cells
        for cells in map(row, range(frames[0]))
        if 2 * sum(map(bool, cells)) > width <= len(cells) + 1
    ]
    padded = [[""] * (width - len(cells)) + cells for cells in above]
    header = [" ".join(cells[number].strip() for cells in padded) for number in kept]
    return Table(header if above else None, values)
