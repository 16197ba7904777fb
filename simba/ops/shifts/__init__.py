"""Shifts, fused with the norms, sums and ReLUs around them.

Activations are (channels, joints, frames, batch). `reference` defines each op; `cpu` and `gpu`
have the same functions as Numba and Triton kernels.
"""

from types import ModuleType

from torch import Tensor

from simba.ops.dispatch import on_cpu_kernels, on_gpu_kernels
from simba.ops.shifts import reference


def ops_for(x: Tensor) -> ModuleType:
    if on_cpu_kernels(x):
        from simba.ops.shifts import cpu

        return cpu
    if on_gpu_kernels(x):
        from simba.ops.shifts import gpu

        return gpu
    return reference
