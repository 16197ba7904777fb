"""A spatial block's two 1x1 convolutions on tensor cores, with the joint shift in their addresses.

A program takes a tile of one joint. The mask is folded into a copy of the weight for each joint,
so the shifted input is never written. After the joints' copies comes the shortcut's weight.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from simba.ops.dispatch import KernelFunction
from simba.ops.triton_launch import launch, read, sigmoid

MIXING = {"COLUMNS": 128, "DEPTH": 32, "num_warps": 8, "num_stages": 3}
SUMMING = {"DEPTH": 64, "num_warps": 8, "num_stages": 3}
FOLDED_VALUES, UNFOLDING = 1024, {"ROWS": 128, "COPIES": 32, "COLUMNS": 32}
MOST_ROWS = 128
# A weight's gradient is summed in so many programs, if each then has so many terms.
SUMMING_PROGRAMS, FEWEST_TERMS = 400, 256


def suits_tensor_cores(x: Tensor) -> bool:
    """Triton uses them from Ampere on, and feeds them quickly from rows of whole sixteens."""
    aligned = x.is_cuda and x.itemsize == 2 and x.shape[2] * x.shape[3] % 16 == 0
    return aligned and torch.cuda.get_device_capability(x.device)[0] >= 8


def _tile(channels: int) -> int:
    return min(MOST_ROWS, max(32, triton.next_power_of_2(channels)))


def _padded(channels: int) -> int:
    return channels + -channels % _tile(channels)


def _mix(
    folded: Tensor, x: Tensor, y: Tensor, other: Tensor | None, planes: range, backward: bool
) -> None:
    """Plane 0 has the shift, and plane 1 is the shortcut."""
    (rows, joints), length, tile = y.shape[:2], y[0, 0].numel(), _tile(len(y))
    tiles = triton.cdiv(rows, tile) * len(planes) * joints * triton.cdiv(length, MIXING["COLUMNS"])
    launch(
        mix, (tiles,), folded, x, y, other, *folded.shape[1:], rows, len(x), length, planes.start,
        len(planes), JOINTS=joints, BACKWARD=backward, ROWS=tile,
        **MIXING | {"DEPTH": min(MIXING["DEPTH"], _tile(len(x)))},
    )  # fmt: skip


def _parameter_gradients(
    x: Tensor, mask: Tensor, weight: Tensor, dys: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """Of the mask, and of the weights in one tensor."""
    (c_out, c_in), joints, length, planes = weight.shape, x.shape[1], x[0, 0].numel(), len(dys)
    (rows, columns), padded = map(_tile, weight.shape), (_padded(c_out), _padded(c_in))
    tiles = padded[0] // rows * padded[1] // columns * planes * joints
    splits = max(1, min(SUMMING_PROGRAMS // tiles, length // FEWEST_TERMS))
    parts = mask.new_empty(planes, splits, joints, *padded)
    launch(
        mix_backward, (tiles, splits), x, dys[0], dys[-1], parts, *padded, c_out, c_in, length,
        planes, JOINTS=joints, ROWS=rows, COLUMNS=columns, **SUMMING,
    )  # fmt: skip
    dmask, dweights = torch.empty_like(mask), mask.new_empty(planes, c_out, c_in)
    grid = triton.cdiv(c_in, UNFOLDING["COLUMNS"]), joints + planes * c_out
    launch(
        unfold, grid, parts, mask, weight, dmask, dweights, *padded, c_out, c_in, splits,
        JOINTS=joints, **UNFOLDING,
    )  # fmt: skip
    return dmask, dweights


class ShiftedMix(KernelFunction):
    """`reference.shift_joints_mix`, for contiguous tensors."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, mask: Tensor, weight: Tensor, shortcut: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        (c_out, c_in), joints = weight.shape, x.shape[1]
        weights = [weight] if shortcut is None else [weight, shortcut]
        folded = x.new_empty(joints + len(weights) - 1, _padded(c_out), _padded(c_in))
        launch(
            fold, (folded[0].numel() // FOLDED_VALUES, len(folded)), mask, weight, weights[-1],
            folded, c_out, c_in, folded.shape[2], JOINTS=joints, BLOCK=FOLDED_VALUES,
        )  # fmt: skip
        results = [x.new_empty(c_out, *x.shape[1:]) for _ in weights]
        _mix(folded, x, results[0], results[-1], range(len(weights)), backward=False)
        ctx.save_for_backward(x, mask, weight, folded)
        return results[0], x if shortcut is None else results[1]

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dside: Tensor) -> tuple[Tensor | None, ...]:
        x, mask, weight, folded = ctx.saved_tensors
        dys, dx, bypass = [dy.contiguous()], torch.empty_like(x), dside.contiguous()
        if has_shortcut := len(folded) > x.shape[1]:
            dys.append(bypass)
            _mix(folded, bypass, bypass := dx, None, range(1, 2), backward=True)
        _mix(folded, dys[0], dx, bypass, range(1), backward=True)
        dmask, dweights = _parameter_gradients(x, mask, weight, dys)
        return dx, dmask, dweights[0], dweights[1] if has_shortcut else None


