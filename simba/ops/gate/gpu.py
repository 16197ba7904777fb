"""The gate's blend in Triton. A program takes a block of one part of one channel."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from simba.ops.dispatch import KernelFunction
from simba.ops.triton_launch import launch, read, zeros_for

BLOCK = 1024


class _Blend(KernelFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, per_part: Tensor, members: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, members)
        (channels, parts, length), y = per_part.shape, torch.empty_like(x)
        ctx.grid = channels * parts, triton.cdiv(length, BLOCK)
        ctx.sizes = x.shape[1], parts, length
        launch(blend, ctx.grid, x, weight, per_part, members, y, *ctx.sizes, BLOCK=BLOCK)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, members = ctx.saved_tensors
        dx, dper_part = torch.empty_like(x), x.new_empty(len(x), *ctx.sizes[1:])
        dweight = weight.new_empty(ctx.grid)
        launch(
            blend_backward, ctx.grid, x, weight, members, dy.contiguous(), dx, dweight, dper_part,
            *ctx.sizes, BLOCK=BLOCK,
        )  # fmt: skip
        return dx, dweight.view(len(x), -1).sum(1, keepdim=True), dper_part, None


def blend_with_parts(x: Tensor, weight: Tensor, per_part: Tensor, members: Tensor) -> Tensor:
    return _Blend.run(*(tensor.contiguous() for tensor in (x, weight, per_part, members)))


@triton.jit
def blend(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, per_part_ptr: tl.tensor, members_ptr: tl.tensor,
    y_ptr: tl.tensor, joints: tl.tensor, parts: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    weight, v = tl.load(weight_ptr + row // parts), 0
    per_part = read(per_part_ptr + row * length + i, i < length)
    while v < joints:
        if tl.load(members_ptr + v * parts + row % parts) > 0:
            at = (row // parts * joints + v) * length + i
            tl.store(y_ptr + at, read(x_ptr + at, i < length) * weight + per_part, mask=i < length)
        v += 1


@triton.jit
def blend_backward(
    x_ptr: tl.tensor, weight_ptr: tl.tensor, members_ptr: tl.tensor, dy_ptr: tl.tensor,
    dx_ptr: tl.tensor, dweight_ptr: tl.tensor, dper_part_ptr: tl.tensor,
    joints: tl.tensor, parts: tl.tensor, length: tl.tensor, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    row, i = tl.program_id(0).to(tl.int64), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    weight, v = tl.load(weight_ptr + row // parts), 0
    dweight, dper_part = zeros_for(x_ptr, BLOCK), zeros_for(x_ptr, BLOCK)
    while v < joints:
        if tl.load(members_ptr + v * parts + row % parts) > 0:
            at = (row // parts * joints + v) * length + i
            dy = read(dy_ptr + at, i < length)
            tl.store(dx_ptr + at, dy * weight, mask=i < length)
            dweight += dy * read(x_ptr + at, i < length)
            dper_part += dy
        v += 1
    tl.store(dper_part_ptr + row * length + i, dper_part, mask=i < length)
    tl.store(dweight_ptr + row * tl.num_programs(1) + tl.program_id(1), tl.sum(dweight))
