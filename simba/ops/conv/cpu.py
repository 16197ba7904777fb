"""The causal convolution in Numba. A thread takes whole sequences."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from simba.ops.numba_launch import launch
from simba.ops.numba_math import Array, helper, kernel, load, sigmoid, silu_slope, stored


class SplitConvSilu(torch.autograd.Function):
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
    for n in prange(x.shape[1]):
        _forward_sequence(np.intp(n), x, taps, bias, u, gate)


@kernel
def _backward(
    x: Array, taps: Array, bias: Array, du: Array, dgate: Array, dx: Array, sums: Array
) -> None:
    for n in prange(x.shape[1]):
        _backward_sequence(np.intp(n), x, taps, bias, du, dgate, dx, sums[n])


@helper
def _convolve(x: Array, t: int, n: int, taps: Array, bias: Array, total: Array) -> None:
    for e in range(len(bias)):
        total[e] = bias[e]
    for back in range(min(len(taps), t + 1)):
        frame, tap = x[t - back, n], taps[len(taps) - 1 - back]
        for e in range(len(bias)):
            total[e] += load(frame[e]) * tap[e]


@helper
def _forward_sequence(n: int, x: Array, taps: Array, bias: Array, u: Array, gate: Array) -> None:
    width, total = len(bias), np.empty_like(bias)
    for t in range(len(x)):
        _convolve(x, t, n, taps, bias, total)
        out, second, copy = u[t, n], x[t, n, width:], gate[t, n]
        for e in range(width):
            out[e] = stored(u, total[e] * sigmoid(total[e]))
        for e in range(width):
            copy[e] = second[e]


@helper
def _backward_sequence(
    n: int, x: Array, taps: Array, bias: Array, du: Array, dgate: Array, dx: Array, sums: Array
) -> None:
    """`sums` gets the gradient of each tap, then of the bias."""
    width, count, dbias = len(bias), len(taps), sums[len(taps)]
    dtotals, dframe = np.empty((len(x), width), bias.dtype), np.empty_like(bias)
    for t in range(len(x) - 1, -1, -1):
        dtotal, grad, frame = dtotals[t], du[t, n], x[t, n]
        _convolve(x, t, n, taps, bias, dframe)
        for e in range(width):
            dtotal[e] = load(grad[e]) * silu_slope(dframe[e])
            dbias[e] += dtotal[e]
            dframe[e] = 0
        for ahead in range(min(count, len(x) - t)):
            later, tap, dtap = dtotals[t + ahead], taps[count - 1 - ahead], sums[count - 1 - ahead]
            for e in range(width):
                dframe[e] += later[e] * tap[e]
                dtap[e] += later[e] * load(frame[e])
        first, second, passed = dx[t, n], dx[t, n, width:], dgate[t, n]
        for e in range(width):
            first[e] = stored(dx, dframe[e])
        for e in range(width):
            second[e] = passed[e]
