"""Mamba's causal convolution."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from simba.ops.conv import reference
from simba.ops.dispatch import KernelFunction, on_cpu_kernels, on_gpu_kernels, widened
from simba.ops.tracing import is_traced, node

GPU_TAPS = 4


def causal_conv(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """For (frames, batch, channels). `weight` is (channels, 1, taps); the last meets this frame."""
    taps = weight.squeeze(1).T
    return (
        node("CausalConv", x, taps, bias) if is_traced() else reference.causal_conv(x, taps, bias)
    )


def split_conv_silu(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Halves the channels: gives `silu(causal_conv(first))`, and the second half."""
    if x.shape[-1] != 2 * len(bias):
        raise ValueError(f"A convolution of {len(bias)} channels got half of {x.shape[-1]}.")
    taps, bias = widened(weight).squeeze(1).T.contiguous(), widened(bias)
    if on_cpu_kernels(x):
        from simba.ops.conv import cpu

        return SplitConvSilu.run(cpu, x.contiguous(), taps, bias)
    if on_gpu_kernels(x) and len(taps) == GPU_TAPS:
        from simba.ops.conv import gpu

        return SplitConvSilu.run(gpu, x.contiguous(), taps, bias)
    return reference.split_conv_silu(x, taps, bias)


class SplitConvSilu(KernelFunction):
    @staticmethod
    def forward(
        ctx: Any, kernels: ModuleType, x: Tensor, taps: Tensor, bias: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(x, taps, bias)
        ctx.kernels = kernels
        u, gate = (x.new_empty(*x.shape[:2], len(bias)) for _ in range(2))
        kernels.forward(x, taps, bias, u, gate)
        return u, gate

    @staticmethod
    def backward(ctx: Any, du: Tensor, dgate: Tensor) -> tuple[None, Tensor, Tensor, Tensor]:
        """Each sequence sums the gradient of each tap, then of the bias, in a place of its own."""
        x, taps, bias = ctx.saved_tensors
        dx, by_sequence = torch.empty_like(x), taps.new_empty(x.shape[1], len(taps) + 1, len(bias))
        ctx.kernels.backward(x, taps, bias, du.contiguous(), dgate.contiguous(), dx, by_sequence)
        sums = by_sequence.sum(0)
        return None, dx, sums[:-1], sums[-1]
