"""Importing this registers `simba::SelectiveScan` with TensorRT.

The kernel's PTX goes into the engine, which then runs without Python. TensorRT reads these
functions' names and annotations, so they must stay as they are.
"""

import tensorrt.plugin as trtp
from tensorrt.plugin import TensorDesc

from simba.deploy.tensorrt.ptx import grid_and_scalars, scan_kernel
from simba.ops.scan.onnx import NAME
from simba.ops.tracing import DOMAIN

PLUGIN_ID = f"{DOMAIN}::{NAME}"


@trtp.register(PLUGIN_ID)
def describe(
    u: TensorDesc, delta: TensorDesc, gate: TensorDesc, b: TensorDesc, c: TensorDesc,
    a: TensorDesc, d: TensorDesc, bias: TensorDesc,
) -> TensorDesc:  # fmt: skip
    return u.like()


@trtp.aot_impl(PLUGIN_ID)
def launch(
    u: TensorDesc, delta: TensorDesc, gate: TensorDesc, b: TensorDesc, c: TensorDesc,
    a: TensorDesc, d: TensorDesc, bias: TensorDesc, outputs: tuple[TensorDesc], tactic: int,
) -> tuple[str, str, trtp.KernelLaunchParams, trtp.SymIntExprs]:  # fmt: skip
    kernel = scan_kernel()
    grid, scalars = grid_and_scalars(u.shape_expr)
    parameters = trtp.KernelLaunchParams()
    parameters.grid_x, parameters.grid_y = grid
    parameters.block_x, parameters.shared_mem = kernel.threads, kernel.shared_bytes
    arguments = trtp.SymIntExprs(len(scalars))
    for place, scalar in enumerate(scalars):
        arguments[place] = trtp.SymInt32(scalar)
    return kernel.name, kernel.ptx, parameters, arguments
