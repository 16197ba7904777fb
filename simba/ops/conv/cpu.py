"""The causal convolution in Numba."""

import numpy as np
from numba import prange
from torch import Tensor

from simba.ops.numba_activations import sigmoid, silu_slope
from simba.ops.numba_lanes import LANES, Lanes, keep, read, recall, scratch, write
from simba.ops.numba_launch import launch
from simba.ops.numba_math import Array, helper, kernel


def forward(*tensors: Tensor) -> None:
    launch(_forward, *tensors)


def backward(*tensors: Tensor) -> None:
    launch(_backward, *tensors)


@kernel
def _forward(x: Array, taps: Array, bias: Array, u: Array, gate: Array) -> None:
    for row in prange(x.shape[0] * x.shape[1]):
        t, n = divmod(np.intp(row), x.shape[1])
        _forward_frame(t, n, x, taps, bias, u, gate)


@kernel
def _backward(
    x: Array, taps: Array, bias: Array, du: Array, dgate: Array, dx: Array, sums: Array
) -> None:
    blocks = -(-len(bias) // LANES)
    for n in prange(x.shape[1]):
        dtotals = scratch(len(x) * blocks, bias)
        _backward_sequence(np.intp(n), x, taps, bias, du, dgate, dx, sums[n], dtotals)


@helper
def _convolved(x: Array, t: int, n: int, e: int, taps: Array, bias: Array) -> Lanes:
    total = read(bias[e:])
    for back in range(min(len(taps), t + 1)):
        total += read(x[t - back, n, e : len(bias)]) * read(taps[len(taps) - 1 - back, e:])
    return total


@helper
def _forward_frame(
    t: int, n: int, x: Array, taps: Array, bias: Array, u: Array, gate: Array
) -> None:
    for e in range(0, len(bias), LANES):
        total = _convolved(x, t, n, e, taps, bias)
        write(u[t, n, e:], total * sigmoid(total))
        write(gate[t, n, e:], read(x[t, n, len(bias) + e :]))


@helper
def _backward_sequence(
    n: int, x: Array, taps: Array, bias: Array, du: Array, dgate: Array, dx: Array, sums: Array,
    dtotals: Array,
) -> None:  # fmt: skip
    sums[:] = 0
    width, count, blocks = len(bias), len(taps), len(dtotals) // len(x)
    for t in range(len(x) - 1, -1, -1):
        for e in range(0, width, LANES):
            slot, frame = t * blocks + e // LANES, read(x[t, n, e:width])
            dtotal = read(du[t, n, e:]) * silu_slope(_convolved(x, t, n, e, taps, bias))
            keep(dtotals, slot, dtotal)
            write(sums[count, e:], read(sums[count, e:]) + dtotal)
            dframe = dtotal * 0
            for ahead in range(min(count, len(x) - t)):
                later, tap = recall(dtotals, slot + ahead * blocks), count - 1 - ahead
                dframe += later * read(taps[tap, e:])
                write(sums[tap, e:], read(sums[tap, e:]) + later * frame)
            write(dx[t, n, e:width], dframe)
            write(dx[t, n, width + e :], read(dgate[t, n, e:]))
