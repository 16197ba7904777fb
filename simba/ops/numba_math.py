"""What lets one Numba kernel serve bf16, fp32 and fp64.

bf16 arrays arrive as uint16 and are computed in fp32. Constants are fp32, because a Python
float would widen a whole loop to fp64.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types

Array = Any
Real = Any

ZERO, ONE = np.float32(0), np.float32(1)

# Sums may be reordered, but NaN and infinity must survive so that a diverged run is noticed.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
Decorator = Callable[[Callable[..., Any]], Any]
_INLINED: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True}
allocating: Decorator = numba.njit(**_INLINED, **_OPTIONS)
# Counting the references to each row's view would cost more than a short row's arithmetic.
_UNCOUNTED: dict[str, Any] = {"_nrt": False}
helper: Decorator = numba.njit(**_UNCOUNTED, **_INLINED, **_OPTIONS)
intrinsic: Decorator = numba.extending.intrinsic

I16, I32, F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()


def kernel(function: Callable[..., Any]) -> Any:
    compiled = numba.njit(parallel=True, nogil=True, **_OPTIONS)(function)
    with suppress(RuntimeError):  # With nowhere to write, each process compiles it again.
        compiled.enable_caching()
    return compiled


def like(value: Any, element: Any) -> Any:
    """The LLVM type of `value`, a scalar or a vector, with other elements."""
    vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if vector else element


def from_bf16(builder: Any, bits: Any) -> Any:
    wide = like(bits, I32)
    return builder.bitcast(builder.shl(builder.zext(bits, wide), wide(16)), like(bits, F32))


def to_bf16(builder: Any, value: Any) -> Any:
    """Rounds to the nearest even."""
    wide = like(value, I32)
    bits = builder.bitcast(value, wide)
    odd = builder.and_(builder.lshr(bits, wide(16)), wide(1))
    rounded = builder.add(builder.add(bits, wide(0x7FFF)), odd)
    return builder.trunc(builder.lshr(rounded, wide(16)), like(value, I16))


@intrinsic
def load(_typing: Any, element: Any) -> Any:
    """An array's element as a number."""
    if element != types.uint16:
        return element(element), lambda _context, _builder, _signature, args: args[0]
    return types.float32(element), lambda _context, builder, _, args: from_bf16(builder, args[0])


@intrinsic
def stored(_typing: Any, array: Any, value: Any) -> Any:
    """`value` as an element of `array`."""
    if array.dtype != types.uint16:
        return array.dtype(array, array.dtype), lambda _context, _builder, _signature, args: args[1]
    return types.uint16(array, types.float32), lambda _, builder, __, args: to_bf16(
        builder, args[1]
    )


@helper
def at_least(floor: Real, x: Real) -> Real:
    """Unlike `max`, it passes NaN on."""
    return floor if x < floor else x
