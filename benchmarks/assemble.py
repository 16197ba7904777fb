"""Compiles the Triton kernels for sm_80 and sm_90, without a GPU, and reports their registers.

python -m benchmarks.assemble
"""

import re
import subprocess
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import triton

from simba.ops.scan import gpu


def assemble(ptx: str, architecture: str) -> str:
    """NVIDIA's assembler's account of spills and registers."""
    with TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [triton.knobs.nvidia.ptxas.path, "-v", f"--gpu-name={architecture}", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return ", ".join(re.findall(r"\d+ bytes spill stores|\d+ registers", done.stderr))


def main() -> None:
    kernels = (gpu.forward_kernel, gpu.backward_kernel)
    for kernel, capability, dtype in product(kernels, (80, 90), ("fp32", "bf16", "fp16")):
        ptx = gpu.compile_ahead(kernel, dtype, capability).asm["ptx"]
        architecture = re.search(r"\.target (\w+)", ptx)[1]
        print(f"{kernel.__name__} {architecture} {dtype}: {assemble(ptx, architecture)}")


if __name__ == "__main__":
    main()
