"""The shifts of joints and of frames, on (channels, joints, frames, batch) activations.

`reference` defines them, and the fused ops that join them with the norms, sums and ReLUs around
them. `cpu` and `gpu` have those as Numba and Triton kernels.
"""

from functools import cache
from importlib import import_module

from torch import Tensor

from simba.ops.dispatch import on_cpu_kernels, on_gpu_kernels
from simba.ops.shifts import reference
from simba.ops.shifts.fused import FusedOps
from simba.ops.tracing import is_traced, node


def shift_joints(x: Tensor, direction: int = 1) -> Tensor:
    """Channel c of joint v reads joint `(v + direction * c) mod V`."""
    if is_traced():
        return node("ShiftJoints", x, direction=direction)
    return reference.shift_joints(x, direction)


def shift_frames(x: Tensor) -> Tensor:
    """Each ninth of the channels reads its own frame offset, or zero outside the clip."""
    return node("ShiftFrames", x) if is_traced() else reference.shift_frames(x)


@cache
def _kernels(device: str) -> FusedOps:
    """Imported on first use, because Numba and Triton are slow to load."""
    return import_module(f"simba.ops.shifts.{device}").OPS


def kernels_for(x: Tensor) -> FusedOps | None:
    return _kernels("cpu") if on_cpu_kernels(x) else _kernels("gpu") if on_gpu_kernels(x) else None
