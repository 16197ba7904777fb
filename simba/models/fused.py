"""The blocks' equations on the fused kernels. A module that a form calls may be anything."""

from typing import Any

import torch
from torch import Tensor, nn

from simba.models.fusing import computes, is_unhooked
from simba.ops.conv import split_conv_silu
from simba.ops.norm import BatchNorm
from simba.ops.products import every_nth_frame
from simba.ops.residual import add_rms_norm
from simba.ops.shifts.fused import FusedOps

# Attributes of a module are slow to look up, which one clip would feel, so these read its tables.


def _is_norm(x: Tensor, norm: Any) -> bool:
    """The kernels keep statistics in the type that they compute in."""
    if not computes(norm, "BatchNorm.forward"):
        return False
    return norm._buffers["running_var"].itemsize == max(4, x.itemsize)


def _is_shortcut(x: Tensor, shortcut: Any) -> bool:
    if not computes(shortcut, "Shortcut.forward"):
        return False
    norm = shortcut._modules["norm"]
    return is_unhooked(norm) if type(norm) is nn.Identity else _is_norm(x, norm)


def _side(shortcut: Any, x: Tensor) -> tuple[Tensor, BatchNorm | None]:
    """Leaves the shortcut's norm for the kernel that adds it."""
    conv, norm = shortcut._modules["conv"], shortcut._modules["norm"]
    x = every_nth_frame(x, shortcut.stride)
    return conv.forward(x) if is_unhooked(conv) else conv(x), None if type(
        norm
    ) is nn.Identity else norm


def spatial_shift(
    ops: FusedOps, block: Any, x: Tensor, skip: Tensor | None = None
) -> Tensor | None:
    parts, mask = block._modules, block.mask
    conv, norm, shortcut = parts["conv"], parts["norm"], parts["shortcut"]
    stock = computes(conv, "Pointwise.forward") and _is_norm(x, norm) and _is_shortcut(x, shortcut)
    if not stock or mask.shape != x.shape[:2]:
        return None
    mixed, x = ops.shift_joints_mix(x, mask, conv.weight)
    return ops.norm_add_relu(mixed, norm, *_side(shortcut, x), unshift=True, skip=skip)


def decode(ops: FusedOps, _layer: Any, y: Tensor, block: Any, skip: Tensor) -> Tensor | None:
    return spatial_shift(ops, block, y, skip) if computes(block, "SpatialShift.forward") else None


def output(ops: FusedOps, layer: Any, y: Tensor, x: Tensor) -> Tensor | None:
    block, shortcut = layer.temporal, layer.shortcut
    if not (computes(block, "TemporalShift.forward") and _is_shortcut(y, shortcut)):
        return None
    if not (_is_norm(y, block.norm_in) and _is_norm(y, block.norm_out)):
        return None
    y = block.conv(every_nth_frame(ops.norm_shift_frames(y, block.norm_in), block.stride))
    return ops.norm_add_relu(y, block.norm_out, *_side(shortcut, x), bias=block.bias)


def shift_gcn_layer(ops: FusedOps, layer: Any, x: Tensor) -> Tensor | None:
    shortcut = layer.shortcut
    if not (_is_norm(x, layer.norm_in) and _is_norm(x, layer.norm_out)):
        return None
    if shortcut is not None and not _is_shortcut(x, shortcut):
        return None
    y = layer.shift_in(ops.norm_shift_frames(layer.spatial(x), layer.norm_in, shift=False))
    y = layer.shift_out(ops.bias_shift_frames_relu(layer.conv(y), layer.bias, shift=False))
    side = (torch.zeros_like(y), None) if shortcut is None else _side(shortcut, x)
    return ops.norm_add_relu(y, layer.norm_out, *side)


def branches(_: FusedOps, mamba: Any, x: Tensor) -> tuple[Tensor, Tensor] | None:
    conv = mamba.conv1d
    if not computes(conv, "CausalConv.forward"):
        return None
    return split_conv_silu(mamba.in_proj(x), conv.weight, conv.bias)


def add_normalised(_: FusedOps, block: Any, x: Tensor, features: Tensor) -> Tensor | None:
    norm = block.norm
    if type(norm) is not nn.RMSNorm or not is_unhooked(norm):
        return None
    if norm.weight is None or norm.eps is None or norm.weight.itemsize < 4:
        return None
    return add_rms_norm(x, features, norm.weight, norm.eps)
