"""The gate's blend in Numba. A thread takes whole channels."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from simba.ops.dispatch import KernelFunction
from simba.ops.numba_launch import launch
from simba.ops.numba_math import ZERO, Array, helper, kernel, load, stored


@kernel
def _forward(x: Array, weight: Array, per_part: Array, members: Array, y: Array) -> None:
    for c in prange(len(x)):
        _blend(np.intp(c), x, weight, per_part, members, y)


@helper
def _blend(c: int, x: Array, weight: Array, per_part: Array, members: Array, y: Array) -> None:
    for v in range(len(members)):
        for part in range(members.shape[1]):
            if members[v, part]:
                source, shared, target, share = x[c, v], per_part[c, part], y[c, v], weight[c, 0]
                for i in range(len(target)):
                    target[i] = stored(y, load(source[i]) * share + load(shared[i]))


@kernel
def _backward(
    x: Array, weight: Array, members: Array, dy: Array, dx: Array, dweight: Array, dparts: Array
) -> None:
    for c in prange(len(x)):
        _blend_backward(np.intp(c), x, weight, members, dy, dx, dweight, dparts)


@helper
def _blend_backward(
    c: int, x: Array, weight: Array, members: Array, dy: Array, dx: Array, dweight: Array,
    dparts: Array,
) -> None:  # fmt: skip
    total, share = ZERO, weight[c, 0]
    for part in range(members.shape[1]):
        sums = dparts[c, part]
        for i in range(len(sums)):
            sums[i] = 0
        for v in range(len(members)):
            if members[v, part]:
                source, grad, target = x[c, v], dy[c, v], dx[c, v]
                for i in range(len(target)):
                    total += load(grad[i]) * load(source[i])
                for i in range(len(target)):
                    target[i] = stored(dx, load(grad[i]) * share)
                    sums[i] += load(grad[i])
    dweight[c, 0] = total


class _Blend(KernelFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, per_part: Tensor, members: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight, members)
        launch(_forward, x, weight, per_part, members, y := torch.empty_like(x))
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight, members = ctx.saved_tensors
        dx, dweight = torch.empty_like(x), torch.empty_like(weight)
        dparts = weight.new_empty(len(x), members.shape[1], x.shape[2])
        launch(_backward, x, weight, members, dy.contiguous(), dx, dweight, dparts)
        return dx, dweight, dparts.to(x.dtype), None


def blend_with_parts(x: Tensor, weight: Tensor, per_part: Tensor, members: Tensor) -> Tensor:
    (channels, joints, length), parts = x.shape, members.shape[1]
    # A kernel would read past the end of a smaller one.
    operands = (
        x, weight.expand(channels, 1), per_part.to(x.dtype).expand(channels, parts, length),
        members.to(weight.dtype).expand(joints, parts),
    )  # fmt: skip
    return _Blend.run(*(operand.contiguous() for operand in operands))