@triton.jit
def scale_of(mask: tl.tensor) -> tl.tensor:
    """One plus the tanh."""
    return 2 * sigmoid(2 * mask)


@triton.jit
def _rows(
    channels: tl.tensor, joint: tl.tensor, shifted: tl.tensor, length: tl.tensor,
    JOINTS: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """Where each channel's row of this joint starts or, if `shifted` is 1, the one it reads."""
    return (channels * JOINTS + (joint + shifted * channels) % JOINTS).to(tl.int64) * length


@triton.jit(do_not_specialize=["c_out", "c_in"])
def fold(
    mask_ptr: tl.tensor, weight_ptr: tl.tensor, side_ptr: tl.tensor, folded_ptr: tl.tensor,
    c_out: tl.tensor, c_in: tl.tensor, width: tl.tensor, JOINTS: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """Each copy is padded with zeros to whole tiles."""
    i, joint = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    row, c = i // width, i % width
    inside, at = (row < c_out) & (c < c_in), folded_ptr + joint * tl.num_programs(0) * BLOCK + i
    if joint < JOINTS:
        scale = scale_of(read(mask_ptr + c * JOINTS + joint, inside))
        tl.store(at, read(weight_ptr + row * c_in + c, inside) * scale)
    else:
        tl.store(at, read(side_ptr + row * c_in + c, inside))


@triton.jit(do_not_specialize=["rows", "depth", "first_plane", "planes"])
def mix(
    folded_ptr: tl.tensor, x_ptr: tl.tensor, y_ptr: tl.tensor, other_ptr: tl.tensor,
    height: tl.tensor, width: tl.tensor, rows: tl.tensor, depth: tl.tensor, length: tl.tensor,
    first_plane: tl.tensor, planes: tl.tensor, JOINTS: tl.constexpr, BACKWARD: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """Forward, `other` gets plane 1. Backward, it is added to the result, which is shifted back."""
    # The programs that read the same columns run together, so the cache serves all but one.
    program, down = tl.program_id(0), tl.cdiv(rows, ROWS)
    m, plane = program % down * ROWS + tl.arange(0, ROWS), first_plane + program // down % planes
    program //= down * planes
    joint, n = program % JOINTS, program // JOINTS * COLUMNS + tl.arange(0, COLUMNS)
    folded_ptr += tl.where(plane == 0, joint, JOINTS) * height * width
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for start in range(0, depth, DEPTH):
        k = start + tl.arange(0, DEPTH)
        at = m[:, None] + k[None, :] * width if BACKWARD else m[:, None] * width + k[None, :]
        sources = _rows(k, joint, 0 if BACKWARD else 1 - plane, length, JOINTS)
        x = tl.load(x_ptr + sources[:, None] + n, (k < depth)[:, None] & (n < length), other=0)
        total = tl.dot(tl.load(folded_ptr + at), x, total)
    at = _rows(m, joint, 1 - plane if BACKWARD else 0, length, JOINTS)[:, None] + n
    inside = (m < rows)[:, None] & (n < length)
    if not BACKWARD:
        y_ptr = tl.where(plane == 0, y_ptr, other_ptr)
    elif other_ptr is not None:
        total += read(other_ptr + at, inside)
    tl.store(y_ptr + at, total, mask=inside)


@triton.jit(do_not_specialize=["c_out", "c_in", "planes"])
def mix_backward(
    x_ptr: tl.tensor, dy_ptr: tl.tensor, dside_ptr: tl.tensor, parts_ptr: tl.tensor,
    height: tl.tensor, width: tl.tensor, c_out: tl.tensor, c_in: tl.tensor, length: tl.tensor,
    planes: tl.tensor, JOINTS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:  # fmt: skip
    """A tile of the gradient of one joint's copy of a weight, from one stretch of its rows."""
    program, split, splits = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    down, across = height // ROWS, width // COLUMNS
    m = program % down * ROWS + tl.arange(0, ROWS)
    c = program // down % across * COLUMNS + tl.arange(0, COLUMNS)
    plane, joint = program // (down * across) % planes, program // (down * across * planes)
    dy_rows = tl.where(plane == 0, dy_ptr, dside_ptr) + _rows(m, joint, 0, length, JOINTS)
    x_rows = x_ptr + _rows(c, joint, 1 - plane, length, JOINTS)
    steps = tl.cdiv(length, DEPTH * splits)
    total = tl.zeros([ROWS, COLUMNS], tl.float32)
    for step in range(steps):
        n = (split * steps + step) * DEPTH + tl.arange(0, DEPTH)
        dy = tl.load(dy_rows[:, None] + n, (m < c_out)[:, None] & (n < length), other=0)
        x = tl.load(x_rows + n[:, None], (c < c_in) & (n < length)[:, None], other=0)
        total = tl.dot(dy, x, total)
    parts_ptr += ((plane * splits + split) * JOINTS + joint).to(tl.int64) * height * width
    tl.store(parts_ptr + m[:, None] * width + c, total)


@triton.jit(do_not_specialize=["c_out", "c_in", "splits"])
def unfold(
    parts_ptr: tl.tensor, mask_ptr: tl.tensor, weight_ptr: tl.tensor, dmask_ptr: tl.tensor,
    dweights_ptr: tl.tensor, height: tl.tensor, width: tl.tensor, c_out: tl.tensor,
    c_in: tl.tensor, splits: tl.tensor, JOINTS: tl.constexpr, ROWS: tl.constexpr,
    COPIES: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    """The backward of `fold`. A program takes one joint of the mask, or else a row of a weight."""
    c, job = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.program_id(1)
    if job < JOINTS:
        dscale = tl.zeros([ROWS, COLUMNS], tl.float32)
        for start in range(0, splits * c_out, ROWS):
            term = start + tl.arange(0, ROWS)[:, None]
            split, row = term // c_out, term % c_out
            at = ((split * JOINTS + job).to(tl.int64) * height + row) * width + c
            weight = read(weight_ptr + row * c_in + c, (split < splits) & (c < c_in))
            dscale += read(parts_ptr + at, split < splits) * weight
        scale = scale_of(read(mask_ptr + c * JOINTS + job, c < c_in))
        tl.store(dmask_ptr + c * JOINTS + job, tl.sum(dscale, 0) * scale * (2 - scale), c < c_in)
    else:
        plane, own, copies = (job - JOINTS) // c_out, (job - JOINTS) % c_out, splits * JOINTS
        dweight = tl.zeros([COPIES, COLUMNS], tl.float32)
        for first in range(0, copies, COPIES):
            copy = first + tl.arange(0, COPIES)[:, None]
            place = ((plane * copies + copy).to(tl.int64) * height + own) * width + c
            mask = read(mask_ptr + c * JOINTS + copy % JOINTS, c < tl.where(plane == 0, c_in, 0))
            dweight += read(parts_ptr + place, copy < copies) * scale_of(mask)
        tl.store(dweights_ptr + (job - JOINTS) * c_in + c, tl.sum(dweight, 0), c < c_in)
