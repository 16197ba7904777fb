"""Scalar functions that let one Numba kernel serve bf16, fp32 and fp64, and vectorise.

bf16 arrays arrive as uint16 and are computed in fp32. Constants are fp32, because a Python
float would widen a whole loop to fp64.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import overload

Array = Any
Real = Any

ZERO, HALF, ONE, TWO = (np.float32(value) for value in (0, 0.5, 1, 2))

# Sums may be reordered, but NaN and infinity must survive so that a diverged run is noticed.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
Decorator = Callable[[Callable[..., Any]], Any]
_INLINED: dict[str, Any] = {"no_cpython_wrapper": True, "forceinline": True}
helper: Decorator = numba.njit(**_INLINED, **_OPTIONS)
kernel: Decorator = numba.njit(parallel=True, nogil=True, cache=True, **_OPTIONS)

intrinsic: Decorator = numba.extending.intrinsic

_I16, _I32, _F32 = ir.IntType(16), ir.IntType(32), ir.FloatType()


@intrinsic
def load(_typing: Any, stored: Any) -> Any:
    """An array's element as a number."""
    if stored != types.uint16:
        return stored(stored), lambda _context, _builder, _signature, args: args[0]

    def widen(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(builder.shl(builder.zext(args[0], _I32), _I32(16)), _F32)

    return types.float32(stored), widen


@intrinsic
def stored(_typing: Any, array: Any, value: Any) -> Any:
    """`value` as an element of `array`, rounded to the nearest even."""
    if array.dtype != types.uint16:
        return array.dtype(array, array.dtype), lambda _context, _builder, _signature, args: args[1]

    def narrow(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[1], _I32)
        odd = builder.and_(builder.lshr(bits, _I32(16)), _I32(1))
        rounded = builder.add(builder.add(bits, _I32(0x7FFF)), odd)
        return builder.trunc(builder.lshr(rounded, _I32(16)), _I16)

    return types.uint16(array, types.float32), narrow


@intrinsic
def _power_of_two(_typing: Any, whole: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        # Adding 2^23 moves a whole number into the mantissa's low bits.
        biased = builder.bitcast(builder.fadd(args[0], _F32(2.0**23 + 127)), _I32)
        return builder.bitcast(builder.shl(biased, _I32(23)), _F32)

    return types.float32(types.float32), build


_LOG2_E = np.float32(math.log2(math.e))
_EXPONENT_LIMIT = np.float32(100)  # Keeps products clear of denormals, which are slow.
_E1, _E2, _E3, _E4, _E5, _E6 = (
    np.float32(math.log(2) ** n / math.factorial(n)) for n in range(1, 7)
)
_L1, _L2, _L3, _L4, _L5, _L6 = (np.float32(1 / (2 * n + 1)) for n in range(1, 7))


def exp(x: Real) -> Real:
    return math.exp(x)


def log1p(x: Real) -> Real:
    """For x in [0, 1]."""
    return math.log1p(x)


_POLYNOMIAL: Any = {"fastmath": {"contract"}, "error_model": "numpy", "forceinline": True}


# The C library's functions would stop a loop from vectorising.
@overload(exp, jit_options=_POLYNOMIAL)
def _exp(x: Real) -> Any:
    def polynomial(x: Real) -> Real:
        x = x * _LOG2_E
        x = -_EXPONENT_LIMIT if x < -_EXPONENT_LIMIT else x
        x = _EXPONENT_LIMIT if x > _EXPONENT_LIMIT else x
        whole = np.rint(x)
        r = x - whole
        series = ONE + r * (_E1 + r * (_E2 + r * (_E3 + r * (_E4 + r * (_E5 + r * _E6)))))
        return series * _power_of_two(whole)

    return polynomial if x == types.float32 else exp


@overload(log1p, jit_options=_POLYNOMIAL)
def _log1p(x: Real) -> Any:
    def polynomial(x: Real) -> Real:
        z = x / (TWO + x)  # log(1 + x) = 2 atanh(z)
        q = z * z
        return TWO * z * (ONE + q * (_L1 + q * (_L2 + q * (_L3 + q * (_L4 + q * (_L5 + q * _L6))))))

    return polynomial if x == types.float32 else log1p


@helper
def sigmoid(x: Real) -> Real:
    return ONE / (ONE + exp(-x))


@helper
def silu_slope(x: Real) -> Real:
    s = sigmoid(x)
    return s * (ONE + x * (ONE - s))


@helper
def at_least(floor: Real, x: Real) -> Real:
    """Unlike `max`, it passes NaN on."""
    return floor if x < floor else x


@helper
def softplus(x: Real) -> Real:
    return at_least(ZERO, x) + log1p(exp(-abs(x)))
