"""Mamba's selective scan as the operator `simba::selective_scan`; the device picks the kernel.

Both kernels give one task a block of channels of one sequence. Sums across tasks are written
as partial sums and added here, so no atomic add makes a result vary between runs.
"""

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from simba.errors import SimbaError
from simba.ops.dispatch import on_cpu_kernels, on_gpu_kernels, widened
from simba.ops.scan import mamba_ssm, reference
from simba.ops.tracing import is_traced, node

SCAN_VARIABLE = "SIMBA_SCAN"
_INPUTS = "Tensor u, Tensor delta, Tensor gate, Tensor b, Tensor c, Tensor a, Tensor d, Tensor bias"
torch.library.define("simba::selective_scan", f"({_INPUTS}) -> Tensor")
torch.library.define("simba::selective_scan_backward", f"(Tensor dy, {_INPUTS}) -> Tensor[]")


def selective_scan(
    u: Tensor, delta: Tensor, gate: Tensor, b: Tensor, c: Tensor,
    a: Tensor, d: Tensor, delta_bias: Tensor,
) -> Tensor:  # fmt: skip
    """With `step = softplus(delta + delta_bias)`, for each frame in turn:

        state = exp(step * a) * state + step * u * b
        y = (sum(state * c) + d * u) * silu(gate)

    `u`, `delta` and `gate` are (frames, batch, channels), and `b` and `c` (frames, batch, states).
    `a` is (channels, states) and negative, and `d` and `delta_bias` are (channels,). The state is
    in at least fp32.
    """
    if is_traced():
        return node("SelectiveScan", u, delta, gate, b, c, a, d, delta_bias)
    sequences = (x if x.dtype == u.dtype else x.to(u.dtype) for x in (u, delta, gate, b, c))
    return _chosen(u)(*sequences, widened(a), widened(d), widened(delta_bias))


def _chosen(u: Tensor) -> Callable[..., Tensor]:
    if (name := os.environ.get(SCAN_VARIABLE, "simba")) != "simba":
        if name != "mamba-ssm" or not u.is_cuda:
            raise SimbaError(f"{SCAN_VARIABLE} is {name}. It can be simba or, on a GPU, mamba-ssm.")
        return mamba_ssm.selective_scan
    if torch.compiler.is_compiling() and not torch.compiler.is_exporting():
        return torch.ops.simba.selective_scan
    if not (on_cpu_kernels(u) or on_gpu_kernels(u)):
        return reference.selective_scan
    return torch.ops.simba.selective_scan if torch.is_grad_enabled() else _direct


def _direct(*inputs: Tensor) -> Tensor:
    return run_forward(_kernels_for(inputs[0]), *inputs)


def _kernels_for(x: Tensor) -> ModuleType:
    if x.is_cuda:
        from simba.ops.scan import gpu

        return gpu
    from simba.ops.scan import cpu

    return cpu


def run_forward(kernels: ModuleType, *inputs: Tensor) -> Tensor:
    y = inputs[0].new_empty(inputs[0].shape)
    kernels.forward([x.contiguous() for x in inputs], y)
    return y


def run_backward(kernels: ModuleType, dy: Tensor, *inputs: Tensor) -> list[Tensor]:
    u, _, _, b, _, a, d, _ = inputs
    batch, blocks = u.shape[1], -(-u.shape[2] // kernels.BLOCK)
    whole = [u.new_empty(u.shape) for _ in range(3)]
    by_block = [a.new_empty(blocks, *b.shape) for _ in range(2)]
    by_sequence = [a.new_empty(batch, *x.shape) for x in (a, d, d)]
    kernels.backward(
        [x.contiguous() for x in inputs], dy.contiguous(), whole + by_block + by_sequence
    )
    return whole + [x.sum(0).to(b.dtype) for x in by_block] + [x.sum(0) for x in by_sequence]


torch.library.impl("simba::selective_scan", ("cpu", "cuda"), _direct)


@torch.library.impl("simba::selective_scan_backward", ("cpu", "cuda"))
def _backward(dy: Tensor, *inputs: Tensor) -> list[Tensor]:
    return run_backward(_kernels_for(dy), dy, *inputs)


@torch.library.register_fake("simba::selective_scan")
def _forward_shape(u: Tensor, *_: Tensor) -> Tensor:
    return u.new_empty(u.shape)


@torch.library.register_fake("simba::selective_scan_backward")
def _backward_shapes(_: Tensor, *inputs: Tensor) -> list[Tensor]:
    return [x.new_empty(x.shape) for x in inputs]


def _save_inputs(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _gradients(ctx: Any, dy: Tensor) -> tuple[Tensor, ...]:
    return tuple(torch.ops.simba.selective_scan_backward(dy, *ctx.saved_tensors))


torch.library.register_autograd("simba::selective_scan", _gradients, setup_context=_save_inputs)
