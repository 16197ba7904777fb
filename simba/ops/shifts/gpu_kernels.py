"""Triton kernels for the shift ops. A program takes one row: one joint of one channel.

Every op is a case of `floor(affine(shifted main) + affine(side)) + skip`. An absent operand is
None. Sums go to a place for each row and are added in a fixed order, so results repeat.

A table is (6, channels, joints): each row's mean, scale and bias, 1 / deviation, and the slope
and level of the gradient that comes back through a norm's statistics.
"""

import triton
import triton.language as tl

from simba.ops import norm

EPSILON, MOMENTUM = tl.constexpr(norm.EPSILON), tl.constexpr(norm.MOMENTUM)


@triton.jit
def _rows(joints: tl.tensor, ROLL: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's row, and the one that it reads from main."""
    row = tl.program_id(0).to(tl.int64)
    c = row // joints
    return row, c * joints + (row % joints + joints + ROLL * (c % joints)) % joints


@triton.jit
def _slide(c: tl.tensor, group: tl.tensor, batch: tl.tensor) -> tl.tensor:
    """How far ahead a channel reads. A group of 0 channels turns the frame shift off."""
    number = tl.where(group > 0, c // tl.maximum(group, 1), 8)
    return tl.where(number < 4, number + 1, tl.where(number < 8, 3 - number, 0)) * batch


@triton.jit
def _entry(table_ptr: tl.tensor, which: tl.constexpr, row: tl.tensor) -> tl.tensor:
    return tl.load(table_ptr + which * tl.num_programs(0) + row)


@triton.jit
def _affine(
    pointers: tl.tensor, inside: tl.tensor, table_ptr: tl.tensor, row: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The centred values, and those scaled and biased."""
    mean = _entry(table_ptr, 0, row)
    centred = tl.load(pointers, mask=inside, other=0).to(mean.dtype) - mean
    return centred, centred * _entry(table_ptr, 1, row) + _entry(table_ptr, 2, row)


@triton.jit
def measure(
    x_ptr: tl.tensor, moments_ptr: tl.tensor, joints: tl.tensor, length: tl.tensor,
    ROLL: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """`moments` is (2, channels, joints) in fp64: the sums of x and of x squared."""
    row, source = _rows(joints, ROLL)
    # Summing around one of the values keeps a large mean from swamping the variance.
    pivot = tl.load(x_ptr + source * length)
    if pivot.dtype != tl.float64:
        pivot = pivot.to(tl.float32)
    sums, squares, start = tl.zeros([BLOCK], pivot.dtype), tl.zeros([BLOCK], pivot.dtype), 0
    while start < length:
        i = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + source * length + i, mask=i < length, other=0).to(pivot.dtype)
        x = tl.where(i < length, x - pivot, 0)
        sums += x
        squares += x * x
        start += BLOCK
    total, centre = tl.sum(sums).to(tl.float64), pivot.to(tl.float64)
    square = tl.sum(squares).to(tl.float64) + (2 * total + length * centre) * centre
    tl.store(moments_ptr + row, total + length * centre)
    tl.store(moments_ptr + tl.num_programs(0) + row, square)


@triton.jit
def _places(
    joints: tl.tensor, PER_JOINT: tl.constexpr, JOINTS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """A channel's rows, their norm parameters, the real rows, and those that own a parameter."""
    c, v = tl.program_id(0), tl.arange(0, JOINTS)
    rows = c * joints + v
    return rows, rows if PER_JOINT else c + 0 * v, v < joints, v < (joints if PER_JOINT else 1)


@triton.jit
def _pooled(pointers: tl.tensor, inside: tl.tensor, PER_JOINT: tl.constexpr) -> tl.tensor:
    sums = tl.load(pointers, mask=inside, other=0)
    return sums if PER_JOINT else tl.zeros_like(sums) + tl.sum(sums)


@triton.jit
def tabulate_norm(
    moments_ptr: tl.tensor, weight_ptr: tl.tensor, bias_ptr: tl.tensor, mean_ptr: tl.tensor,
    var_ptr: tl.tensor, table_ptr: tl.tensor, joints: tl.tensor, population: tl.tensor,
    PER_JOINT: tl.constexpr, JOINTS: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes a channel. Given the batch's moments, it also moves the running ones."""
    rows, at, inside, owner = _places(joints, PER_JOINT, JOINTS)
    plane = tl.num_programs(0) * joints
    mean = tl.load(mean_ptr + at, mask=inside, other=0).to(tl.float64)
    var = tl.load(var_ptr + at, mask=inside, other=1).to(tl.float64)
    if moments_ptr is not None:
        old_mean, old_var = mean, var
        mean = _pooled(moments_ptr + rows, inside, PER_JOINT) / population
        var = tl.abs(
            _pooled(moments_ptr + plane + rows, inside, PER_JOINT) / population - mean * mean
        )
        unbiased = var * population / tl.maximum(population - 1, 1)
        tl.store(mean_ptr + at, old_mean + (mean - old_mean) * MOMENTUM, mask=owner)
        tl.store(var_ptr + at, old_var + (unbiased - old_var) * MOMENTUM, mask=owner)
    inverse = 1 / tl.sqrt(var + EPSILON)
    weight, bias = tl.load(weight_ptr + at, mask=inside), tl.load(bias_ptr + at, mask=inside)
    tl.store(table_ptr + rows, mean, mask=inside)
    tl.store(table_ptr + plane + rows, weight * inverse, mask=inside)
    tl.store(table_ptr + 2 * plane + rows, bias, mask=inside)
    tl.store(table_ptr + 3 * plane + rows, inverse, mask=inside)


@triton.jit
def tabulate_feedback(
    totals_ptr: tl.tensor, weighted_ptr: tl.tensor, table_ptr: tl.tensor, dweight_ptr: tl.tensor,
    dbias_ptr: tl.tensor, joints: tl.tensor, population: tl.tensor, ranks: tl.tensor,
    PER_JOINT: tl.constexpr, JOINTS: tl.constexpr,
) -> None:  # fmt: skip
    """A program takes a channel. A population of 0 means that the running statistics were used."""
    rows, at, inside, owner = _places(joints, PER_JOINT, JOINTS)
    plane = tl.num_programs(0) * joints
    inverse = tl.load(table_ptr + 3 * plane + rows, mask=inside, other=0)
    dweight = _pooled(weighted_ptr + rows, inside, PER_JOINT) * inverse
    dbias = _pooled(totals_ptr + rows, inside, PER_JOINT)
    scale = tl.load(table_ptr + plane + rows, mask=inside, other=0)
    share = tl.where(population > 0, -scale / tl.maximum(population, 1), 0)
    tl.store(table_ptr + 4 * plane + rows, share * inverse * dweight, mask=inside)
    tl.store(table_ptr + 5 * plane + rows, share * dbias, mask=inside)
    tl.store(dweight_ptr + at, dweight / ranks, mask=owner)
    tl.store(dbias_ptr + at, dbias / ranks, mask=owner)


@triton.jit
def combine(
    main_ptr: tl.tensor, main_table_ptr: tl.tensor, side_ptr: tl.tensor, side_table_ptr: tl.tensor,
    skip_ptr: tl.tensor, y_ptr: tl.tensor,
    joints: tl.tensor, length: tl.tensor, batch: tl.tensor, group: tl.tensor,
    ROLL: tl.constexpr, RELU: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, source = _rows(joints, ROLL)
    i = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    j, at, inside = i + _slide(row // joints, group, batch), row * length + i, i < length
    kept = inside & (j >= 0) & (j < length)
    _, y = _affine(main_ptr + source * length + j, kept, main_table_ptr, row)
    y = tl.where(kept, y, 0)
    if side_ptr is not None:
        y += _affine(side_ptr + at, inside, side_table_ptr, row)[1]
    if RELU:
        y = tl.where(y < 0, 0, y)  # It passes NaN on.
    if skip_ptr is not None:
        y += tl.load(skip_ptr + at, mask=inside, other=0).to(y.dtype)
    tl.store(y_ptr + at, y, mask=inside)


@triton.jit
def _gradient(g: tl.tensor, centred: tl.tensor, table_ptr: tl.tensor, row: tl.tensor) -> tl.tensor:
    slope, level = _entry(table_ptr, 4, row), _entry(table_ptr, 5, row)
    return g * _entry(table_ptr, 1, row) + centred * slope + level


@triton.jit
def combine_backward(
    main_ptr: tl.tensor, main_table_ptr: tl.tensor, side_ptr: tl.tensor, side_table_ptr: tl.tensor,
    dy_ptr: tl.tensor, dbypass_ptr: tl.tensor, sums_ptr: tl.tensor, dmain_ptr: tl.tensor,
    dside_ptr: tl.tensor, joints: tl.tensor, length: tl.tensor, batch: tl.tensor, group: tl.tensor,
    ROLL: tl.constexpr, RELU: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Fills `sums`, or the gradients, or both.

    `sums` is (3, channels, joints): the gradient, and it times the centred main and side.
    """
    row, source = _rows(joints, ROLL)
    slide, zeros = (
        _slide(row // joints, group, batch),
        tl.zeros([BLOCK], main_table_ptr.dtype.element_ty),
    )
    total, main_weighted, side_weighted, start = zeros, zeros, zeros, 0
    while start < length:
        j = start + tl.arange(0, BLOCK)
        i, inside = j - slide, j < length
        main, y = _affine(main_ptr + source * length + j, inside, main_table_ptr, row)
        if side_ptr is not None:
            side, term = _affine(side_ptr + row * length + j, inside, side_table_ptr, row)
            y += term
        kept = inside & (i >= 0) & (i < length)
        g = tl.load(dy_ptr + row * length + i, mask=kept, other=0).to(y.dtype)
        if RELU:
            g = tl.where(y > 0, g, 0)
        total += g
        main_weighted += g * main
        if side_ptr is not None:
            side_weighted += g * side
        if dmain_ptr is not None:
            dmain = _gradient(g, main, main_table_ptr, row)
            if dbypass_ptr is not None:
                dmain += tl.load(dbypass_ptr + source * length + j, mask=inside, other=0).to(
                    y.dtype
                )
            tl.store(dmain_ptr + source * length + j, dmain, mask=inside)
        if dside_ptr is not None:
            dside = _gradient(g, side, side_table_ptr, row)
            tl.store(dside_ptr + row * length + j, dside, mask=inside)
        start += BLOCK
    if sums_ptr is not None:
        tl.store(sums_ptr + row, tl.sum(total))
        tl.store(sums_ptr + tl.num_programs(0) + row, tl.sum(main_weighted))
        tl.store(sums_ptr + 2 * tl.num_programs(0) + row, tl.sum(side_weighted))
