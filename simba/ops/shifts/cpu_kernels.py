"""Numba kernels for the shift ops, on (channels, joints, frames * batch) arrays.

A thread takes whole channels, so results do not depend on the number of threads, and a channel
is still in the cache when the pass that applies its statistics follows the one that sums them.
`prange` counts unsigned, and mixing that with signed numbers gives floats: hence `np.intp`.
"""

import numpy as np
from numba import prange

from simba.ops.numba_math import ZERO, Array, Real, at_least, helper, kernel, load, stored
from simba.ops.shifts.cpu_norm import Norm, add_gradients, coefficients, feedback, measure, track
from simba.ops.shifts.reference import FRAME_OFFSETS

SUM, APPLY = 1, 2  # Bits of `passes`.


@kernel
def shift_joints(x: Array, scale: Array, y: Array) -> None:
    for c in prange(len(x)):
        _shift_joints(np.intp(c), x, scale, y)


@helper
def _shift_joints(c: int, x: Array, scale: Array, y: Array) -> None:
    joints, length = x.shape[1:]
    for v in range(joints):
        source, target, factor = x[c, (v + c) % joints], y[c, v], scale[c, v]
        for i in range(length):
            target[i] = stored(y, load(source[i]) * factor)


@kernel
def shift_joints_backward(
    x: Array, scale: Array, dy: Array, dbypass: Array, dx: Array, dscale: Array
) -> None:
    for c in prange(len(x)):
        _shift_joints_backward(np.intp(c), x, scale, dy, dbypass, dx, dscale)


@helper
def _shift_joints_backward(
    c: int, x: Array, scale: Array, dy: Array, dbypass: Array, dx: Array, dscale: Array
) -> None:
    joints, length = x.shape[1:]
    for v in range(joints):
        w = (v + c) % joints
        source, grad, bypass, target = x[c, w], dy[c, v], dbypass[c, w], dx[c, w]
        factor, total = scale[c, v], ZERO
        for i in range(length):
            total += load(grad[i]) * load(source[i])
        for i in range(length):
            target[i] = stored(dx, load(grad[i]) * factor + load(bypass[i]))
        dscale[c, v] = total


