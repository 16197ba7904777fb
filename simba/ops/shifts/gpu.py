"""The ops of `reference` on the Triton kernels, with their gradients."""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from simba.ops.dispatch import KernelFunction
from simba.ops.norm import BatchNorm, sum_over_ranks
from simba.ops.products import mix_channels
from simba.ops.shifts import gpu_kernels as kernels
from simba.ops.shifts.reference import FRAME_OFFSETS
from simba.ops.triton_launch import launch

BLOCK = 1024


class _ShiftJoints(KernelFunction):
    """It gives its input too, to add that gradient in passing."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, mask)
        y, length = torch.empty_like(x), x[0, 0].numel()
        grid = mask.numel(), triton.cdiv(length, BLOCK)
        launch(kernels.shift_joints, grid, x, mask, y, x.shape[1], length, BLOCK=BLOCK)
        return y, x

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dbypass: Tensor) -> tuple[Tensor, Tensor]:
        x, mask = ctx.saved_tensors
        dx, dmask = torch.empty_like(x), torch.empty_like(mask)
        launch(
            kernels.shift_joints_backward, (mask.numel(),), x, mask, dy.contiguous(),
            dbypass.contiguous(), dx, dmask, x.shape[1], x[0, 0].numel(), BLOCK=BLOCK,
        )  # fmt: skip
        return dx, dmask


class Form(NamedTuple):
    roll: int = 0
    """The joint shift's direction."""
    slide: bool = False
    """Whether the frames shift."""
    relu: bool = False


class _Norm:
    """One use of a norm, or of none, as the kernels take it."""

    def __init__(self, norm: BatchNorm | None, x: Tensor) -> None:
        self.tensors: list[Tensor | None] = [None] * 4
        self.table, self.population, self.pool, self.group, self.ranks = None, 0, 0, None, 1
        if norm is not None:
            self.tensors = [norm.weight, norm.bias, norm.running_mean, norm.running_var]
            self.table = norm.weight.new_empty(4, *x.shape[:2])
            self.population = norm.count(x) * norm.training
            self.group, self.ranks = norm.sharing_group, norm.sharing_ranks
            if norm.weight.shape[1] < x.shape[1]:
                self.pool = triton.next_power_of_2(x.shape[1])
        self.beyond_its_row = bool(self.pool) or self.group is not None

    def forward_arguments(self) -> list[Any]:
        return [*self.tensors, self.table, self.population or None]

    def new_gradients(self) -> Tensor | None:
        """For its weight and its bias."""
        weight = self.tensors[0]
        return None if weight is None else weight.new_empty(2, *weight.shape)


def _summed_over_ranks(sums: Tensor, *norms: _Norm) -> Tensor:
    group = next((norm.group for norm in norms if norm.group is not None), None)
    return sums if group is None else sum_over_ranks([sums], group)[0]


class _Combine(KernelFunction):
    @staticmethod
    def forward(
        ctx: Any, form: Form, norms: tuple[_Norm, _Norm], main: Tensor, lead: Tensor | None,
        side: Tensor | None, skip: Tensor | None, *affines: Tensor | None,
    ) -> Tensor:  # fmt: skip
        (channels, joints, frames, batch), (m, s) = main.shape, norms
        ctx.save_for_backward(main, lead, side)
        ctx.norms, ctx.has_skip, ctx.grid = norms, skip is not None, (channels * joints,)
        ctx.sizes = joints, frames * batch, batch, channels // len(FRAME_OFFSETS) * form.slide
        ctx.form = {
            "ROLL": form.roll, "SLIDE": form.slide and lead is None, "RELU": form.relu,
            "BLOCK": BLOCK,
        }  # fmt: skip
        y, moments, measured = torch.empty_like(main), None, m.population > 0 and m.beyond_its_row
        if measured or s.population:
            moments = main.new_empty(4, channels, joints, dtype=torch.float64)
            launch(
                kernels.measure, ctx.grid, main if measured else None, lead,
                side if s.population else None, moments, *ctx.sizes, ROLL=form.roll, BLOCK=BLOCK,
            )  # fmt: skip
            moments = _summed_over_ranks(moments if s.population else moments[:2], m, s)
        launch(
            kernels.combine, ctx.grid, main, lead, side, skip, moments, y, *m.forward_arguments(),
            *s.forward_arguments(), *ctx.sizes, M_POOL=m.pool, S_POOL=s.pool, MEASURED=measured,
            **ctx.form,
        )  # fmt: skip
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        (main, lead, side), (m, s), sums = ctx.saved_tensors, ctx.norms, None
        operands = main, lead, side, (dy := dy.contiguous()), m.table, s.table
        if m.beyond_its_row or s.table is not None:
            sums = torch.empty_like(m.table[:3])
            launch(kernels.measure_backward, ctx.grid, *operands, sums, *ctx.sizes, **ctx.form)
            sums = _summed_over_ranks(sums, m, s)
        dmain, dside = torch.empty_like(main), None if side is None else torch.empty_like(side)
        dlead = None if lead is None else lead.new_empty(main.shape[:2])
        dm, ds = m.new_gradients(), s.new_gradients()
        launch(
            kernels.combine_backward, ctx.grid, *operands, sums, dmain, dlead, dside,
            dm, m.population, m.ranks, ds, s.population, s.ranks, *ctx.sizes,
            M_POOL=m.pool, S_POOL=s.pool, **ctx.form,
        )  # fmt: skip
        daffines = (part for pair in (dm, ds) for part in ((None, None) if pair is None else pair))
        dlead = None if dlead is None else dlead.sum(1)
        return None, None, dmain, dlead, dside, dy if ctx.has_skip else None, *daffines


def _combine(
    form: Form, main: Tensor, main_norm: BatchNorm | None = None, side: Tensor | None = None,
    side_norm: BatchNorm | None = None, lead: Tensor | None = None, skip: Tensor | None = None,
) -> Tensor:  # fmt: skip
    m, s = _Norm(main_norm, main), _Norm(side_norm, main)
    operands = (None if x is None else x.contiguous() for x in (main, lead, side, skip))
    return _Combine.run(form, (m, s), *operands, *m.tensors[:2], *s.tensors[:2])


def shift_joints_mix(x: Tensor, mask: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    shifted, x = _ShiftJoints.run(x.contiguous(), mask.contiguous())
    return mix_channels(weight, shifted), x


def norm_shift_frames(x: Tensor, norm: BatchNorm, shift: bool = True) -> Tensor:
    return _combine(Form(slide=shift), x, norm)


def bias_shift_frames_relu(x: Tensor, bias: Tensor, shift: bool = True) -> Tensor:
    return _combine(Form(slide=shift), x, lead=bias)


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
    form = Form(roll=-int(unshift), slide=bias is not None, relu=True)
    return _combine(form, main, main_norm, side, side_norm, bias, skip)
