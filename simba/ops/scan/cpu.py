"""The selective scan in Numba: sequential in time, vectorised across a block of channels.

Work is done in scratch rows of a whole block, padded with zeros, so that the hot loops have a
fixed length. The backward computes the states again instead of keeping them.
"""

from typing import NamedTuple

import numpy as np
from numba import prange
from torch import Tensor

from simba.ops.numba_launch import as_array, launch
from simba.ops.numba_math import (
    ZERO,
    Array,
    exp,
    helper,
    kernel,
    load,
    sigmoid,
    silu_slope,
    softplus,
    stored,
)

BLOCK = 64


class Operands(NamedTuple):
    """The op's inputs, or their gradients."""

    u: Array
    delta: Array
    gate: Array
    b: Array
    c: Array
    a: Array
    d: Array
    bias: Array


def forward(inputs: list[Tensor], y: Tensor) -> None:
    launch(_forward, Operands(*map(as_array, inputs)), y)


def backward(inputs: list[Tensor], dy: Tensor, gradients: list[Tensor]) -> None:
    launch(_backward, Operands(*map(as_array, inputs)), dy, Operands(*map(as_array, gradients)))


@kernel
def _forward(x: Operands, y: Array) -> None:
    blocks = -(-y.shape[2] // BLOCK)
    for task in prange(y.shape[1] * blocks):
        _forward_block(x, np.intp(task) // blocks, np.intp(task) % blocks * BLOCK, y)


@kernel
def _backward(x: Operands, dy: Array, grad: Operands) -> None:
    blocks = -(-dy.shape[2] // BLOCK)
    for task in prange(dy.shape[1] * blocks):
        _backward_block(x, np.intp(task) // blocks, np.intp(task) % blocks * BLOCK, dy, grad)


@helper
def _scratch(x: Operands, rows: int) -> Array:
    return np.zeros((rows, BLOCK), x.a.dtype)


@helper
def _rates(x: Operands, first: int, width: int) -> Array:
    rates = _scratch(x, x.a.shape[1])
    for s in range(len(rates)):
        for e in range(width):
            rates[s, e] = x.a[first + e, s]
    return rates


@helper
def _begin_frame(
    x: Operands, t: int, n: int, first: int, width: int, step: Array, drive: Array, total: Array
) -> None:
    u, delta, bias, d = x.u[t, n, first:], x.delta[t, n, first:], x.bias[first:], x.d[first:]
    for e in range(width):
        step[e] = load(delta[e]) + bias[e]
    for e in range(width):
        drive[e] = load(u[e])
        total[e] = d[e] * load(u[e])
    for e in range(BLOCK):
        step[e] = softplus(step[e])
        drive[e] *= step[e]


@helper
def _forward_block(x: Operands, n: int, first: int, y: Array) -> None:
    width, states = min(BLOCK, y.shape[2] - first), x.a.shape[1]
    rates, state, rows = _rates(x, first, width), _scratch(x, states), _scratch(x, 3)
    step, drive, total = rows[0], rows[1], rows[2]
    for t in range(len(y)):
        _begin_frame(x, t, n, first, width, step, drive, total)
        for s in range(states):
            b, c, rate, h = load(x.b[t, n, s]), load(x.c[t, n, s]), rates[s], state[s]
            for e in range(BLOCK):
                new = exp(step[e] * rate[e]) * h[e] + drive[e] * b
                h[e] = new
                total[e] += new * c
        gate, out = x.gate[t, n, first:], y[t, n, first:]
        for e in range(width):
            z = load(gate[e])
            out[e] = stored(y, total[e] * z * sigmoid(z))


@helper
def _backward_block(x: Operands, n: int, first: int, dy: Array, grad: Operands) -> None:
    frames, width, states = len(dy), min(BLOCK, dy.shape[2] - first), x.a.shape[1]
    rates, drates, carried = _rates(x, first, width), _scratch(x, states), _scratch(x, states)
    steps, drives, totals = _scratch(x, frames), _scratch(x, frames), _scratch(x, frames)
    # Row t * states + s holds state s before frame t, and that frame's decay.
    history = np.empty(((frames + 1) * states, BLOCK), x.a.dtype)
    decays = np.empty((frames * states, BLOCK), x.a.dtype)
    history[:states] = ZERO
    for t in range(frames):
        step, drive, total = steps[t], drives[t], totals[t]
        _begin_frame(x, t, n, first, width, step, drive, total)
        for s in range(states):
            b, c, row = load(x.b[t, n, s]), load(x.c[t, n, s]), t * states + s
            rate, decay, before, after = rates[s], decays[row], history[row], history[row + states]
            for e in range(BLOCK):
                decay[e] = exp(step[e] * rate[e])
            for e in range(BLOCK):
                after[e] = decay[e] * before[e] + drive[e] * b
                total[e] += after[e] * c

    rows = _scratch(x, 5)
    dtotal, ddrive, dstep, dd, dbias = rows[0], rows[1], rows[2], rows[3], rows[4]
    d, bias = x.d[first:], x.bias[first:]
    for t in range(frames - 1, -1, -1):
        step, drive, total = steps[t], drives[t], totals[t]
        gate, dout, dgate = x.gate[t, n, first:], dy[t, n, first:], grad.gate[t, n, first:]
        for e in range(width):
            z = load(gate[e])
            dtotal[e] = load(dout[e]) * z * sigmoid(z)
            dgate[e] = stored(dgate, load(dout[e]) * total[e] * silu_slope(z))
        for e in range(BLOCK):
            ddrive[e] = dstep[e] = ZERO
        for s in range(states):
            b, c, row = load(x.b[t, n, s]), load(x.c[t, n, s]), t * states + s
            rate, decay, before, after = rates[s], decays[row], history[row], history[row + states]
            dstate, drate = carried[s], drates[s]
            db = dc = ZERO
            for e in range(BLOCK):
                dh = dstate[e] + dtotal[e] * c
                db += dh * drive[e]
                dc += dtotal[e] * after[e]
                ddrive[e] += dh * b
                dstate[e] = dh * decay[e]
            for e in range(BLOCK):
                dexponent = dstate[e] * before[e]
                dstep[e] += dexponent * rate[e]
                drate[e] += dexponent * step[e]
            grad.b[first // BLOCK, t, n, s], grad.c[first // BLOCK, t, n, s] = db, dc
        u, delta = x.u[t, n, first:], x.delta[t, n, first:]
        du, ddelta = grad.u[t, n, first:], grad.delta[t, n, first:]
        for e in range(width):
            du[e] = stored(du, ddrive[e] * step[e] + dtotal[e] * d[e])
            dd[e] += dtotal[e] * load(u[e])
        for e in range(width):
            draw = (dstep[e] + ddrive[e] * load(u[e])) * sigmoid(load(delta[e]) + bias[e])
            ddelta[e] = stored(ddelta, draw)
            dbias[e] += draw

    for e in range(width):
        grad.d[n, first + e], grad.bias[n, first + e] = dd[e], dbias[e]
        for s in range(states):
            grad.a[n, first + e, s] = drates[s, e]
