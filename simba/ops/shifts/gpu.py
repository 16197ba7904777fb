"""The ops of `reference` on the Triton kernels, with their gradients."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from simba.ops.norm import BatchNorm, sum_over_ranks
from simba.ops.products import mix_channels
from simba.ops.shifts import gpu_kernels as kernels
from simba.ops.shifts.reference import FRAME_OFFSETS

BLOCK = 1024


class Form(NamedTuple):
    roll: int = 0
    """The joint shift's direction."""
    slide: bool = False
    """Whether the frames shift."""
    relu: bool = False


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    with torch.cuda.device_of(next(x for x in arguments if isinstance(x, Tensor))):
        kernel[grid](*arguments, **constants)


def _sizes(x: Tensor, form: Form) -> tuple[int, int, int, int]:
    channels, joints, frames, batch = x.shape
    return joints, frames * batch, batch, channels // len(FRAME_OFFSETS) * form.slide


def _by_joint(norm: BatchNorm, joints: int) -> dict[str, Any]:
    return {"PER_JOINT": norm.weight.shape[1] > 1, "JOINTS": triton.next_power_of_2(joints)}


def _fixed_table(x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    table = x.new_zeros(6, *x.shape[:2], dtype=torch.promote_types(x.dtype, torch.float32))
    table[1] = 1 if scale is None else scale
    if bias is not None:
        table[2] = bias[:, None]
    return table


def _norm_tables(operands: list[tuple[BatchNorm, Tensor, int]]) -> list[Tensor]:
    """For each norm, its input and its roll. Across ranks they share one collective."""
    first, (channels, joints, frames, batch) = operands[0][0], operands[0][1].shape
    moments: list[Any] = [None] * len(operands)
    if first.training:
        moments = [x.new_empty(2, channels, joints, dtype=torch.float64) for _, x, _ in operands]
        for (_, x, roll), sums in zip(operands, moments, strict=True):
            launch(
                kernels.measure, (channels * joints,), x, sums, joints, frames * batch,
                ROLL=roll, BLOCK=BLOCK,
            )  # fmt: skip
        moments = sum_over_ranks(moments) if first.sharing_ranks > 1 else moments
    tables = [first.weight.new_empty(6, channels, joints) for _ in operands]
    for (norm, x, _), sums, table in zip(operands, moments, tables, strict=True):
        launch(
            kernels.tabulate_norm, (channels,), sums, norm.weight, norm.bias, norm.running_mean,
            norm.running_var, table, joints, norm.count(x), **_by_joint(norm, joints),
        )  # fmt: skip
    return tables


def _combine(
    form: Form, main: Tensor, table: Tensor,
    side: Tensor | None = None, side_table: Tensor | None = None, skip: Tensor | None = None,
) -> Tensor:  # fmt: skip
    y, sizes = torch.empty_like(main), _sizes(main, form)
    launch(
        kernels.combine, (table[0].numel(), triton.cdiv(sizes[1], BLOCK)),
        main, table, side, side_table, skip, y, *sizes, ROLL=form.roll, RELU=form.relu, BLOCK=BLOCK,
    )  # fmt: skip
    return y


def _combine_backward(form: Form, main: Tensor, table: Tensor, *others: Tensor | None) -> None:
    launch(
        kernels.combine_backward, (table[0].numel(),), main, table, *others, *_sizes(main, form),
        ROLL=form.roll, RELU=form.relu, BLOCK=BLOCK,
    )  # fmt: skip


def _contiguous(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.contiguous()


class _Affine(torch.autograd.Function):
    """With a learnt scale or bias. It gives its input too, to add its gradient in passing."""

    @staticmethod
    def forward(
        ctx: Any, form: Form, x: Tensor, scale: Tensor | None, bias: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        table = _fixed_table(x, scale, bias)
        ctx.save_for_backward(x, table)
        ctx.set_materialize_grads(False)
        ctx.form, ctx.scaled = form, scale is not None
        return _combine(form, x, table), x

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dbypass: Tensor | None) -> tuple[Tensor | None, ...]:
        x, table = ctx.saved_tensors
        dx, sums = torch.empty_like(x), torch.empty_like(table[:3])
        _combine_backward(
            ctx.form, x, table, None, None, dy.contiguous(), _contiguous(dbypass), sums, dx, None
        )
        return (None, dx, sums[1], None) if ctx.scaled else (None, dx, None, sums[0].sum(1))


class _Normalised(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, form: Form, norms: list[BatchNorm], main: Tensor, side: Tensor | None,
        skip: Tensor | None, *affines: Tensor,
    ) -> Tensor:  # fmt: skip
        operands: Any = zip(norms, (main, side), (form.roll, 0), strict=False)
        table, *others = _norm_tables(list(operands))
        side_table = others[0] if others else None if side is None else _fixed_table(side)
        ctx.save_for_backward(main, table, side, side_table)
        ctx.form, ctx.norms, ctx.has_skip = form, norms, skip is not None
        ctx.populations = [norm.count(main) * norm.training for norm in norms]
        ctx.ranks = norms[0].sharing_ranks
        return _combine(form, main, table, side, side_table, skip)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        main, table, side, side_table = saved = ctx.saved_tensors
        dy, sums, (channels, joints) = dy.contiguous(), torch.empty_like(table[:3]), main.shape[:2]
        _combine_backward(ctx.form, *saved, dy, None, sums, None, None)
        sums = sum_over_ranks([sums])[0] if ctx.ranks > 1 else sums
        daffines: list[Tensor] = []
        for number, (norm, own) in enumerate(zip(ctx.norms, (table, side_table), strict=False)):
            daffines += (torch.empty_like(norm.weight), torch.empty_like(norm.bias))
            launch(
                kernels.tabulate_feedback, (channels,), sums[0], sums[1 + number], own,
                *daffines[-2:], joints, ctx.populations[number], ctx.ranks,
                **_by_joint(norm, joints),
            )  # fmt: skip
        dmain, dside = torch.empty_like(main), None if side is None else torch.empty_like(side)
        _combine_backward(ctx.form, *saved, dy, None, None, dmain, dside)
        return None, None, dmain, dside, dy if ctx.has_skip else None, *daffines


def shift_joints_mix(x: Tensor, scale: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    shifted, x = _Affine.apply(Form(roll=1), x.contiguous(), scale, None)
    return mix_channels(weight.to(x.dtype), shifted), x


def norm_shift_frames(x: Tensor, norm: BatchNorm, shift: bool = True) -> Tensor:
    form = Form(slide=shift)
    return _Normalised.apply(form, [norm], x.contiguous(), None, None, norm.weight, norm.bias)


def bias_shift_frames_relu(x: Tensor, bias: Tensor, shift: bool = True) -> Tensor:
    return _Affine.apply(Form(slide=shift, relu=True), x.contiguous(), None, bias)[0]


def norm_add_relu(
    main: Tensor,
    main_norm: BatchNorm,
    side: Tensor,
    side_norm: BatchNorm | None,
    *,
    unshift: bool = False,
    skip: Tensor | None = None,
) -> Tensor:
    norms = [norm for norm in (main_norm, side_norm) if norm]
    return _Normalised.apply(
        Form(roll=-int(unshift), relu=True), norms, *map(_contiguous, (main, side, skip)),
        *(tensor for norm in norms for tensor in (norm.weight, norm.bias)),
    )  # fmt: skip
