"""Compiles the Triton kernels for sm_80 and sm_90, without a GPU, and reports their registers.

python -m benchmarks.assemble
"""

import re
import subprocess
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
import triton

from benchmarks.agreement import SHIFT_CASES, shift_operands, shift_results
from simba.ops.hardware import DTYPES
from simba.ops.scan import gpu
from simba.ops.shifts import gpu as shifts

TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
SHIFT_VARIANTS = {80: (torch.float32, 1), 90: (torch.bfloat16, 16)}  # A type and a batch size.


def assemble(ptx: str, architecture: str) -> str:
    """NVIDIA's assembler's account of spills and registers."""
    with TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [triton.knobs.nvidia.ptxas.path, "-v", f"--gpu-name={architecture}", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return ", ".join(re.findall(r"\d+ bytes spill stores|\d+ registers", done.stderr))


def shift_kernels(capability: int, dtype: torch.dtype, batch: int) -> list:
    """Runs the shift ops with a `launch` that compiles instead, specialising as Triton does."""
    compiled = {}

    def compile_only(kernel, _grid, *arguments, **constants) -> None:
        signature = dict.fromkeys(kernel.arg_names, "constexpr")
        for name, value in zip(kernel.arg_names, arguments, strict=False):
            if isinstance(value, torch.Tensor):
                signature[name] = "*" + TYPE_NAMES[value.dtype]
            elif value in (None, 1):
                constants[name] = value
            else:
                signature[name] = "i32"
        binary = gpu.compile_for(capability, kernel, signature, constants)
        compiled[binary.hash] = binary

    with patch.object(shifts, "launch", compile_only):
        for case, training in product(SHIFT_CASES, (True, False)):
            shift_results(shifts, case, *shift_operands((18, 25, 4, batch), dtype, training))
    return list(compiled.values())


def main() -> None:
    for capability in (80, 90):
        scans = product((gpu.forward_kernel, gpu.backward_kernel), ("fp32", "bf16", "fp16"))
        binaries = [gpu.compile_ahead(kernel, dtype, capability) for kernel, dtype in scans]
        binaries += shift_kernels(capability, *SHIFT_VARIANTS[capability])
        for binary in binaries:
            ptx = binary.asm["ptx"]
            architecture = re.search(r"\.target (\w+)", ptx)[1]
            print(f"{binary.name} {architecture}: {assemble(ptx, architecture)}")


if __name__ == "__main__":
    main()
