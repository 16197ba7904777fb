"""Compiles the Triton kernels for sm_80 and sm_90, without a GPU, and reports their registers.

python -m benchmarks.assemble
"""

import ast
import re
import subprocess
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import get_ptxas
from triton.compiler.code_generator import CodeGenerator
from triton.runtime.jit import JITFunction

from benchmarks import agreement
from simba.ops import scan
from simba.ops.scan import gpu as scans
from simba.ops.shifts import gpu as shifts

# Triton compiles other code where a size is 1, and where it is a multiple of 16.
VARIANTS = {80: (torch.float32, (18, 25, 1, 1)), 90: (torch.bfloat16, (32, 25, 4, 16))}


def assemble(ptx: str, architecture: str) -> str:
    """NVIDIA's assembler's account of spills and registers."""
    ptxas = get_ptxas(int(re.sub(r"\D", "", architecture))).path
    with TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [ptxas, "-v", f"--gpu-name={architecture}", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    return ", ".join(re.findall(r"\d+ bytes spill stores|\d+ registers", done.stderr))


def _all_carried(generator, loop, liveins, ignore=(), find=CodeGenerator._find_carries) -> tuple:
    """Triton tries a loop once, and takes a name whose value stays the same for a constant.

    After `a, b = zeros, zeros`, a loop's `a, b = new, a` leaves b at zero, but only on a GPU.
    """
    carries = find(generator, loop, liveins, ignore)
    starts = [liveins[name] for name in carries[0]]
    names = (node for line in loop.body for node in ast.walk(line) if isinstance(node, ast.Name))
    assigned = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    constant = (assigned & liveins.keys()) - {*carries[0], *ignore}
    lost = {name for name in constant if any(liveins[name] is start for start in starts)}
    assert not lost, f"A GPU would lose the changes to {lost}. Start each from its own value."
    return carries


def compiled_kernels(capability: int, dtype: torch.dtype, shape: tuple[int, ...]) -> list:
    """Calls every op, with a driver that lets Triton compile as for a launch, and then stop."""
    compiled, run = {}, JITFunction.run
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda _: 0,
        get_current_target=partial(GPUTarget, "cuda", capability, 32),
    )

    def compile_only(kernel, *arguments, warmup, **options) -> None:
        binary = run(kernel, *arguments, warmup=True, **options)
        compiled[binary.hash] = binary

    triton.runtime.driver.set_active(driver)
    with (
        patch.object(JITFunction, "run", compile_only),
        patch.object(CodeGenerator, "_find_carries", _all_carried),
    ):
        for sequences in (torch.float32, torch.bfloat16, torch.float16):
            inputs = agreement.scan_inputs(*shape[2:], 1000, sequences)
            scan.run_backward(scans, scan.run_forward(scans, *inputs), *inputs)
        for case, training in product(agreement.SHIFT_CASES, (True, False)):
            agreement.shift_results(
                shifts.OPS, case, *agreement.shift_operands(shape, dtype, training)
            )
        for name in agreement.OTHER_OPS.keys() - {"products"}:
            agreement.other_op_results(name, shape, dtype)
    return list(compiled.values())


def main() -> None:
    for capability, variant in VARIANTS.items():
        for binary in compiled_kernels(capability, *variant):
            ptx = binary.asm["ptx"]
            architecture = re.search(r"\.target (\w+)", ptx)[1]
            print(f"{binary.name} {architecture}: {assemble(ptx, architecture)}")


if __name__ == "__main__":
    main()
