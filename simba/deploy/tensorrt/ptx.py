"""Training's forward scan kernel as PTX that TensorRT can launch. Needs no GPU and no TensorRT."""

import re
from functools import cache
from typing import Any, NamedTuple

from simba.errors import SimbaError
from simba.ops.scan import gpu

PORTABLE_CAPABILITY = 75  # A T4, the oldest that TensorRT runs on. Newer GPUs compile this too.
THREADS_IN_WARP = 32


class Kernel(NamedTuple):
    name: str
    ptx: str
    threads: int
    shared_bytes: int


@cache
def scan_kernel() -> Kernel:
    compiled = gpu.compile_forward(PORTABLE_CAPABILITY)
    name, ptx = compiled.metadata.name, compiled.asm["ptx"]
    # Triton appends scratch pointers, which TensorRT does not pass.
    passed = len(gpu.forward_kernel.arg_names) - len(gpu.forward_kernel.constexprs)
    for number in {int(n) for n in re.findall(rf"{name}_param_(\d+)", ptx)} - set(range(passed)):
        ptx = re.sub(rf",\s*\.param [^,()]*{name}_param_{number}\b", "", ptx)
        if f"{name}_param_{number}" in ptx:
            raise SimbaError("This Triton's kernel needs scratch memory. Build with --no-plugin.")
    threads = compiled.metadata.num_warps * THREADS_IN_WARP
    return Kernel(name, ptx, threads, compiled.metadata.shared)


def grid_and_scalars(shape: Any) -> tuple[tuple[Any, Any], tuple[Any, Any, Any]]:
    """For sequences of `shape`, in numbers or in TensorRT's symbols."""
    frames, batch, channels = (shape[axis] for axis in range(3))
    return gpu.grid(batch, channels), (frames, batch, channels)
