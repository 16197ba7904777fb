"""The gate in Triton. A program takes a block of one part of one channel."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from simba.ops.dispatch import KernelFunction
from simba.ops.triton_launch import launch, read, zeros_for

BLOCK = 1024


def _launch(kernel: Any, per_part: Tensor, shares: Tensor, *others: Tensor | None) -> None:
    """`shares` is (joints, parts), in any memory order."""
    channels, parts, length = per_part.shape
    grid, sizes = (channels * parts, triton.cdiv(length, BLOCK)), (*shares.shape, length)
    launch(kernel, grid, per_part, shares, *others, *sizes, *shares.stride(), BLOCK=BLOCK)


class _Pool(KernelFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, pool: Tensor) -> Tensor:
        ctx.save_for_backward(pool)
        per_part = x.new_empty(len(x), len(pool), x.shape[2])
        _launch(collect, per_part, pool.T, x, None, None, None, None)
        return per_part

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None]:
        (pool,) = ctx.saved_tensors
        dx = dy.new_empty(len(dy), pool.shape[1], dy.shape[2])
        _launch(spread, dy.contiguous(), pool.T, None, None, dx)
        return dx, None


class _Blend(KernelFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, per_part: Tensor, members: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, members)
        _launch(spread, per_part, members, x, weight, y := torch.empty_like(x))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, members = ctx.saved_tensors
        (channels, _, length), parts = x.shape, members.shape[1]
        dx, dper_part = torch.empty_like(x), x.new_empty(channels, parts, length)
        dweight = weight.new_empty(channels, parts * triton.cdiv(length, BLOCK))
        _launch(collect, dper_part, members, dy.contiguous(), x, weight, dx, dweight)
        return dx, dweight.sum(1, keepdim=True), dper_part, None


def pool_parts(x: Tensor, pool: Tensor) -> Tensor:
    return _Pool.run(x.contiguous(), pool)


def blend_with_parts(x: Tensor, weight: Tensor, per_part: Tensor, members: Tensor) -> Tensor:
    return _Blend.run(*(tensor.contiguous() for tensor in (x, weight, per_part, members)))


@triton.jit
def spread(
    per_part_ptr: tl.tensor, shares_ptr: tl.tensor, x_ptr: tl.tensor, weight_ptr: tl.tensor,
    y_ptr: tl.tensor, joints: tl.tensor, parts: tl.tensor, length: tl.tensor,
    by_joint: tl.tensor, by_part: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Each joint gets its share of its part's row, plus `weight * x` if there is an x."""
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    per_part = read(per_part_ptr + row * length + i, i < length)
    for v in range(joints):
        share = tl.load(shares_ptr + v * by_joint + row % parts * by_part)
        if share > 0:
            at, y = (row // parts * joints + v) * length + i, share * per_part
            if x_ptr is not None:
                y += read(x_ptr + at, i < length) * tl.load(weight_ptr + row // parts)
            tl.store(y_ptr + at, y, mask=i < length)


@triton.jit
def collect(
    per_part_ptr: tl.tensor, shares_ptr: tl.tensor, y_ptr: tl.tensor, x_ptr: tl.tensor,
    weight_ptr: tl.tensor, dx_ptr: tl.tensor, dweight_ptr: tl.tensor,
    joints: tl.tensor, parts: tl.tensor, length: tl.tensor,
    by_joint: tl.tensor, by_part: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Sums the joints' shares of `y`. With an x, this is the backward of `spread`."""
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    dweight, per_part = zeros_for(y_ptr, BLOCK), zeros_for(y_ptr, BLOCK)
    for v in range(joints):
        share = tl.load(shares_ptr + v * by_joint + row % parts * by_part)
        if share > 0:
            at = (row // parts * joints + v) * length + i
            y = read(y_ptr + at, i < length)
            per_part += share.to(y.dtype) * y
            if x_ptr is not None:
                tl.store(dx_ptr + at, y * tl.load(weight_ptr + row // parts), mask=i < length)
                dweight += y * read(x_ptr + at, i < length)
    tl.store(per_part_ptr + row * length + i, per_part, mask=i < length)
    if x_ptr is not None:
        tl.store(dweight_ptr + row * tl.num_programs(1) + tl.program_id(1), tl.sum(dweight))
