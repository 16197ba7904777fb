"""Shifts, fused with the norms, sums and ReLUs around them.

Activations are (channels, joints, frames, batch). `reference` defines each op and serves GPUs
and export; `cpu` has the same functions as Numba kernels.
"""

from types import ModuleType

from torch import Tensor

from simba.ops.dispatch import on_cpu_kernels
from simba.ops.shifts import reference


def ops_for(x: Tensor) -> ModuleType:
    if on_cpu_kernels(x):
        from simba.ops.shifts import cpu

        return cpu
    return reference
