"""The causal convolution in Numba."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from simba.ops.dispatch import KernelFunction
from simba.ops.numba_activations import sigmoid, silu_slope
from simba.ops.numba_lanes import LANES, Lanes, keep, read, recall, scratch, write
from simba.ops.numba_launch import launch
from simba.ops.numba_math import Array, helper, kernel


class SplitConvSilu(KernelFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, taps, bias)
        u, gate = (x.new_empty(*x.shape[:2], len(bias)) for _ in range(2))
        launch(_forward, x, taps, bias, u, gate)
        return u, gate

    @staticmethod
    def backward(ctx: Any, du: Tensor, dgate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, taps, bias = ctx.saved_tensors
        dx, by_sequence = torch.empty_like(x), taps.new_zeros(x.shape[1], len(taps) + 1, len(bias))
        launch(_backward, x, taps, bias, du.contiguous(), dgate.contiguous(), dx, by_sequence)
        sums = by_sequence.sum(0)
        return dx, sums[:-1], sums[-1]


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
    """`sums` gets the gradient of each tap, then of the bias."""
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
