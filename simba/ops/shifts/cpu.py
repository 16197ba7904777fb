"""The ops of `reference` on the CPU kernels, with their gradients."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from simba.ops.dispatch import KernelFunction
from simba.ops.norm import BatchNorm, sum_over_ranks
from simba.ops.numba_launch import as_array, launch
from simba.ops.products import cpu_product, cpu_product_gradients
from simba.ops.shifts import cpu_kernels as kernels
from simba.ops.shifts.cpu_norm import Norm
from simba.ops.shifts.reference import scale_of

_frozen_views: WeakKeyDictionary[BatchNorm, Norm] = WeakKeyDictionary()


def _rows(x: Tensor) -> np.ndarray:
    array = as_array(x.contiguous())
    return array.reshape(array.shape[0], array.shape[1], -1)


def _empty_like(x: Tensor) -> Tensor:
    return torch.empty_like(x, memory_format=torch.contiguous_format)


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
    moments = np.zeros((2, *weight.shape) if norm.training else (2, 0, 0))
    return Norm(weight, bias, mean, var, moments, norm.count(x) if norm.training else 0)


def _bias_only(bias: np.ndarray) -> Norm:
    nothing = np.empty((0, 0), bias.dtype)
    return Norm(nothing, bias, nothing, nothing, np.empty((2, 0, 0)), 0)


def _gradient_sums(norm: Norm) -> np.ndarray:
    return np.zeros((2, *norm.bias.shape), norm.bias.dtype)


def _launch_passes(
    kernel: Any, sums: list[np.ndarray], group: ProcessGroup | None, *arguments: Any
) -> None:
    """Runs a kernel that fills `sums` and then uses them; in between, ranks add theirs up."""
    if group is None:
        launch(kernel, kernels.SUM | kernels.APPLY, *arguments)
        return
    launch(kernel, kernels.SUM, *arguments)
    totals = sum_over_ranks([torch.from_numpy(part) for part in sums], group)
    for part, total in zip(sums, totals, strict=True):
        part[...] = total.numpy()
    launch(kernel, kernels.APPLY, *arguments)


def _mean_over_ranks(sums: np.ndarray, group: ProcessGroup | None) -> Tensor:
    """The weight's and bias's gradients, which all of the ranks will add up again."""
    return torch.from_numpy(sums if group is None else sums / group.size())


def _shifted(x: Tensor, scale: Tensor) -> Tensor:
    launch(kernels.shift_joints, _rows(x), scale, _rows(y := _empty_like(x)))
    return y.flatten(1)


class _ShiftJointsMix(KernelFunction):
    """The backward shifts again, which saves a fifth of the memory that training keeps."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        weight = weight.to(x.dtype)
        ctx.save_for_backward(x, scale, weight)
        return cpu_product(weight, _shifted(x, scale)).view(-1, *x.shape[1:]), x

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dbypass: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, scale, weight = ctx.saved_tensors
        shifted, rows, dscale = _shifted(x, scale), _rows(x), _empty_like(scale)
        dweight, dshifted = cpu_product_gradients(weight, shifted, dy.flatten(1))
        dx = shifted.view(x.shape)  # It is no longer needed, and still in the cache.
        launch(
            kernels.shift_joints_backward,
            *(rows, scale, _rows(dshifted.view(x.shape)), _rows(dbypass), _rows(dx), dscale),
        )
        return dx, dscale, dweight


class _ShiftFrames(KernelFunction):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor, norm: Norm,
        group: ProcessGroup | None, floor: float, shift: bool,
    ) -> Tensor:  # fmt: skip
        ctx.settings, ctx.group = (norm, x.shape[3] * shift, norm.bias.dtype.type(floor)), group
        y = _empty_like(x)
        ctx.save_for_backward(y if weight is None else x, weight, bias)
        _launch_passes(
            kernels.shift_frames, [norm.moments], group, _rows(x), *ctx.settings, _rows(y)
        )
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias = ctx.saved_tensors
        dx, sums = _empty_like(x), _gradient_sums(ctx.settings[0])
        _launch_passes(
            kernels.shift_frames_backward, [sums], ctx.group,
            _rows(x), *ctx.settings, _rows(dy), sums, _rows(dx),
        )  # fmt: skip
        dweight, dbias = _mean_over_ranks(sums, ctx.group)
        return dx, None if weight is None else dweight, dbias.view_as(bias), None, None, None, None


class _NormAddRelu(KernelFunction):
    @staticmethod
    def forward(
        ctx: Any, main: Tensor, side: Tensor, skip: Tensor | None,
        norms: tuple[Norm, Norm], group: ProcessGroup | None, unshift: bool, *affines: Tensor,
    ) -> Tensor:  # fmt: skip
        ctx.save_for_backward(main, side, *affines)
        ctx.norms, ctx.group, ctx.unshift, ctx.has_skip = norms, group, unshift, skip is not None
        y, rows = _empty_like(main), _rows(main)
        _launch_passes(
            kernels.norm_add_relu, [norm.moments for norm in norms], group,
            rows, norms[0], _rows(side), norms[1], unshift,
            rows[:0] if skip is None else _rows(skip), _rows(y),
        )  # fmt: skip
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        main, side, *_ = ctx.saved_tensors
        dmain, dside = _empty_like(main), _empty_like(side)
        sums = [_gradient_sums(norm) for norm in ctx.norms]
        _launch_passes(
            kernels.norm_add_relu_backward, sums, ctx.group,
            _rows(main), ctx.norms[0], _rows(side), ctx.norms[1], ctx.unshift,
            _rows(dy), *sums, _rows(dmain), _rows(dside),
        )  # fmt: skip
        daffines = [
            grad for pair in sums if pair.size for grad in _mean_over_ranks(pair, ctx.group)
        ]
        return dmain, dside, dy if ctx.has_skip else None, None, None, None, *daffines


def shift_joints_mix(x: Tensor, mask: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return _ShiftJointsMix.run(x, scale_of(mask), weight)


def norm_shift_frames(x: Tensor, norm: BatchNorm, shift: bool = True) -> Tensor:
    arrays = _norm_arrays(norm, x)
    return _ShiftFrames.run(x, norm.weight, norm.bias, arrays, norm.sharing_group, -np.inf, shift)


def bias_shift_frames_relu(x: Tensor, bias: Tensor, shift: bool = True) -> Tensor:
    return _ShiftFrames.run(x, None, bias, _bias_only(as_array(bias)[:, None]), None, 0.0, shift)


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
    if bias is not None:
        main = bias_shift_frames_relu(main, bias)
    arrays = _norm_arrays(main_norm, main)
    side_arrays = _norm_arrays(side_norm, side) if side_norm else _bias_only(arrays.bias[:0])
    learning = [norm for norm in (main_norm, side_norm) if norm and not norm.frozen]
    affines = [tensor for norm in learning for tensor in (norm.weight, norm.bias)]
    norms, group = (arrays, side_arrays), main_norm.sharing_group
    return _NormAddRelu.run(main, side, skip, norms, group, unshift, *affines)
