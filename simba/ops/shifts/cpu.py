"""The fused ops' passes on the Numba kernels."""

from functools import cache, lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from simba.ops.dispatch import KernelFunction, recorder
from simba.ops.norm import BatchNorm, copies_of
from simba.ops.numba_launch import as_array, launch
from simba.ops.products import cpu_product, cpu_product_gradients
from simba.ops.shifts import cpu_kernels as kernels
from simba.ops.shifts.cpu_norm import Norm
from simba.ops.shifts.fused import Form, FusedOps, Norms, Operands, Pool
from simba.ops.shifts.reference import scale_of

SPARE_VALUES = 256

_frozen_views: WeakKeyDictionary[BatchNorm, Norm] = WeakKeyDictionary()


def _rows(x: Tensor) -> np.ndarray:
    """Of a contiguous tensor."""
    array = as_array(x)
    return array.reshape(array.shape[0], array.shape[1], -1)


@lru_cache(64)
def _row_of(copies: tuple[int, ...], frames: int, wide: bool) -> np.ndarray:
    return np.tile(np.array(copies, np.float64 if wide else np.float32), frames)


def _zeros(shape: tuple[int, ...], dtype: torch.dtype) -> np.ndarray:
    """Two sums for each place. Torch makes them, so that a replay clears them again."""
    return torch.zeros(2, *shape, dtype=dtype).numpy()


def _norm_arrays(norm: BatchNorm, x: Tensor) -> Norm:
    if not norm.frozen:
        return _views(norm, x)
    if (arrays := _frozen_views.get(norm)) is None:
        scale, offset = (as_array(part[..., 0, 0]) for part in norm.scale_and_offset())
        arrays = _frozen_views[norm] = _bias_only(offset)._replace(weight=scale)
    return arrays


def _views(norm: BatchNorm, x: Tensor) -> Norm:
    tensors = norm.weight, norm.bias, norm.running_mean, norm.running_var
    weight, bias, mean, var = map(as_array, tensors)
    moments = _zeros(weight.shape if norm.training else (0, 0), torch.float64)
    return Norm(weight, bias, mean, var, moments, norm.count(x) if norm.training else 0)


@cache
def _no_norm(dtype: np.dtype) -> Norm:
    nothing = np.empty((0, 0), dtype)
    return Norm(nothing, nothing, nothing, nothing, np.empty((2, 0, 0)), 0)


def _bias_only(bias: np.ndarray) -> Norm:
    nothing, _, *others = _no_norm(bias.dtype)
    return Norm(nothing, bias, *others)


def _gradient_sums(norm: Norm) -> np.ndarray:
    return _zeros(norm.bias.shape, torch.float64 if norm.bias.itemsize == 8 else torch.float32)


def _roomy_like(x: Tensor) -> Tensor:
    """Its memory has room to spare, so that a gradient of its size can take its place later.

    glibc cannot put an aligned array into a gap of just its size, and would grow the heap.
    """
    if recorder.get():  # A recording has its own memory.
        return torch.empty_like(x)
    return x.new_empty(x.numel() + SPARE_VALUES).resize_(x.shape)


def _shifted(x: Tensor, scale: Tensor) -> Tensor:
    launch(kernels.shift_joints, _rows(x), scale, _rows(y := _roomy_like(x)))
    return y.flatten(1)


