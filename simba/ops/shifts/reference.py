"""The shift ops in plain PyTorch."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from simba.ops.norm import BatchNorm, normalise

FRAME_OFFSETS = (1, 2, 3, 4, -1, -2, -3, -4, 0)


def _roll_joints(x: Tensor, direction: int) -> Tensor:
    channels, joints = x.shape[:2]
    channel = torch.arange(channels, device=x.device)[:, None]
    joint = torch.arange(joints, device=x.device)
    rows = channel * joints + (joint + direction * channel) % joints
    return x.flatten(0, 1).index_select(0, rows.flatten()).view(x.shape)


def _slide_frames(x: Tensor, direction: int) -> Tensor:
    channels, frames = x.shape[0], x.shape[2]
    group, reach = channels // len(FRAME_OFFSETS), max(FRAME_OFFSETS)
    if group == 0:
        return x.clone()
    groups = F.pad(x, (0, 0, reach, reach)).split([group] * 8 + [channels - 8 * group])
    starts = [reach + direction * offset for offset in FRAME_OFFSETS]
    return torch.cat([g.narrow(2, start, frames) for g, start in zip(groups, starts, strict=True)])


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


def shift_joints(x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """Gives `x[c, (v + c) mod V] * scale[c, v]`, and `x` again.

    A shortcut that reads the second result lets a kernel add both gradients in one pass.
    """
    return (_Shift.apply(x, True, 1) * scale[..., None, None]).to(x.dtype), x


def norm_shift_frames(x: Tensor, norm: BatchNorm) -> Tensor:
    """Normalises; then each ninth of the channels reads its own frame offset, or zero."""
    return _Shift.apply(norm(x).to(x.dtype), False, 1)


def bias_shift_frames_relu(x: Tensor, bias: Tensor) -> Tensor:
    return _Shift.apply((x + bias[:, None, None, None]).to(x.dtype), False, 1).relu()


def norm_add_relu(
    main: Tensor,
    main_norm: BatchNorm,
    side: Tensor,
    side_norm: BatchNorm | None,
    *,
    unshift: bool = False,
    skip: Tensor | None = None,
) -> Tensor:
    """`relu(main_norm(main) + side_norm(side)) + skip`; `unshift` first undoes the joint shift."""
    if unshift:
        main = _Shift.apply(main, True, -1)
    if side_norm is None:
        y = main_norm(main) + side
    else:
        y = torch.add(*normalise([(main_norm, main), (side_norm, side)]))
    y = y.relu()
    return (y if skip is None else y + skip).to(main.dtype)
