"""Holds numbers between reading a file and cleaning its clips, on disk once there are many."""

import math
import mmap
import weakref
from collections.abc import Callable
from tempfile import TemporaryFile
from threading import Lock
from typing import IO

import numpy as np

BYTES_IN_MEMORY = 2**26

Kept = Callable[[], np.ndarray]


class Scratch:
    def __init__(self) -> None:
        self._lock, self._in_memory = Lock(), 0
        self._file: IO[bytes] | None = None

    def keep(self, array: np.ndarray) -> Kept:
        with self._lock:
            if self._in_memory + array.nbytes <= BYTES_IN_MEMORY or not array.size:
                self._in_memory += array.nbytes
                return lambda: array
            if self._file is None:
                self._file = TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            offset, dtype, shape = self._file.seek(0, 2), array.dtype, array.shape
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        return lambda: self._mapped(offset, dtype, shape)

    def _mapped(self, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        """Mapped anew for each use, so that the pages which were read do not stay resident."""
        assert self._file is not None
        count, slack = math.prod(shape), offset % mmap.ALLOCATIONGRANULARITY
        size = slack + count * dtype.itemsize
        pages = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=offset - slack)
        return np.frombuffer(pages, dtype, count, slack).reshape(shape)
