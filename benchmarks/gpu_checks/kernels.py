"""The Triton kernels, alone and in a whole network. A rehearsal runs Triton's interpreter."""

import os
import shutil
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from benchmarks import agreement
from benchmarks.agreement import TOLERANCE, relative_error, scan_inputs
from benchmarks.gpu_checks.setting import Setting, run
from benchmarks.shapes import NTU, NW_UCLA, TINY
from simba.ops import scan
from simba.ops.hardware import DTYPES

# Channels, joints, frames and batch. Triton compiles other code for multiples of 16, and for 1.
ALIGNED, AWKWARD, ONE_CLIP = (48, 25, 64, 32), (29, 7, 52, 37), (20, 25, 13, 1)


def _errors(setting: Setting, precision: str, shape: tuple[int, ...]) -> dict[str, float]:
    from simba.ops.scan import gpu as scans
    from simba.ops.shifts import gpu as shifts

    setting.require_kernels()
    dtype, device, shape = (
        DTYPES[precision],
        setting.device,
        shape if setting.real else (2, 2, 3, 2),
    )
    sequences = scan_inputs(*shape[2:], shape[0] * shape[1], dtype, device)
    errors = {"scan": agreement.scan_error(scans, sequences)}
    for case, training in product(agreement.SHIFT_CASES, (True, False)[: 1 + setting.real]):
        error = agreement.shift_error(shifts.OPS, case, shape, dtype, training, device)
        errors[case] = max(error, errors.get(case, 0))
    for name in agreement.OTHER_OPS:
        # Only a GPU multiplies half precision into fp32.
        if setting.real or name != "products" or dtype.itemsize > 2:
            errors[name] = agreement.other_op_error(name, shape, dtype, device)
    assert max(errors.values()) < TOLERANCE[dtype], (precision, shape, errors)
    return errors


def against_references(setting: Setting) -> dict:
    """In the precision that training uses."""
    shapes = (ALIGNED, AWKWARD, ONE_CLIP) if setting.real else (ALIGNED,)
    return {
        str(shape): _errors(setting, "bf16" if setting.real else "fp32", shape) for shape in shapes
    }


def in_other_precisions(setting: Setting) -> dict:
    cases = ("fp32", ALIGNED), ("fp16", ALIGNED), ("fp64", AWKWARD)
    return {name: max(_errors(setting, name, shape).values()) for name, shape in cases}


def network(setting: Setting) -> dict:
    setting.require_kernels()
    errors, cases = {}, [(NW_UCLA, 3), (NTU, 16)] if setting.real else [(TINY, 3)]
    for (shape, clips), training in product(cases, (True, False)):
        shape = replace(shape, sizes=shape.sizes.model_copy(update={"layers": 3}))
        exact, single = (
            agreement.network_errors(shape, dtype, training, setting.device, clips)
            for dtype in (torch.float64, torch.float32)
        )
        errors[f"{shape.layout}, {training=}"] = exact | {"fp32 logits": single["logits"]}
        assert max(exact.values()) < 1e-8 and single["logits"] < 1e-4, errors
    return errors


def sanitizer(setting: Setting) -> str:
    """Looks for accesses outside a tensor, which torch's allocator would otherwise hide."""
    command = "-m", "benchmarks.gpu_checks", "kernels", setting.device, setting.folder
    if not setting.real:
        run(sys.executable, *command)
        return "Only its kernels ran, since compute-sanitizer needs a GPU."
    places = f"{os.environ['PATH']}{os.pathsep}{os.getenv('CUDA_HOME', '/usr/local/cuda')}/bin"
    tool = shutil.which("compute-sanitizer", path=places)
    assert tool, "compute-sanitizer is missing"
    # Torch's own kernels have mangled names, and would only cost time.
    options = "--error-exitcode=1", "--report-api-errors=no", "--kernel-name-exclude", "kns=_Z"
    log = run(tool, *options, sys.executable, *command, PYTORCH_NO_CUDA_MEMORY_CACHING="1")
    assert "ERROR SUMMARY: 0 errors" in log, log
    return "memcheck found no errors"


def plugin_ptx(setting: Setting) -> dict:
    """Launches the plugin's exact PTX, with the grid and the arguments that TensorRT would."""
    os.environ.pop("TRITON_INTERPRET", None)
    from simba.deploy.tensorrt.ptx import grid_and_scalars, scan_kernel

    kernel = scan_kernel()
    if not setting.real:
        from benchmarks.assemble import assemble

        return {"only assembled": {gpu: assemble(kernel.ptx, gpu) for gpu in ("sm_75", "sm_90")}}
    import cupy

    inputs = scan_inputs(26, 7, 1000, torch.float32, "cuda")
    (path := setting.folder / "scan.ptx").write_text(kernel.ptx)
    y, (grid, scalars) = torch.full_like(inputs[0], torch.nan), grid_and_scalars(inputs[0].shape)
    *pointers, output = (np.uint64(tensor.data_ptr()) for tensor in (*inputs, y))
    cupy.RawModule(path=str(path)).get_function(kernel.name)(
        grid, (kernel.threads,), (*pointers, *map(np.int32, scalars), output),
        shared_mem=kernel.shared_bytes,
    )  # fmt: skip
    torch.cuda.synchronize()
    error = relative_error(y, scan.reference.selective_scan(*(x.double() for x in inputs)))
    assert error < TOLERANCE[torch.float32], error
    return {"error": error}