class _ShiftJointsMix(KernelFunction):
    """The backward shifts again, which saves a fifth of the memory that training keeps."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        weight = weight if weight.dtype == x.dtype else weight.to(x.dtype)
        ctx.save_for_backward(x, scale, weight)
        return cpu_product(weight, _shifted(x, scale)).view(-1, *x.shape[1:]), x

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dbypass: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, scale, weight = ctx.saved_tensors
        shifted, rows, dscale = _shifted(x, scale), _rows(x), scale.new_empty(scale.shape)
        dweight, dshifted = cpu_product_gradients(weight, shifted, dy.flatten(1))
        dx = shifted.view(x.shape)  # It is no longer needed, and still in the cache.
        launch(
            kernels.shift_joints_backward,
            *(
                rows,
                scale,
                _rows(dshifted.view(x.shape)),
                _rows(dbypass.contiguous()),
                _rows(dx),
                dscale,
            ),
        )
        return dx, dscale, dweight


class _Passes:
    """With no side there is a frame shift and one norm, or just the leading bias."""

    def __init__(self, form: Form, norms: Norms, main: Tensor, pool: Pool | None) -> None:
        self.form, self.pool, self.batch = form, pool, main.shape[3] * form.slide
        self.norms = [_norm_arrays(norm, main) for norm in norms if norm is not None]
        self.copies = _row_of(copies_of(main), main.shape[2], main.itemsize == 8)

    def _launch(self, kernel: Any, sums: list[np.ndarray], *arguments: Any) -> None:
        """Runs a kernel that fills `sums` and then uses them; in between, ranks add theirs up."""
        if self.pool is None or not sums:
            return launch(kernel, kernels.SUM | kernels.APPLY, self.copies, *arguments)
        launch(kernel, kernels.SUM, self.copies, *arguments)
        self.pool([torch.from_numpy(part) for part in sums])
        launch(kernel, kernels.APPLY, self.copies, *arguments)

    def _frame_shift(self, norm: Norm) -> tuple[Norm, int, Any]:
        """A bias alone is followed by a ReLU."""
        return norm, self.batch, norm.bias.dtype.type(-np.inf if norm.weight.size else 0)

    def _shift_frames(self, x: Tensor, norm: Norm) -> Tensor:
        y, sums = _roomy_like(x), [norm.moments] * bool(norm.population)
        self._launch(kernels.shift_frames, sums, _rows(x), *self._frame_shift(norm), _rows(y))
        return y

    def _shift_frames_backward(self, x: Tensor, norm: Norm, dy: Tensor) -> tuple[Tensor, Tensor]:
        dx, sums = torch.empty_like(x), _gradient_sums(norm)
        self._launch(
            kernels.shift_frames_backward, [sums] * bool(norm.weight.size),
            _rows(x), *self._frame_shift(norm), _rows(dy), sums, _rows(dx),
        )  # fmt: skip
        return dx, torch.from_numpy(sums)

    def _both_norms(self) -> tuple[Norm, Norm]:
        main, *others = self.norms
        return main, others[0] if others else _no_norm(main.bias.dtype)

    def forward(
        self, main: Tensor, lead: Tensor | None, side: Tensor | None, skip: Tensor | None
    ) -> tuple[Tensor, Operands]:
        if lead is not None:
            main = self._shift_frames(main, _bias_only(as_array(lead)[:, None]))
        if side is None:
            y = self._shift_frames(main, self.norms[0]) if self.norms else main
            return y, (main, lead, None)
        y, rows, (of_main, of_side) = _roomy_like(main), _rows(main), self._both_norms()
        self._launch(
            kernels.norm_add_relu, [of_main.moments, of_side.moments],
            rows, of_main, _rows(side), of_side, bool(self.form.roll),
            rows[:0] if skip is None else _rows(skip), _rows(y),
        )  # fmt: skip
        return y, (main, lead, side)

    def backward(self, kept: Any, dy: Tensor) -> tuple[Operands, Operands]:
        (main, lead, side), dmain, dlead, dside, of_norms = kept, dy, None, None, []
        if side is not None:
            dmain, dside, norms = torch.empty_like(main), torch.empty_like(side), self._both_norms()
            sums = [_gradient_sums(norm) for norm in norms]
            self._launch(
                kernels.norm_add_relu_backward, sums,
                _rows(main), norms[0], _rows(side), norms[1], bool(self.form.roll),
                _rows(dy), *sums, _rows(dmain), _rows(dside),
            )  # fmt: skip
            of_norms = [torch.from_numpy(pair) for pair in sums if pair.size]
        elif self.norms:
            dmain, *of_norms = self._shift_frames_backward(main, self.norms[0], dy)
        if lead is not None:
            bias = _bias_only(as_array(lead)[:, None])
            dmain, pair = self._shift_frames_backward(main, bias, dmain)
            dlead = pair[1, :, 0]
        return (dmain, dlead, dside), tuple(of_norms)


def _shift_joints_mix(x: Tensor, mask: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return _ShiftJointsMix.run(x.contiguous(), scale_of(mask), weight)


OPS = FusedOps(_Passes, _shift_joints_mix)
