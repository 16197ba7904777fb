"""Mamba's causal convolution."""

from torch import Tensor

from simba.ops.conv import reference
from simba.ops.dispatch import on_cpu_kernels


def split_conv_silu(x: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Halves the channels of (frames, batch, channels): gives `silu(conv(first))` and the second.

    `weight` is (channels / 2, 1, taps); the last tap meets the current frame.
    """
    taps = weight[:, 0].T.contiguous()
    if on_cpu_kernels(x):
        from simba.ops.conv import cpu

        return cpu.SplitConvSilu.run(x.contiguous(), taps, bias)
    return reference.split_conv_silu(x, taps, bias)
