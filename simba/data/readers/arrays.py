"""Reads NumPy's files and pickles without running their code or trusting their sizes."""

import io
import math
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from simba.errors import SimbaError

MAX_PICKLE_BYTES = 32 * 2**30


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype


def read_header(file: IO[bytes], size: int, text: bool = False) -> Header:
    """Checks the header of an `.npy` stream of `size` bytes, and leaves it at the data."""
    try:
        first = npy.read_magic(file) == (1, 0)
        header = Header(*(npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file))
    except Exception as error:  # NumPy's parser raises half a dozen kinds.
        raise SimbaError(f"is not a NumPy array ({error})") from None
    if header.dtype.kind not in ("fiubUS" if text else "fiub"):
        raise SimbaError(f"holds values of type {header.dtype}; save a plain array of numbers")
    if min(header.shape, default=0) < 0 or not header.dtype.itemsize:
        raise SimbaError(f"is not a NumPy array (its shape is {header.shape})")
    if not 0 <= math.prod(header.shape) * header.dtype.itemsize <= size - file.tell():
        raise SimbaError(f"is cut off: it is too small for its shape {header.shape}")
    return header


def read_npy(content: bytes, text: bool = False) -> np.ndarray:
    shape, fortran_order, dtype = read_header(file := io.BytesIO(content), len(content), text)
    values = np.frombuffer(content, dtype, math.prod(shape), file.tell())
    return values.reshape(shape, order="F" if fortran_order else "C")


def npy_mapper(path: Path) -> Callable[[], np.ndarray]:
    """Maps the file anew for each use, so that the pages which were read do not stay resident."""
    with path.open("rb") as file:
        shape, fortran_order, dtype = read_header(file, path.stat().st_size)
        start = file.tell()
    return lambda: np.memmap(path, dtype, "r", start, shape, "F" if fortran_order else "C")


def without_trailing_zeros(clip: np.ndarray) -> np.ndarray:
    used = np.flatnonzero(clip.reshape(len(clip), -1).any(1))
    return clip[: used[-1] + 1 if len(used) else 1]


def _no_direct_arrays(*_: Any) -> None:
    # ndarray(shape, object, buffer) would turn the file's bytes into pointers.
    raise SimbaError("builds an array in a way that NumPy never saves one")


def _numeric_dtype(*arguments: Any) -> np.dtype:
    dtype = np.dtype(arguments[0], False, True)
    if dtype.kind not in "fiubUS":
        raise SimbaError(f"holds an array of type {dtype}; only numbers and text are read")
    return dtype


_CONSTRUCTORS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _no_direct_arrays,
    ("numpy", "dtype"): _numeric_dtype,
    ("numpy.core.multiarray", "_reconstruct"): lambda *_: np.empty(0, np.int8),
    ("numpy.core.multiarray", "scalar"): lambda dtype, raw: np.frombuffer(raw, dtype)[0],
    ("numpy.core.numeric", "_frombuffer"): (
        lambda raw, dtype, shape, order: np.frombuffer(raw, dtype).reshape(shape, order=order)
    ),
    ("_codecs", "encode"): lambda text, _: text.encode("latin1"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if constructor := _CONSTRUCTORS.get((module.replace("._core", ".core"), name)):
            return constructor
        raise SimbaError(f"asks for {module}.{name}; a pickle may hold only arrays and plain data")


def read_pickle(path: Path) -> Any:
    if path.stat().st_size > MAX_PICKLE_BYTES:
        raise SimbaError(f"{path} is over the limit of {MAX_PICKLE_BYTES >> 30} GB for a pickle.")
    try:
        with path.open("rb") as file:
            return _ArrayUnpickler(file, encoding="latin1").load()
    except SimbaError as error:
        raise SimbaError(f"{path} {error}.") from None
    except Exception as error:  # Unpickling damaged data can raise anything.
        raise SimbaError(f"{path} is cut off or is not a pickle ({error!r}).") from None
