"""Reads a table's columns once: its keypoints into scratch space, and its keys into memory."""

from bisect import bisect
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from simba.data.readers.table_columns import Kind
from simba.data.scratch import Kept, Scratch
from simba.errors import SimbaError

MAX_ROWS = 200_000_000
ROWS_AT_ONCE = 2**14
TEXT = pa.dictionary(pa.int32(), pa.string())


class Table(Protocol):
    names: tuple[str, ...]
    kinds: tuple[Kind, ...]

    def batches(self, types: dict[int, pa.DataType]) -> Iterator[pa.RecordBatch]:
        """Of those columns, in that order."""


def _flattened(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A column of lists or records becomes a column for each of their values."""
    names, columns = [], []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_struct(column.type):
            names += [f"{name}.{field.name}" for field in column.type]
            columns += column.flatten()
        elif pa.types.is_nested(column.type):
            size = max(filter(None, column.value_lengths().to_pylist()), default=0)
            column = column.cast(pa.list_(column.type.value_type, size))
            names += [f"{name}[{place}]" for place in range(size)]
            columns += [column.values[place::size] for place in range(size)]
        else:
            names.append(name)
            columns.append(column)
    flat = pa.RecordBatch.from_arrays(columns, names)
    return _flattened(flat) if any(pa.types.is_nested(c.type) for c in columns) else flat


def _kind(column: pa.DataType) -> Kind:
    if pa.types.is_floating(column) or pa.types.is_decimal(column) or pa.types.is_null(column):
        return "number"
    return "whole" if pa.types.is_integer(column) else "text"


class TypedTable:
    """One whose columns have types already."""

    def __init__(self, batches: Iterator[pa.RecordBatch]) -> None:
        self._others, first = map(_flattened, batches), next(batches, None)
        if first is None:
            raise SimbaError("has no rows of numbers")
        self._first = _flattened(first)
        self.names = tuple(self._first.schema.names)
        self.kinds = tuple(map(_kind, self._first.schema.types))

    def batches(self, types: dict[int, pa.DataType]) -> Iterator[pa.RecordBatch]:
        batch: pa.RecordBatch | None = self._first
        while batch is not None:
            if tuple(batch.schema.names) != self.names:
                raise SimbaError("has lists of different lengths in a column")
            columns = [
                batch[n].cast(pa.string()).dictionary_encode(null_encoding="encode")
                if kind == TEXT
                else batch[n].cast(kind, safe=False)
                for n, kind in types.items()
            ]
            yield pa.RecordBatch.from_arrays(columns, list(map(str, types)))
            batch = next(self._others, None)


def parquet_table(file: IO[bytes]) -> TypedTable:
    from pyarrow.parquet import ParquetFile

    return TypedTable(ParquetFile(file).iter_batches(ROWS_AT_ONCE))


def array_table(array: np.ndarray) -> TypedTable:
    columns = [pa.array(column) for column in array.astype(float).T]
    return TypedTable(iter([pa.RecordBatch.from_arrays(columns, [""] * len(columns))]))


class Texts(NamedTuple):
    """A column of text."""

    codes: np.ndarray
    values: list[str]
    """In the order in which they first appear."""


class Values:
    def __init__(
        self, table: Table, keypoints: list[int], clocks: list[int], texts: list[int],
        scratch: Scratch,
    ) -> None:  # fmt: skip
        types = dict.fromkeys(keypoints, pa.float32()) | dict.fromkeys(clocks, pa.float64())
        types |= dict.fromkeys(texts, TEXT)
        pieces: dict[int, list[np.ndarray]] = {column: [] for column in (*clocks, *texts)}
        seen: dict[int, dict[str, int]] = {column: {} for column in texts}
        self._blocks: list[Kept] = []
        ends = [0]
        for batch in filter(len, table.batches(types)):
            self._blocks.append(scratch.keep(_numbers(batch, list(map(str, keypoints)))))
            ends.append(ends[-1] + len(batch))
            if ends[-1] > MAX_ROWS:
                raise SimbaError(f"is over the limit of {MAX_ROWS:,} rows; split it")
            for column in clocks:
                clock = _numbers(batch, [str(column)])[:, 0]
                narrow = clock.astype(np.float32)
                pieces[column].append(narrow if (narrow == clock).all() else clock)
            for column, codes in seen.items():
                own = batch[str(column)]
                cells = ((cell or "").strip() for cell in own.dictionary.to_pylist())
                known = [codes.setdefault(cell, len(codes)) for cell in cells]
                narrow = np.array(known, np.min_scalar_type(len(codes)))
                pieces[column].append(narrow[np.asarray(np.from_dlpack(own.indices), np.int32)])
        if not self._blocks:
            raise SimbaError("has no rows of numbers")
        self._ends, self.rows = ends, ends[-1]
        self.clocks = {column: np.concatenate(pieces.pop(column)) for column in clocks}
        self.texts = {n: Texts(np.concatenate(pieces.pop(n)), list(seen[n])) for n in texts}

    def keypoints(self, rows: np.ndarray) -> np.ndarray:
        """`rows` rise."""
        first, last = bisect(self._ends, rows[0]) - 1, bisect(self._ends, rows[-1])
        cuts = rows.searchsorted(self._ends[first : last + 1])
        parts = [
            self._blocks[block]().take(rows[start:stop] - self._ends[block], 0)
            for block, (start, stop) in enumerate(pairwise(cuts), first)
            if start < stop
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _numbers(batch: pa.RecordBatch, columns: list[str]) -> np.ndarray:
    return np.array(batch.select(columns).to_tensor(null_to_nan=True).to_numpy(), copy=None)