@helper
def _overlap(c: int, x: Array, batch: int) -> tuple[int, int, int]:
    """Where a shifted row is read from and written to, and how much stays inside the clip."""
    group, length = len(x) // len(FRAME_OFFSETS), x.shape[2]
    offset = FRAME_OFFSETS[min(c // group, 8)] * batch if group else 0
    distance = min(abs(offset), length)
    return distance if offset > 0 else 0, distance if offset < 0 else 0, length - distance


@kernel
def shift_frames(
    passes: int, copies: Array, x: Array, norm: Norm, batch: int, floor: Real, y: Array
) -> None:
    for c in prange(len(x)):
        _shift_frames(np.intp(c), passes, copies, x, norm, batch, floor, y)


@helper
def _shift_frames(
    c: int, passes: int, copies: Array, x: Array, norm: Norm, batch: int, floor: Real, y: Array
) -> None:
    if passes & SUM:
        measure(norm, c, x, 0, copies)
    if not passes & APPLY:
        return
    track(norm, c)
    read, write, kept = _overlap(c, x, batch)
    for v in range(x.shape[1]):
        mean, scale, bias, _ = coefficients(norm, c, v)
        source, target = x[c, v, read:], y[c, v, write:]
        for i in range(kept):
            target[i] = stored(y, at_least(floor, (load(source[i]) - mean) * scale + bias))
        outside = y[c, v, 0 if write else kept :]
        for i in range(read + write):
            outside[i] = 0


@kernel
def shift_frames_backward(
    passes: int,
    copies: Array,
    x: Array,
    norm: Norm,
    batch: int,
    floor: Real,
    dy: Array,
    sums: Array,
    dx: Array,
) -> None:
    for c in prange(len(x)):
        _shift_frames_backward(np.intp(c), passes, copies, x, norm, batch, floor, dy, sums, dx)


@helper
def _shift_frames_backward(
    c: int, passes: int, copies: Array, x: Array, norm: Norm, batch: int, floor: Real,
    dy: Array, sums: Array, dx: Array,
) -> None:  # fmt: skip
    """Where the norm is only a bias, `x` is the forward's output, which is kept in any case."""
    read, write, kept = _overlap(c, x, batch)
    start = read if norm.weight.size else write
    for v in range(x.shape[1] if passes & SUM else 0):
        mean, _, _, inverse = coefficients(norm, c, v)
        source, grad = x[c, v, start:], dy[c, v, write:]
        total = weighted = ZERO
        for i in range(kept):
            centred, g = load(source[i]) - mean, load(grad[i])
            g = g if centred > floor else ZERO
            total += g
            weighted += g * centred
        add_gradients(sums, c, v, weighted * inverse, total)
    for v in range(x.shape[1] if passes & APPLY else 0):
        mean, scale, _, inverse = coefficients(norm, c, v)
        slope, level = feedback(norm, sums, c, v, scale, inverse)
        source, grad, target = x[c, v, start:], dy[c, v, write:], dx[c, v, read:]
        for i in range(kept):
            centred, g = load(source[i]) - mean, load(grad[i])
            g = g if centred > floor else ZERO
            target[i] = stored(dx, g * scale + (centred * slope + level) * copies[i])
        unread = 0 if read else kept
        source, target = x[c, v, unread:], dx[c, v, unread:]
        for i in range(read + write):
            target[i] = stored(dx, ((load(source[i]) - mean) * slope + level) * copies[i])


@kernel
def norm_add_relu(
    passes: int, copies: Array, main: Array, main_norm: Norm, side: Array, side_norm: Norm,
    unshift: bool, skip: Array, y: Array,
) -> None:  # fmt: skip
    for c in prange(len(main)):
        _norm_add_relu(
            np.intp(c), passes, copies, main, main_norm, side, side_norm, unshift, skip, y
        )


@helper
def _norm_add_relu(
    c: int, passes: int, copies: Array, main: Array, main_norm: Norm, side: Array, side_norm: Norm,
    unshift: bool, skip: Array, y: Array,
) -> None:  # fmt: skip
    joints, length = main.shape[1:]
    roll = c if unshift else 0
    if passes & SUM:
        measure(main_norm, c, main, roll, copies)
        measure(side_norm, c, side, 0, copies)
    if not passes & APPLY:
        return
    track(main_norm, c)
    track(side_norm, c)
    for v in range(joints):
        m_mean, m_scale, m_bias, _ = coefficients(main_norm, c, v)
        s_mean, s_scale, s_bias, _ = coefficients(side_norm, c, v)
        m, s, target, bias = main[c, (v - roll) % joints], side[c, v], y[c, v], m_bias + s_bias
        if skip.size:
            extra = skip[c, v]
            for i in range(length):
                z = (load(m[i]) - m_mean) * m_scale + (load(s[i]) - s_mean) * s_scale + bias
                target[i] = stored(y, at_least(ZERO, z) + load(extra[i]))
        else:
            for i in range(length):
                z = (load(m[i]) - m_mean) * m_scale + (load(s[i]) - s_mean) * s_scale + bias
                target[i] = stored(y, at_least(ZERO, z))


@kernel
def norm_add_relu_backward(
    passes: int, copies: Array, main: Array, main_norm: Norm, side: Array, side_norm: Norm,
    unshift: bool, dy: Array, main_sums: Array, side_sums: Array, dmain: Array, dside: Array,
) -> None:  # fmt: skip
    for c in prange(len(main)):
        _norm_add_relu_backward(
            np.intp(c), passes, copies, main, main_norm, side, side_norm, unshift,
            dy, main_sums, side_sums, dmain, dside,
        )  # fmt: skip


@helper
def _norm_add_relu_backward(
    c: int, passes: int, copies: Array, main: Array, main_norm: Norm, side: Array, side_norm: Norm,
    unshift: bool, dy: Array, main_sums: Array, side_sums: Array, dmain: Array, dside: Array,
) -> None:  # fmt: skip
    joints, length = main.shape[1:]
    roll = c if unshift else 0
    for v in range(joints if passes & SUM else 0):
        m_mean, m_scale, m_bias, m_inverse = coefficients(main_norm, c, v)
        s_mean, s_scale, s_bias, s_inverse = coefficients(side_norm, c, v)
        m, s, grad, bias = main[c, (v - roll) % joints], side[c, v], dy[c, v], m_bias + s_bias
        total = m_weighted = s_weighted = ZERO
        for i in range(length):
            m_centred, s_centred, g = load(m[i]) - m_mean, load(s[i]) - s_mean, load(grad[i])
            g = g if m_centred * m_scale + s_centred * s_scale + bias > ZERO else ZERO
            total += g
            m_weighted += g * m_centred
            s_weighted += g * s_centred
        add_gradients(main_sums, c, v, m_weighted * m_inverse, total)
        add_gradients(side_sums, c, v, s_weighted * s_inverse, total)
    for v in range(joints if passes & APPLY else 0):
        m_mean, m_scale, m_bias, m_inverse = coefficients(main_norm, c, v)
        s_mean, s_scale, s_bias, s_inverse = coefficients(side_norm, c, v)
        m_slope, m_level = feedback(main_norm, main_sums, c, v, m_scale, m_inverse)
        s_slope, s_level = feedback(side_norm, side_sums, c, v, s_scale, s_inverse)
        w, bias = (v - roll) % joints, m_bias + s_bias
        m, s, grad, dm, ds = main[c, w], side[c, v], dy[c, v], dmain[c, w], dside[c, v]
        for i in range(length):
            m_centred, s_centred, g = load(m[i]) - m_mean, load(s[i]) - s_mean, load(grad[i])
            g = g if m_centred * m_scale + s_centred * s_scale + bias > ZERO else ZERO
            dm[i] = stored(dm, g * m_scale + (m_centred * m_slope + m_level) * copies[i])
            ds[i] = stored(ds, g * s_scale + (s_centred * s_slope + s_level) * copies[i])
