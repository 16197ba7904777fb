"""The fused ops of `reference`, with their gradients and collectives, over any device's kernels.

Each op with a norm is a case of `relu(norm(main) + norm(side)) + skip`; an absent part is None.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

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


@dataclass(frozen=True)
class FusedOps:
    passes: Callable[[Form, Norms, Tensor, Pool | None], Passes]
    shift_joints_mix: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]

    def _combine(self, form: Form, norms: Norms, *operands: Tensor | None) -> Tensor:
        """`operands` are main, lead, side and skip."""
        inputs: list[Any] = [None if x is None else x.contiguous() for x in operands]
        main, group, affines = inputs[0], None, list[Tensor]()
        for place in (2, 3):  # As a sum would; a kernel would read past the end.
            if (x := inputs[place]) is not None and (x.shape, x.dtype) != (main.shape, main.dtype):
                inputs[place] = x.to(main.dtype).expand_as(main).contiguous()
        for norm in norms:
            if norm is None:
                continue
            weight = norm.weight
            if weight.shape not in (main.shape[:2], (len(main), 1)):
                raise ValueError(f"A norm of {tuple(weight.shape)} got {tuple(main.shape)}.")
            if not norm.frozen:
                group = group or norm.sharing_group
                affines += weight, norm.bias
        passes = self.passes(form, norms, main, None if group is None else partial(_pool, group))
        return _Combine.run(passes, 1 if group is None else group.size(), *inputs, *affines)

    def norm_shift_frames(self, x: Tensor, norm: BatchNorm, shift: bool = True) -> Tensor:
        return self._combine(Form(slide=shift), (norm, None), x, None, None, None)

    def bias_shift_frames_relu(self, x: Tensor, bias: Tensor, shift: bool = True) -> Tensor:
        return self._combine(Form(slide=shift), (None, None), x, bias, None, None)

    def norm_add_relu(
        self, main: Tensor, main_norm: BatchNorm, side: Tensor, side_norm: BatchNorm | None, *,
        bias: Tensor | None = None, unshift: bool = False, skip: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        form = Form(roll=-int(unshift), slide=bias is not None, relu=True)
        return self._combine(form, (main_norm, side_norm), main, bias, side, skip)
