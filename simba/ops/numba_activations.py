"""Exponentials and what is built on them, for lanes. fp32 gets polynomials, which vectorise."""

import math
from typing import Any

from numba import types
from numba.extending import overload

from simba.ops.numba_lanes import Lanes, library_exp2, library_log, magnitude, power_of_two, rounded
from simba.ops.numba_math import Array, helper

LOG2_E, LN_2 = math.log2(math.e), math.log(2)
_EXPONENT_LIMIT = 100  # Keeps products clear of denormals, which are slow.
_E1, _E2, _E3, _E4, _E5, _E6 = (LN_2**n / math.factorial(n) for n in range(1, 7))
_C1, _C2, _C3 = 0.693283, 0.242211, 0.055009  # Within 1.1e-4 on [-0.5, 0.5]; bf16 has 4e-3.
_INLINED: Any = {"forceinline": True}


def exp2(x: Lanes) -> Lanes:
    return library_exp2(x)


def log1p(x: Lanes) -> Lanes:
    """For x in [0, 1]."""
    return library_log(1 + x)


@overload(exp2, jit_options=_INLINED)
def _exp2(x: Lanes) -> Any:
    def polynomial(x: Lanes) -> Lanes:
        x = min(max(x, -_EXPONENT_LIMIT), _EXPONENT_LIMIT)
        whole = rounded(x)
        r = x - whole
        series = 1 + r * (_E1 + r * (_E2 + r * (_E3 + r * (_E4 + r * (_E5 + r * _E6)))))
        return series * power_of_two(whole)

    return polynomial if x.dtype == types.float32 else exp2


def decay(x: Lanes, activations: Array) -> Lanes:
    """`exp2` for x <= 0, only as exact as the activations that x came from."""
    return exp2(x)


@overload(decay, jit_options=_INLINED)
def _decay(x: Lanes, activations: Array) -> Any:
    def cubic(x: Lanes, activations: Array) -> Lanes:
        x = max(x, -_EXPONENT_LIMIT)
        whole = rounded(x)
        r = x - whole
        return (1 + r * (_C1 + r * (_C2 + r * _C3))) * power_of_two(whole)

    return cubic if activations.dtype == types.uint16 else decay


@overload(log1p, jit_options=_INLINED)
def _log1p(x: Lanes) -> Any:
    def polynomial(x: Lanes) -> Lanes:
        z = x / (2 + x)  # log(1 + x) = 2 atanh(z)
        q = z * z
        tail = 1 / 7 + q * (1 / 9 + q * (1 / 11 + q * (1 / 13)))
        return 2 * z * (1 + q * (1 / 3 + q * (1 / 5 + q * tail)))

    return polynomial if x.dtype == types.float32 else log1p


@helper
def sigmoid(x: Lanes) -> Lanes:
    return 1 / (1 + exp2(x * -LOG2_E))


@helper
def silu_slope(x: Lanes) -> Lanes:
    s = sigmoid(x)
    return s * (1 + x * (1 - s))


@helper
def softplus(x: Lanes) -> Lanes:
    return max(x, 0) + log1p(exp2(magnitude(x) * -LOG2_E))
