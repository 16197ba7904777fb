"""Triton kernels for the shift ops. A program takes one row: one joint of one channel.

The ops with a norm are cases of `relu(norm(main) + norm(side)) + skip`; an absent part is None.
Given `lead`, main first gets that bias, the frame shift and a ReLU. Otherwise `SLIDE` shifts the
frames of the result. A norm whose statistics lie within the row needs no launch to sum them.
"""

import triton
import triton.language as tl

from simba.ops.shifts.gpu_norm import (
    feedback,
    normalised,
    pooled,
    put,
    running_statistics,
    tabulate,
    tracked_statistics,
)
from simba.ops.triton_launch import read, sigmoid, zeros_for


@triton.jit
def _starts(
    joints: tl.tensor, length: tl.tensor, ROLL: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Of this program's row, and of the one that the joint shift reads."""
    row = tl.program_id(0)
    c = row // joints
    source = c * joints + (row % joints + joints + ROLL * (c % joints)) % joints
    return row.to(tl.int64) * length, source.to(tl.int64) * length


@triton.jit
def _scale(mask_ptr: tl.tensor) -> tl.tensor:
    """One plus the tanh of this row's mask."""
    return 2 * sigmoid(2 * tl.load(mask_ptr + tl.program_id(0)))


@triton.jit
def shift_joints(
    x_ptr: tl.tensor, mask_ptr: tl.tensor, y_ptr: tl.tensor, joints: tl.tensor, length: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, source = _starts(joints, length, 1)
    i = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    y = read(x_ptr + source + i, i < length) * _scale(mask_ptr)
    tl.store(y_ptr + row + i, y, mask=i < length)


@triton.jit
def shift_joints_backward(
    x_ptr: tl.tensor, mask_ptr: tl.tensor, dy_ptr: tl.tensor, dbypass_ptr: tl.tensor,
    dx_ptr: tl.tensor, dmask_ptr: tl.tensor, joints: tl.tensor, length: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, source = _starts(joints, length, 1)
    scale, dscale, start = _scale(mask_ptr), zeros_for(x_ptr, BLOCK), 0
    while start < length:
        i = start + tl.arange(0, BLOCK)
        dy = read(dy_ptr + row + i, i < length)
        dscale += dy * read(x_ptr + source + i, i < length)
        dx = dy * scale + read(dbypass_ptr + source + i, i < length)
        tl.store(dx_ptr + source + i, dx, mask=i < length)
        start += BLOCK
    put(dmask_ptr, 0, tl.sum(dscale) * scale * (2 - scale))


@triton.jit
def _slide(joints: tl.tensor, length: tl.tensor, batch: tl.tensor, group: tl.tensor) -> tl.tensor:
    """How far ahead this row's channel reads, in groups of `group` channels."""
    number = tl.where(group > 0, tl.program_id(0) // joints // tl.maximum(group, 1), 8)
    frames = tl.where(number < 4, number + 1, tl.where(number < 8, 3 - number, 0))
    return tl.minimum(tl.maximum(frames * batch, -length), length)


@triton.jit
def _slid(
    i: tl.tensor, slide: tl.tensor, length: tl.tensor, SLIDE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """`i + slide`, and whether it is in the clip. The rest wrap to the places left for zeros."""
    j, kept = i, i < length
    if SLIDE:
        j = i + slide
        kept = kept & (j >= 0) & (j < length)
        j = tl.where(j < 0, j + length, tl.where(j < length, j, j - length))
    return j, kept


@triton.jit
def _values(
    row_ptr: tl.tensor, lead_ptr: tl.tensor, i: tl.tensor, slide: tl.tensor, joints: tl.tensor,
    length: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """What a norm gets."""
    j, kept = _slid(i, slide, length, lead_ptr is not None)
    x = read(row_ptr + j, kept)
    if lead_ptr is not None:
        x += tl.load(lead_ptr + tl.program_id(0) // joints)
        x = tl.where(kept, tl.where(x < 0, 0, x), 0)  # It passes NaN on.
    return x


@triton.jit
def _moments(
    row_ptr: tl.tensor, lead_ptr: tl.tensor, slide: tl.tensor, joints: tl.tensor,
    length: tl.tensor, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """The row's sums of x and of x squared, in fp64."""
    # Summing around one of the values keeps a large mean from swamping the variance.
    pivot = _values(row_ptr, lead_ptr, tl.full([], length // 2, tl.int32), slide, joints, length)
    sums, squares, start = zeros_for(row_ptr, BLOCK), zeros_for(row_ptr, BLOCK), 0
    while start < length:
        i = start + tl.arange(0, BLOCK)
        x = tl.where(i < length, _values(row_ptr, lead_ptr, i, slide, joints, length) - pivot, 0)
        sums += x
        squares += x * x
        start += BLOCK
    total, centre = tl.sum(sums).to(tl.float64), pivot.to(tl.float64)
    square = tl.sum(squares).to(tl.float64) + (2 * total + length * centre) * centre
    return total + length * centre, square


@triton.jit
def measure(
    main_ptr: tl.tensor, lead_ptr: tl.tensor, side_ptr: tl.tensor, moments_ptr: tl.tensor,
    joints: tl.tensor, length: tl.tensor, batch: tl.tensor, group: tl.tensor,
    ROLL: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`moments` is (4, channels, joints): main's two, then side's."""
    row, source = _starts(joints, length, ROLL)
    slide = _slide(joints, length, batch, group)
    if main_ptr is not None:
        total, square = _moments(main_ptr + source, lead_ptr, slide, joints, length, BLOCK)
        put(moments_ptr, 0, total)
        put(moments_ptr, 1, square)
    if side_ptr is not None:
        total, square = _moments(side_ptr + row, None, slide, joints, length, BLOCK)
        put(moments_ptr, 2, total)
        put(moments_ptr, 3, square)


@triton.jit
def combine(
    main_ptr: tl.tensor, lead_ptr: tl.tensor, side_ptr: tl.tensor, skip_ptr: tl.tensor,
    moments_ptr: tl.tensor, y_ptr: tl.tensor,
    m_weight_ptr: tl.tensor, m_bias_ptr: tl.tensor, m_mean_ptr: tl.tensor, m_var_ptr: tl.tensor,
    m_table_ptr: tl.tensor, m_population: tl.tensor,
    s_weight_ptr: tl.tensor, s_bias_ptr: tl.tensor, s_mean_ptr: tl.tensor, s_var_ptr: tl.tensor,
    s_table_ptr: tl.tensor, s_population: tl.tensor,
    joints: tl.tensor, length: tl.tensor, batch: tl.tensor, group: tl.tensor,
    M_POOL: tl.constexpr, S_POOL: tl.constexpr, MEASURED: tl.constexpr,
    ROLL: tl.constexpr, SLIDE: tl.constexpr, RELU: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """With no population a norm uses its running statistics. `MEASURED` is about main."""
    row, source = _starts(joints, length, ROLL)
    slide = _slide(joints, length, batch, group)
    if m_table_ptr is not None:
        if m_population is None:
            m_mean, var = running_statistics(m_mean_ptr, m_var_ptr, joints, M_POOL)
        else:
            if MEASURED:
                total = pooled(moments_ptr, 0, joints, M_POOL)
                square = pooled(moments_ptr, 1, joints, M_POOL)
            else:
                total, square = _moments(main_ptr + source, lead_ptr, slide, joints, length, BLOCK)
            m_mean, var = tracked_statistics(
                total, square, m_population, m_mean_ptr, m_var_ptr, joints, M_POOL
            )
        m_scale, m_bias = tabulate(
            m_mean, var, m_weight_ptr, m_bias_ptr, m_table_ptr, joints, M_POOL
        )
    if s_table_ptr is not None:
        if s_population is None:
            s_mean, var = running_statistics(s_mean_ptr, s_var_ptr, joints, S_POOL)
        else:
            total = pooled(moments_ptr, 2, joints, S_POOL)
            square = pooled(moments_ptr, 3, joints, S_POOL)
            s_mean, var = tracked_statistics(
                total, square, s_population, s_mean_ptr, s_var_ptr, joints, S_POOL
            )
        s_scale, s_bias = tabulate(
            s_mean, var, s_weight_ptr, s_bias_ptr, s_table_ptr, joints, S_POOL
        )
    start = 0
    while start < length:
        i = start + tl.arange(0, BLOCK)
        y = _values(main_ptr + source, lead_ptr, i, slide, joints, length)
        if m_table_ptr is not None:
            y = (y - m_mean) * m_scale + m_bias
        if side_ptr is not None:
            side = read(side_ptr + row + i, i < length)
            if s_table_ptr is not None:
                side = (side - s_mean) * s_scale + s_bias
            y += side
        if RELU:
            y = tl.where(y < 0, 0, y)  # It passes NaN on.
        if skip_ptr is not None:
            y += read(skip_ptr + row + i, i < length)
        j, kept = _slid(i, -slide, length, SLIDE)
        tl.store(y_ptr + row + j, tl.where(kept, y, 0), mask=i < length)
        start += BLOCK


@triton.jit
def _retraced(
    main_ptr: tl.tensor, lead_ptr: tl.tensor, side_ptr: tl.tensor, dy_ptr: tl.tensor,
    m_table_ptr: tl.tensor, s_table_ptr: tl.tensor, i: tl.tensor, slide: tl.tensor,
    joints: tl.tensor, length: tl.tensor, ROLL: tl.constexpr, SLIDE: tl.constexpr,
    RELU: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """The gradient of the norms' sum, main's values, and main and side centred."""
    row, source = _starts(joints, length, ROLL)
    values = _values(main_ptr + source, lead_ptr, i, slide, joints, length)
    main, y = normalised(values, m_table_ptr)
    side = tl.zeros_like(main)
    if side_ptr is not None:
        side, term = normalised(read(side_ptr + row + i, i < length), s_table_ptr)
        y += term
    j, kept = _slid(i, -slide, length, SLIDE)
    g = read(dy_ptr + row + j, kept)
    if RELU:
        g = tl.where(y > 0, g, 0)
    return g, values, main, side


@triton.jit
def _gradient_sums(
    main_ptr: tl.tensor, lead_ptr: tl.tensor, side_ptr: tl.tensor, dy_ptr: tl.tensor,
    m_table_ptr: tl.tensor, s_table_ptr: tl.tensor, slide: tl.tensor, joints: tl.tensor,
    length: tl.tensor, ROLL: tl.constexpr, SLIDE: tl.constexpr, RELU: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """The row's sums of the gradient, and of it times the centred main and side."""
    zeros = zeros_for(main_ptr, BLOCK)
    total, m_weighted, s_weighted, start = zeros, zeros, zeros, 0
    while start < length:
        g, _, main, side = _retraced(
            main_ptr, lead_ptr, side_ptr, dy_ptr, m_table_ptr, s_table_ptr,
            start + tl.arange(0, BLOCK), slide, joints, length, ROLL, SLIDE, RELU,
        )  # fmt: skip
        total += g
        m_weighted += g * main
        s_weighted += g * side
        start += BLOCK
    return tl.sum(total), tl.sum(m_weighted), tl.sum(s_weighted)


@triton.jit
def measure_backward(
    main_ptr: tl.tensor, lead_ptr: tl.tensor, side_ptr: tl.tensor, dy_ptr: tl.tensor,
    m_table_ptr: tl.tensor, s_table_ptr: tl.tensor, sums_ptr: tl.tensor,
    joints: tl.tensor, length: tl.tensor, batch: tl.tensor, group: tl.tensor,
    ROLL: tl.constexpr, SLIDE: tl.constexpr, RELU: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    total, m_weighted, s_weighted = _gradient_sums(
        main_ptr, lead_ptr, side_ptr, dy_ptr, m_table_ptr, s_table_ptr,
        _slide(joints, length, batch, group), joints, length, ROLL, SLIDE, RELU, BLOCK,
    )  # fmt: skip
    put(sums_ptr, 0, total)
    put(sums_ptr, 1, m_weighted)
    put(sums_ptr, 2, s_weighted)


@triton.jit
def combine_backward(
    main_ptr: tl.tensor, lead_ptr: tl.tensor, side_ptr: tl.tensor, dy_ptr: tl.tensor,
    m_table_ptr: tl.tensor, s_table_ptr: tl.tensor, sums_ptr: tl.tensor,
    dmain_ptr: tl.tensor, dlead_ptr: tl.tensor, dside_ptr: tl.tensor,
    m_daffine_ptr: tl.tensor, m_population: tl.tensor,
    s_daffine_ptr: tl.tensor, s_population: tl.tensor,
    joints: tl.tensor, length: tl.tensor, batch: tl.tensor, group: tl.tensor,
    M_POOL: tl.constexpr, S_POOL: tl.constexpr,
    ROLL: tl.constexpr, SLIDE: tl.constexpr, RELU: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`dlead` gets a sum for each row. With no `sums`, main's norm sums its own row."""
    row, source = _starts(joints, length, ROLL)
    slide = _slide(joints, length, batch, group)
    if m_table_ptr is not None:
        if sums_ptr is None:
            total, weighted, _ = _gradient_sums(
                main_ptr, lead_ptr, side_ptr, dy_ptr, m_table_ptr, s_table_ptr,
                slide, joints, length, ROLL, SLIDE, RELU, BLOCK,
            )  # fmt: skip
        else:
            total = pooled(sums_ptr, 0, joints, M_POOL)
            weighted = pooled(sums_ptr, 1, joints, M_POOL)
        m_scale, m_slope, m_level = feedback(
            total, weighted, m_population, m_table_ptr, m_daffine_ptr, joints, M_POOL
        )
    if s_table_ptr is not None:
        total, weighted = pooled(sums_ptr, 0, joints, S_POOL), pooled(sums_ptr, 2, joints, S_POOL)
        s_scale, s_slope, s_level = feedback(
            total, weighted, s_population, s_table_ptr, s_daffine_ptr, joints, S_POOL
        )
    dlead, start = zeros_for(main_ptr, BLOCK), 0
    while start < length:
        i = start + tl.arange(0, BLOCK)
        g, values, main, side = _retraced(
            main_ptr, lead_ptr, side_ptr, dy_ptr, m_table_ptr, s_table_ptr,
            i, slide, joints, length, ROLL, SLIDE, RELU,
        )  # fmt: skip
        dmain = g
        if m_table_ptr is not None:
            dmain = g * m_scale + main * m_slope + m_level
        if lead_ptr is not None:
            dmain = tl.where(values > 0, dmain, 0)
            dlead += dmain
        j = _slid(i, slide, length, lead_ptr is not None)[0]
        tl.store(dmain_ptr + source + j, dmain, mask=i < length)
        if s_table_ptr is not None:
            g = g * s_scale + side * s_slope + s_level
        if side_ptr is not None:
            tl.store(dside_ptr + row + i, g, mask=i < length)
        start += BLOCK
    if lead_ptr is not None:
        put(dlead_ptr, 0, tl.sum(dlead))
