"""The fused ops' passes on the Triton kernels."""

from typing import Any

import torch
import triton
from torch import Tensor

from simba.ops.dispatch import KernelFunction
from simba.ops.norm import BatchNorm
from simba.ops.products import mix_channels
from simba.ops.shifts import gpu_kernels as kernels
from simba.ops.shifts.fused import Form, FusedOps, Norms, Operands, Pool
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


class _Norm:
    """One use of a norm, or of none, as the kernels take it."""

    def __init__(self, norm: BatchNorm | None, x: Tensor) -> None:
        self.tensors: list[Tensor | None] = [None] * 4
        self.table, self.population, self.rows = None, 0, 0
        if norm is not None:
            self.tensors = [norm.weight, norm.bias, norm.running_mean, norm.running_var]
            self.table = norm.weight.new_empty(4, *x.shape[:2])
            self.population = norm.count(x) * norm.training
            if norm.weight.shape[1] < x.shape[1]:  # A channel's rows share its statistics.
                self.rows = triton.next_power_of_2(x.shape[1])

    def forward_arguments(self) -> list[Any]:
        return [*self.tensors, self.table, self.population or None]

    def new_gradients(self) -> Tensor | None:
        """For its weight and its bias."""
        weight = self.tensors[0]
        return None if weight is None else weight.new_empty(2, *weight.shape)


class _Passes:
    def __init__(self, form: Form, norms: Norms, main: Tensor, pool: Pool | None) -> None:
        channels, joints, frames, batch = main.shape
        self.form, self.pool, self.grid = form, pool, (channels * joints,)
        self.m, self.s = (_Norm(norm, main) for norm in norms)
        self.sizes = joints, frames * batch, batch, channels // len(FRAME_OFFSETS) * form.slide
        self.beyond_a_row = bool(self.m.rows or pool)

    def _constants(self, lead: Tensor | None) -> dict[str, Any]:
        roll, slide, relu = self.form
        return {"ROLL": roll, "SLIDE": slide and lead is None, "RELU": relu, "BLOCK": BLOCK}

    def forward(
        self, main: Tensor, lead: Tensor | None, side: Tensor | None, skip: Tensor | None
    ) -> tuple[Tensor, Operands]:
        m, s, y, moments = self.m, self.s, torch.empty_like(main), None
        if (measured := m.population > 0 and self.beyond_a_row) or s.population:
            moments = main.new_empty(4, *main.shape[:2], dtype=torch.float64)
            launch(
                kernels.measure, self.grid, main if measured else None, lead,
                side if s.population else None, moments, *self.sizes,
                ROLL=self.form.roll, BLOCK=BLOCK,
            )  # fmt: skip
            if self.pool:
                self.pool([moments[0 if measured else 2 : 4 if s.population else 2]])
        launch(
            kernels.combine, self.grid, main, lead, side, skip, moments, y, *m.forward_arguments(),
            *s.forward_arguments(), *self.sizes, M_POOL=m.rows, S_POOL=s.rows, MEASURED=measured,
            **self._constants(lead),
        )  # fmt: skip
        return y, (main, lead, side)

    def backward(self, kept: Any, dy: Tensor) -> tuple[Operands, Operands]:
        (main, lead, side), m, s, sums = kept, self.m, self.s, None
        operands, constants = (main, lead, side, dy, m.table, s.table), self._constants(lead)
        if m.table is not None and (self.beyond_a_row or s.table is not None):
            sums = torch.empty_like(m.table[:3])
            launch(kernels.measure_backward, self.grid, *operands, sums, *self.sizes, **constants)
            if self.pool:
                self.pool([sums])
        dmain, dside = torch.empty_like(main), None if side is None else torch.empty_like(side)
        dlead = None if lead is None else lead.new_empty(main.shape[:2])
        dm, ds = m.new_gradients(), s.new_gradients()
        launch(
            kernels.combine_backward, self.grid, *operands, sums, dmain, dlead, dside,
            dm, m.population, ds, s.population, *self.sizes, M_POOL=m.rows, S_POOL=s.rows,
            **constants,
        )  # fmt: skip
        return (dmain, None if dlead is None else dlead.sum(1), dside), (dm, ds)


def _shift_joints_mix(x: Tensor, mask: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    shifted, x = _ShiftJoints.run(x.contiguous(), mask.contiguous())
    return mix_channels(weight, shifted), x


OPS = FusedOps(_Passes, _shift_joints_mix)
