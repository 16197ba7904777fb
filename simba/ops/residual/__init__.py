"""I-Mamba's RMS norm and residual, which also bring its result back into the blocks' layout."""

from torch import Tensor

from simba.ops.dispatch import on_gpu_kernels
from simba.ops.residual import reference


def add_rms_norm(x: Tensor, features: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """`x + RMSNorm(features)`, with the norm in at least fp32.

    `x` is (channels, joints, frames, batch), and `features` (frames, batch, joints * channels).
    """
    if on_gpu_kernels(x):
        from simba.ops.residual import gpu

        return gpu.add_rms_norm(x, features, weight, epsilon)
    return reference.add_rms_norm(x, features, weight, epsilon)
