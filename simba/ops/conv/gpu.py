"""The causal convolution in Triton. A program takes a block of channels of one sequence.

It takes several frames at a time, and the cache serves the neighbours that they read again.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from simba.ops.triton_launch import launch, read, sigmoid, silu_slope, zeros_for

TILE = {"FRAMES": 16, "BLOCK": 64}


def _launch(kernel: Any, x: Tensor, taps: Tensor, *others: Tensor) -> None:
    (frames, batch, _), width = x.shape, taps.shape[1]
    grid = batch, triton.cdiv(width, TILE["BLOCK"])
    launch(kernel, grid, x, taps, *others, frames, batch, width, **TILE)


def forward(*tensors: Tensor) -> None:
    _launch(convolve, *tensors)


def backward(*tensors: Tensor) -> None:
    _launch(convolve_backward, *tensors)


@triton.jit
def _places(
    t: tl.tensor, e: tl.tensor, frames: tl.tensor, batch: tl.tensor, width: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Of frames `t` and channels `e` in a half and in the whole input, and which exist."""
    start = (t[:, None].to(tl.int64) * batch + tl.program_id(0)) * width
    inside = ((t >= 0) & (t < frames))[:, None] & (e < width)[None, :]
    return start + e[None, :], 2 * start + e[None, :], inside


@triton.jit
def _tap(taps_ptr: tl.tensor, back: tl.constexpr, e: tl.tensor, width: tl.tensor) -> tl.tensor:
    return read(taps_ptr + (3 - back) * width + e, e < width)[None, :]


@triton.jit
def _total(
    x_ptr: tl.tensor, taps_ptr: tl.tensor, bias_ptr: tl.tensor, t: tl.tensor, e: tl.tensor,
    frames: tl.tensor, batch: tl.tensor, width: tl.tensor,
) -> tl.tensor:  # fmt: skip
    total = read(bias_ptr + e, e < width)[None, :]
    for back in tl.static_range(4):
        _, in_x, inside = _places(t - back, e, frames, batch, width)
        total += read(x_ptr + in_x, inside) * _tap(taps_ptr, back, e, width)
    return total


@triton.jit
def convolve(
    x_ptr: tl.tensor, taps_ptr: tl.tensor, bias_ptr: tl.tensor, u_ptr: tl.tensor,
    gate_ptr: tl.tensor, frames: tl.tensor, batch: tl.tensor, width: tl.tensor,
    FRAMES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    e, start = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), 0
    while start < frames:
        t = start + tl.arange(0, FRAMES)
        at, in_x, inside = _places(t, e, frames, batch, width)
        gate = tl.load(x_ptr + in_x + width, mask=inside)
        total = _total(x_ptr, taps_ptr, bias_ptr, t, e, frames, batch, width)
        tl.store(u_ptr + at, total * sigmoid(total), mask=inside)
        tl.store(gate_ptr + at, gate, mask=inside)
        start += FRAMES


@triton.jit
def convolve_backward(
    x_ptr: tl.tensor, taps_ptr: tl.tensor, bias_ptr: tl.tensor, du_ptr: tl.tensor,
    dgate_ptr: tl.tensor, dx_ptr: tl.tensor, sums_ptr: tl.tensor,
    frames: tl.tensor, batch: tl.tensor, width: tl.tensor,
    FRAMES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`g` is the gradient of the total, so many frames ahead of the input."""
    e, start = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), 0
    # By tap, then the bias; the rest is padding.
    slot, sums = tl.arange(0, 8)[:, None], zeros_for(x_ptr, BLOCK)[None, :].broadcast_to(8, BLOCK)
    while start < frames:
        t = start + tl.arange(0, FRAMES)
        at, in_x, inside = _places(t, e, frames, batch, width)
        x, dgate = read(x_ptr + in_x, inside), tl.load(dgate_ptr + at, mask=inside)
        dx = tl.zeros_like(x)
        for ahead in tl.static_range(4):
            later, _, exists = _places(t + ahead, e, frames, batch, width)
            total = _total(x_ptr, taps_ptr, bias_ptr, t + ahead, e, frames, batch, width)
            g = read(du_ptr + later, exists) * silu_slope(total)
            dx += g * _tap(taps_ptr, ahead, e, width)
            sums += tl.where(slot == 3 - ahead, tl.sum(g * x, 0)[None, :], 0)
            if ahead == 0:
                sums += tl.where(slot == 4, tl.sum(g, 0)[None, :], 0)
        tl.store(dx_ptr + in_x, dx, mask=inside)
        tl.store(dx_ptr + in_x + width, dgate, mask=inside)
        start += FRAMES
    places = (5 * tl.program_id(0).to(tl.int64) + slot) * width + e[None, :]
    tl.store(sums_ptr + places, sums, mask=(slot < 5) & (e < width)[None, :])
