"""The shifts, and what each fused op computes, in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from simba.ops.norm import BatchNorm
from simba.ops.products import mix_channels

FRAME_OFFSETS = (1, 2, 3, 4, -1, -2, -3, -4, 0)


def rolled_rows(channels: int, joints: int, direction: int, device: torch.device) -> Tensor:
    """For each (channel, joint) row, the row that the joint shift reads."""
    channel = torch.arange(channels, device=device)[:, None]
    joint = torch.arange(joints, device=device)
    return (channel * joints + (joint + direction * channel) % joints).flatten()


def frame_groups(channels: int) -> list[tuple[int, int]]:
    """The size of each group of channels, and the frame offset that it reads."""
    size = channels // len(FRAME_OFFSETS)
    moved = [(size, offset) for offset in FRAME_OFFSETS[:-1]] if size else []
    return [*moved, (channels - size * len(moved), 0)]


def _roll_joints(x: Tensor, direction: int) -> Tensor:
    rows = rolled_rows(x.shape[0], x.shape[1], direction, x.device)
    return x.flatten(0, 1).index_select(0, rows).view(x.shape)


def _slide_frames(x: Tensor, direction: int) -> Tensor:
    groups, reach = frame_groups(len(x)), max(FRAME_OFFSETS)
    padded = F.pad(x, (0, 0, reach, reach)).split([size for size, _ in groups])
    starts = [reach + direction * offset for _, offset in groups]
    return torch.cat([p.narrow(2, s, x.shape[2]) for p, s in zip(padded, starts, strict=True)])


class _Shift(torch.autograd.Function):
    """A shift's backward is the opposite shift; autograd would scatter with atomic adds."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, over_joints: bool, direction: int) -> Tensor:
        ctx.over_joints, ctx.direction = over_joints, direction
        return (_roll_joints if over_joints else _slide_frames)(x, direction)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        shift = _roll_joints if ctx.over_joints else _slide_frames
        return shift(grad, -ctx.direction), None, None


def shift_joints(x: Tensor, direction: int) -> Tensor:
    return _Shift.apply(x, True, direction)


def shift_frames(x: Tensor) -> Tensor:
    return _Shift.apply(x, False, 1)


def scale_of(mask: Tensor) -> Tensor:
    return kept if (kept := vars(mask).get("kept_scale")) is not None else mask.tanh() + 1


def keep_scale(mask: Tensor) -> None:
    """For a mask that will not change."""
    vars(mask)["kept_scale"] = scale_of(mask)


def shift_joints_mix(x: Tensor, mask: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Gives the 1x1 convolution of `x[c, (v + c) mod V] * (1 + tanh(mask[c, v]))`, and `x` again.

    A shortcut that reads the second result lets a kernel add both gradients in one pass.
    """
    shifted = (shift_joints(x, 1) * scale_of(mask)[..., None, None]).to(x.dtype)
    return mix_channels(weight, shifted), x


def norm_shift_frames(x: Tensor, norm: BatchNorm, shift: bool = True) -> Tensor:
    return shift_frames(norm(x)) if shift else norm(x)


def bias_shift_frames_relu(x: Tensor, bias: Tensor, shift: bool = True) -> Tensor:
    x = (x + bias[:, None, None, None]).to(x.dtype).relu()
    return shift_frames(x) if shift else x


def norm_add_relu(
    main: Tensor,
    main_norm: BatchNorm,
    side: Tensor,
    side_norm: BatchNorm | None,
    *,
    bias: Tensor | None = None,
    unshift: bool = False,
    skip: Tensor | None = None,
) -> Tensor:
    """`relu(main_norm(main) + side_norm(side)) + skip`.

    First, `bias` takes main through `bias_shift_frames_relu`, and `unshift` undoes the joint shift.
    """
    if bias is not None:
        main = bias_shift_frames_relu(main, bias)
    y = main_norm(shift_joints(main, -1) if unshift else main)
    y = (y + (side if side_norm is None else side_norm(side))).relu()
    return y if skip is None else y + skip
