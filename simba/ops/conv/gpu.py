"""The causal convolution in Triton. A program takes a block of channels of one sequence.

It walks through the frames with the three neighbours in registers, so it reads each value once.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from simba.ops.triton_launch import launch, read, sigmoid, silu_slope

BLOCK = 64


def _launch(kernel: Any, x: Tensor, taps: Tensor, *others: Tensor) -> None:
    (frames, batch, _), width = x.shape, taps.shape[1]
    grid = batch, triton.cdiv(width, BLOCK)
    launch(kernel, grid, x, taps, *others, frames, batch, width, BLOCK=BLOCK, num_warps=1)


def forward(*tensors: Tensor) -> None:
    _launch(convolve, *tensors)


def backward(*tensors: Tensor) -> None:
    _launch(convolve_backward, *tensors)


@triton.jit
def _taps(taps_ptr: tl.tensor, e: tl.tensor, width: tl.tensor) -> tuple[tl.tensor, ...]:
    """By how many frames back each reads."""
    at, inside = taps_ptr + e, e < width
    return (
        read(at + 3 * width, inside), read(at + 2 * width, inside), read(at + width, inside),
        read(at, inside),
    )  # fmt: skip


@triton.jit
def convolve(
    x_ptr: tl.tensor, taps_ptr: tl.tensor, bias_ptr: tl.tensor, u_ptr: tl.tensor,
    gate_ptr: tl.tensor, frames: tl.tensor, batch: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    e = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside, row = e < width, tl.program_id(0).to(tl.int64)  # frame * batch + sequence
    w0, w1, w2, w3 = _taps(taps_ptr, e, width)
    bias = read(bias_ptr + e, inside)
    x1, x2, x3 = tl.zeros_like(bias), tl.zeros_like(bias), tl.zeros_like(bias)
    while row < frames * batch:
        x0 = read(x_ptr + 2 * row * width + e, inside)
        gate = tl.load(x_ptr + (2 * row + 1) * width + e, mask=inside)
        total = bias + x0 * w0 + x1 * w1 + x2 * w2 + x3 * w3
        tl.store(u_ptr + row * width + e, total * sigmoid(total), mask=inside)
        tl.store(gate_ptr + row * width + e, gate, mask=inside)
        x1, x2, x3 = x0, x1, x2
        row += batch


@triton.jit
def _frame(x_ptr: tl.tensor, row: tl.tensor, e: tl.tensor, width: tl.tensor) -> tl.tensor:
    return read(x_ptr + 2 * row * width + e, e < tl.where(row < 0, 0, width))


@triton.jit
def convolve_backward(
    x_ptr: tl.tensor, taps_ptr: tl.tensor, bias_ptr: tl.tensor, du_ptr: tl.tensor,
    dgate_ptr: tl.tensor, dx_ptr: tl.tensor, sums_ptr: tl.tensor,
    frames: tl.tensor, batch: tl.tensor, width: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """From the last frame: `xk` is the input k frames back, and `gk` the gradient k ahead."""
    e, sequence = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.program_id(0).to(tl.int64)
    inside, row = e < width, sequence + (frames - 1) * batch
    w0, w1, w2, w3 = _taps(taps_ptr, e, width)
    bias = read(bias_ptr + e, inside)
    x0, x1 = _frame(x_ptr, row, e, width), _frame(x_ptr, row - batch, e, width)
    x2, zeros = _frame(x_ptr, row - 2 * batch, e, width), tl.zeros_like(bias)
    dw0, dw1, dw2, dw3, dbias = zeros, zeros, zeros, zeros, zeros
    # Started from one value, these would be compiled as constants.
    g1, g2, g3 = tl.zeros_like(bias), tl.zeros_like(bias), tl.zeros_like(bias)
    while row >= 0:
        x3 = _frame(x_ptr, row - 3 * batch, e, width)
        dgate = tl.load(dgate_ptr + row * width + e, mask=inside)
        total = bias + x0 * w0 + x1 * w1 + x2 * w2 + x3 * w3
        g0 = read(du_ptr + row * width + e, inside) * silu_slope(total)
        tl.store(dx_ptr + 2 * row * width + e, g0 * w0 + g1 * w1 + g2 * w2 + g3 * w3, mask=inside)
        tl.store(dx_ptr + (2 * row + 1) * width + e, dgate, mask=inside)
        dw0, dw1, dw2, dw3 = dw0 + g0 * x0, dw1 + g0 * x1, dw2 + g0 * x2, dw3 + g0 * x3
        dbias += g0
        x0, x1, x2, g1, g2, g3 = x1, x2, x3, g0, g1, g2
        row -= batch
    sums = sums_ptr + 5 * sequence * width + e
    tl.store(sums, dw3, mask=inside)
    tl.store(sums + width, dw2, mask=inside)
    tl.store(sums + 2 * width, dw1, mask=inside)
    tl.store(sums + 3 * width, dw0, mask=inside)
    tl.store(sums + 4 * width, dbias, mask=inside)
