"""The fused ops of `reference`, with their gradients and collectives, over any device's kernels.

Each op with a norm is a case of `relu(norm(main) + norm(side)) + skip`; an absent part is None.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from simba.ops.dispatch import KernelFunction
from simba.ops.norm import BatchNorm, sum_over_ranks

Norms = tuple[BatchNorm | None, BatchNorm | None]
"""Of main and of side."""
Pool = Callable[[Sequence[Tensor]], None]
"""Adds sums up over the ranks, in place."""
Operands = tuple[Tensor | None, ...]


class Form(NamedTuple):
    roll: int = 0
    """The direction of main's joint shift."""
    slide: bool = False
    """Whether the frames shift: main's after its leading bias, or else the result's."""
    relu: bool = False


class Passes(Protocol):
    """A device's kernels for one call. Each way, they sum, then `pool`, then apply the sums."""

    def forward(
        self, main: Tensor, lead: Tensor | None, side: Tensor | None, skip: Tensor | None
    ) -> tuple[Tensor, Operands]:
        """The result, and what to keep for the backward."""

    def backward(self, kept: Operands, dy: Tensor) -> tuple[Operands, Operands]:
        """The gradients of main, lead and side; and for each norm, of its weight and bias."""


def _pool(group: ProcessGroup, sums: Sequence[Tensor]) -> None:
    for part, total in zip(sums, sum_over_ranks(sums, group), strict=True):
        part.copy_(total)


class _Combine(KernelFunction):
    @staticmethod
    def forward(ctx: Any, passes: Passes, ranks: int, *inputs: Any) -> Tensor:
        y, kept = passes.forward(*inputs[:4])
        ctx.save_for_backward(*kept)
        ctx.passes, ctx.ranks, ctx.has_skip = passes, ranks, inputs[3] is not None
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Operands:
        gradients, of_norms = ctx.passes.backward(ctx.saved_tensors, dy.contiguous())
        # These are sums over the ranks already, and the ranks will add them up again.
        shares = (
            pair if ctx.ranks == 1 else pair / ctx.ranks for pair in of_norms if pair is not None
        )
        daffines = (gradient for pair in shares for gradient in pair)
        return None, None, *gradients, dy if ctx.has_skip else None, *daffines


def _like(x: Tensor | None, main: Tensor) -> Tensor | None:
    """As a sum would take it. A kernel would read past the end of a smaller one."""
    if x is not None and (x.dtype != main.dtype or x.shape != main.shape):
        x = x.to(main.dtype).expand_as(main)
    return None if x is None else x.contiguous()


@dataclass(frozen=True)
class FusedOps:
    passes: Callable[[Form, Norms, Tensor, Pool | None], Passes]
    shift_joints_mix: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]

    def _combine(
        self, form: Form, norms: Norms, main: Tensor, lead: Tensor | None = None,
        side: Tensor | None = None, skip: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        main, shape, group = main.contiguous(), main.shape, None
        inputs = main, lead, _like(side, main), _like(skip, main)
        for norm in norms:
            if norm is not None:
                if norm.shape[0] != shape[0] or norm.shape[1] not in (1, shape[1]):
                    raise ValueError(f"A norm of {norm.shape} got {tuple(shape)}.")
                group = group or norm.sharing_group
        passes = self.passes(form, norms, main, None if group is None else partial(_pool, group))
        if not torch.is_grad_enabled():
            return passes.forward(*inputs)[0]
        affines = (x for norm in norms if norm is not None for x in (norm.weight, norm.bias))
        return _Combine.apply(passes, 1 if group is None else group.size(), *inputs, *affines)

    def norm_shift_frames(self, x: Tensor, norm: BatchNorm, shift: bool = True) -> Tensor:
        return self._combine(Form(slide=shift), (norm, None), x)

    def bias_shift_frames_relu(self, x: Tensor, bias: Tensor, shift: bool = True) -> Tensor:
        return self._combine(Form(slide=shift), (None, None), x, bias)

    def norm_add_relu(
        self, main: Tensor, main_norm: BatchNorm, side: Tensor, side_norm: BatchNorm | None, *,
        bias: Tensor | None = None, unshift: bool = False, skip: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        form = Form(roll=-int(unshift), slide=bias is not None, relu=True)
        return self._combine(form, (main_norm, side_norm), main, bias, side, skip)
