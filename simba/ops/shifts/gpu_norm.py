"""Batch norm's arithmetic inside the Triton kernels, for the program's own row.

A row is one joint of one channel. A table is (4, channels, joints): each row's mean, scale and
bias, and 1 / deviation. Sums have a place for each row and are added in a fixed order, so
results repeat.
"""

import triton
import triton.language as tl

from simba.ops import norm

EPSILON, MOMENTUM = tl.constexpr(norm.EPSILON), tl.constexpr(norm.MOMENTUM)


@triton.jit
def put(planes_ptr: tl.tensor, plane: tl.constexpr, value: tl.tensor) -> None:
    tl.store(planes_ptr + plane * tl.num_programs(0) + tl.program_id(0), value)


@triton.jit
def _get(planes_ptr: tl.tensor, plane: tl.constexpr) -> tl.tensor:
    return tl.load(planes_ptr + plane * tl.num_programs(0) + tl.program_id(0))


@triton.jit
def pooled(
    sums_ptr: tl.tensor, plane: tl.constexpr, joints: tl.tensor, POOL: tl.constexpr
) -> tl.tensor:
    """Over the rows that share a parameter. `POOL` is 0, or a power of two that holds a channel."""
    if POOL:
        v, first = tl.arange(0, POOL), tl.program_id(0) // joints * joints
        rows = sums_ptr + plane * tl.num_programs(0) + first + v
        total = tl.sum(tl.load(rows, mask=v < joints, other=0))
    else:
        total = _get(sums_ptr, plane)
    return total


@triton.jit
def _parameter(joints: tl.tensor, POOL: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Which of the norm's parameters this row has, and whether it is the row that writes to it."""
    rows = joints if POOL else 1
    return tl.program_id(0) // rows, tl.program_id(0) % rows == 0


@triton.jit
def tracked_statistics(
    total: tl.tensor, square: tl.tensor, population: tl.tensor, mean_ptr: tl.tensor,
    var_ptr: tl.tensor, joints: tl.tensor, POOL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """The batch's mean and variance from its fp64 sums. It moves the running ones towards them."""
    at, owner = _parameter(joints, POOL)
    mean = total / population
    var = tl.abs(square / population - mean * mean)
    if owner:
        old_mean, old_var = tl.load(mean_ptr + at), tl.load(var_ptr + at)
        unbiased = var * population / tl.maximum(population - 1, 1)
        tl.debug_barrier()  # Every thread has read them before one writes.
        tl.store(mean_ptr + at, old_mean + (mean - old_mean) * MOMENTUM)
        tl.store(var_ptr + at, old_var + (unbiased - old_var) * MOMENTUM)
    return mean.to(mean_ptr.dtype.element_ty), var.to(mean_ptr.dtype.element_ty)


@triton.jit
def running_statistics(
    mean_ptr: tl.tensor, var_ptr: tl.tensor, joints: tl.tensor, POOL: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    at, _ = _parameter(joints, POOL)
    return tl.load(mean_ptr + at), tl.load(var_ptr + at)


@triton.jit
def tabulate(
    mean: tl.tensor, var: tl.tensor, weight_ptr: tl.tensor, bias_ptr: tl.tensor,
    table_ptr: tl.tensor, joints: tl.tensor, POOL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Gives the scale and bias of `(x - mean) * scale + bias`, and keeps them for the backward."""
    at, _ = _parameter(joints, POOL)
    inverse = 1 / tl.sqrt(var + EPSILON)
    scale, bias = tl.load(weight_ptr + at) * inverse, tl.load(bias_ptr + at)
    put(table_ptr, 0, mean)
    put(table_ptr, 1, scale)
    put(table_ptr, 2, bias)
    put(table_ptr, 3, inverse)
    return scale, bias


@triton.jit
def normalised(x: tl.tensor, table_ptr: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """`x` centred, and normalised. With no table it stays as it is."""
    y = x
    if table_ptr is not None:
        x -= _get(table_ptr, 0)
        y = x * _get(table_ptr, 1) + _get(table_ptr, 2)
    return x, y


@triton.jit
def feedback(
    total: tl.tensor, weighted: tl.tensor, population: tl.tensor,
    table_ptr: tl.tensor, daffine_ptr: tl.tensor, joints: tl.tensor, POOL: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """The input's gradient is `g * scale + centred * slope + level`; this gives the three.

    It also writes the weight's and the bias's. A population of 0 means the running statistics.
    """
    at, owner = _parameter(joints, POOL)
    scale, inverse = _get(table_ptr, 1), _get(table_ptr, 3)
    parameters = tl.num_programs(0) // (joints if POOL else 1)
    tl.store(daffine_ptr + at, weighted * inverse, mask=owner)
    tl.store(daffine_ptr + parameters + at, total, mask=owner)
    share = tl.where(population > 0, -scale / tl.maximum(population, 1), 0)
    return scale, share * inverse * inverse * weighted, share * total
