"""The RMS norm and the residual in Triton. A program takes a few frames, a tile at a time."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from simba.ops.dispatch import KernelFunction
from simba.ops.triton_launch import launch, read, zeros_for

TILE = {"FRAMES": 16, "FEATURES": 64}


class _AddRmsNorm(KernelFunction):
    @staticmethod
    def forward(ctx: Any, x: Tensor, features: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        y, length = torch.empty_like(x), x[0, 0].numel()
        inverse = weight.new_empty(length)
        ctx.save_for_backward(features, weight, inverse)
        ctx.grid, ctx.sizes = (triton.cdiv(length, TILE["FRAMES"]),), (*x.shape[:2], length)
        launch(add_norm, ctx.grid, x, features, weight, y, inverse, *ctx.sizes, epsilon, **TILE)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        features, weight, inverse = ctx.saved_tensors
        dfeatures, dweight = torch.empty_like(features), weight.new_empty(*ctx.grid, len(weight))
        launch(
            add_norm_backward, ctx.grid, features, weight, inverse, dy.contiguous(), dfeatures,
            dweight, *ctx.sizes, **TILE,
        )  # fmt: skip
        return dy, dfeatures, dweight.sum(0), None


def add_rms_norm(x: Tensor, features: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return _AddRmsNorm.run(x.contiguous(), features.contiguous(), weight, epsilon)


@triton.jit
def _tile(
    t: tl.tensor, f: tl.tensor, channels: tl.tensor, joints: tl.tensor, length: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The places of frames `t` and features `f` in the features and in x, and which exist."""
    t, f = t[:, None].to(tl.int64), f[None, :]
    row = (f % channels * joints + f // channels).to(tl.int64)
    return t * channels * joints + f, row * length + t, (t < length) & (f < channels * joints)


@triton.jit
def add_norm(
    x_ptr: tl.tensor, features_ptr: tl.tensor, weight_ptr: tl.tensor, y_ptr: tl.tensor,
    inverse_ptr: tl.tensor, channels: tl.tensor, joints: tl.tensor, length: tl.tensor,
    EPSILON: tl.constexpr, FRAMES: tl.constexpr, FEATURES: tl.constexpr,
) -> None:  # fmt: skip
    t, width = tl.program_id(0) * FRAMES + tl.arange(0, FRAMES), channels * joints
    squares, start = zeros_for(weight_ptr, FRAMES), 0
    while start < width:
        at, _, inside = _tile(t, start + tl.arange(0, FEATURES), channels, joints, length)
        features = read(features_ptr + at, inside)
        squares += tl.sum(features * features, 1)
        start += FEATURES
    inverse, start = 1 / tl.sqrt(squares / width + EPSILON), 0
    tl.store(inverse_ptr + t, inverse, mask=t < length)
    while start < width:
        f = start + tl.arange(0, FEATURES)
        at, in_x, inside = _tile(t, f, channels, joints, length)
        scale = inverse[:, None] * read(weight_ptr + f, f < width)[None, :]
        y = read(x_ptr + in_x, inside) + read(features_ptr + at, inside) * scale
        tl.store(y_ptr + in_x, y, mask=inside)
        start += FEATURES


@triton.jit
def add_norm_backward(
    features_ptr: tl.tensor, weight_ptr: tl.tensor, inverse_ptr: tl.tensor, dy_ptr: tl.tensor,
    dfeatures_ptr: tl.tensor, dweight_ptr: tl.tensor,
    channels: tl.tensor, joints: tl.tensor, length: tl.tensor,
    FRAMES: tl.constexpr, FEATURES: tl.constexpr,
) -> None:  # fmt: skip
    t, width = tl.program_id(0) * FRAMES + tl.arange(0, FRAMES), channels * joints
    inverse = read(inverse_ptr + t, t < length)[:, None]
    along, start = zeros_for(weight_ptr, FRAMES), 0
    while start < width:
        f = start + tl.arange(0, FEATURES)
        at, in_x, inside = _tile(t, f, channels, joints, length)
        weighted = read(dy_ptr + in_x, inside) * read(features_ptr + at, inside) * inverse
        tl.store(dweight_ptr + tl.program_id(0) * width + f, tl.sum(weighted, 0), mask=f < width)
        along += tl.sum(weighted * read(weight_ptr + f, f < width)[None, :], 1)
        start += FEATURES
    slope, start = along[:, None] * inverse / width, 0
    while start < width:
        f = start + tl.arange(0, FEATURES)
        at, in_x, inside = _tile(t, f, channels, joints, length)
        g = read(dy_ptr + in_x, inside) * read(weight_ptr + f, f < width)[None, :]
        dfeatures = (g - read(features_ptr + at, inside) * slope) * inverse
        tl.store(dfeatures_ptr + at, dfeatures, mask=inside)
        start += FEATURES
