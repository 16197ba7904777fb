"""The selective scan in Numba: sequential in time, vectorised across a block of channels.

The backward computes the states again instead of keeping them.
"""

from typing import NamedTuple

import numpy as np
from numba import prange
from torch import Tensor

from simba.ops.numba_activations import LN_2, LOG2_E, decay, sigmoid, silu_slope, softplus
from simba.ops.numba_lanes import LANES, keep, prefetch, read, recall, scratch, total, write
from simba.ops.numba_launch import as_array, launch
from simba.ops.numba_math import Array, helper, kernel, load

BLOCK = LANES
FRAMES_AHEAD = 3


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
    blocks, states = -(-y.shape[2] // BLOCK), x.a.shape[1]
    for task in prange(y.shape[1] * blocks):
        n, block = divmod(np.intp(task), blocks)
        _forward_block(x, n, block * BLOCK, y, scratch(2 * states, x.a))


@kernel
def _backward(x: Operands, dy: Array, grad: Operands) -> None:
    blocks, states = -(-dy.shape[2] // BLOCK), x.a.shape[1]
    for task in prange(dy.shape[1] * blocks):
        n, block = divmod(np.intp(task), blocks)
        memory = scratch((2 * len(dy) + 4) * states + 2 * len(dy), x.a)
        _backward_block(x, n, block * BLOCK, dy, grad, memory)


@helper
def _begin(x: Operands, first: int, memory: Array, cleared: int) -> None:
    """Puts the rates, to base 2, into the first slots, and zeros into the others."""
    memory[:cleared] = 0
    for e in range(min(BLOCK, len(x.a) - first)):
        for s in range(x.a.shape[1]):
            memory[s, e] = x.a[first + e, s] * LOG2_E


@helper
def _look_ahead(t: int, n: int, first: int, arrays: tuple[Array, ...]) -> None:
    """A block's frames lie too far apart for the processor to foresee them."""
    if 0 <= t < len(arrays[0]):
        for array in arrays:
            prefetch(array[t, n, first:])


@helper
def _forward_block(x: Operands, n: int, first: int, y: Array, memory: Array) -> None:
    states, d, bias = x.a.shape[1], read(x.d[first:]), read(x.bias[first:])
    rates, state = memory, memory[states:]
    _begin(x, first, memory, 2 * states)
    for t in range(len(y)):
        _look_ahead(t + FRAMES_AHEAD, n, first, (x.u, x.delta, x.gate, y))
        u, step = read(x.u[t, n, first:]), softplus(read(x.delta[t, n, first:]) + bias)
        drive, output, b, c = step * u, d * u, x.b[t, n], x.c[t, n]
        for s in range(states):
            h = decay(step * recall(rates, s), y) * recall(state, s) + drive * load(b[s])
            keep(state, s, h)
            output += h * load(c[s])
        gate = read(x.gate[t, n, first:])
        write(y[t, n, first:], output * gate * sigmoid(gate))


@helper
def _backward_block(
    x: Operands, n: int, first: int, dy: Array, grad: Operands, memory: Array
) -> None:
    frames, states, d, bias = len(dy), x.a.shape[1], read(x.d[first:]), read(x.bias[first:])
    rates, drates, dstate = memory, memory[states:], memory[2 * states :]
    history = memory[3 * states :]  # Slot t * states + s is state s before frame t.
    by_frame = history[(frames + 1) * states :]
    decays = by_frame[2 * frames :]
    _begin(x, first, memory, 4 * states)
    for t in range(frames):
        _look_ahead(t + FRAMES_AHEAD, n, first, (x.u, x.delta, x.gate, dy, grad.gate))
        u, step = read(x.u[t, n, first:]), softplus(read(x.delta[t, n, first:]) + bias)
        drive, output, b, c = step * u, d * u, x.b[t, n], x.c[t, n]
        for s in range(states):
            kept = decay(step * recall(rates, s), dy)
            h = kept * recall(history, t * states + s) + drive * load(b[s])
            keep(decays, t * states + s, kept)
            keep(history, (t + 1) * states + s, h)
            output += h * load(c[s])
        gate, dout = read(x.gate[t, n, first:]), read(dy[t, n, first:])
        write(grad.gate[t, n, first:], dout * output * silu_slope(gate))
        keep(by_frame, 2 * t, step)
        keep(by_frame, 2 * t + 1, dout * gate * sigmoid(gate))

    dd = dbias = zeros = recall(history, 0)
    for t in range(frames - 1, -1, -1):
        _look_ahead(t - FRAMES_AHEAD, n, first, (x.u, x.delta, grad.u, grad.delta))
        u, step = read(x.u[t, n, first:]), recall(by_frame, 2 * t)
        drive, doutput, b, c = step * u, recall(by_frame, 2 * t + 1), x.b[t, n], x.c[t, n]
        db, dc = grad.b[first // BLOCK, t, n], grad.c[first // BLOCK, t, n]
        ddrive = dstep = zeros
        for s in range(states):
            after, dh = (
                recall(history, (t + 1) * states + s),
                recall(dstate, s) + doutput * load(c[s]),
            )
            db[s], dc[s] = total(dh * drive), total(doutput * after)
            ddrive += dh * load(b[s])
            dh *= recall(decays, t * states + s)
            keep(dstate, s, dh)
            dexponent = dh * recall(history, t * states + s)
            dstep += dexponent * recall(rates, s)
            keep(drates, s, recall(drates, s) + dexponent * step)
        draw = (dstep * LN_2 + ddrive * u) * sigmoid(read(x.delta[t, n, first:]) + bias)
        write(grad.u[t, n, first:], ddrive * step + doutput * d)
        write(grad.delta[t, n, first:], draw)
        dd += doutput * u
        dbias += draw

    write(grad.d[n, first:], dd)
    write(grad.bias[n, first:], dbias)
    for e in range(min(BLOCK, len(x.a) - first)):
        for s in range(states):
            grad.a[n, first + e, s] = drates[s, e]
