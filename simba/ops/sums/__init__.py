"""Adds up the partial sums that a kernel's tasks have left, in a fixed order."""

from torch import Tensor

from simba.ops.dispatch import on_gpu_kernels


def column_sums(*parts: Tensor) -> list[Tensor]:
    """Each contiguous tensor's sum over its first axis."""
    if on_gpu_kernels(parts[0]):
        from simba.ops.sums import gpu

        return gpu.column_sums(*parts)
    return [x.sum(0) for x in parts]
