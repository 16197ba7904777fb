"""Drives the plugin as TensorRT's builder would, and prints the launch that it asks for.

The bindings and the plugin code are NVIDIA's own, over the lean runtime's library. That has no
builder, so the shape expressions are stand-ins that hold plain numbers.
"""

import ctypes
import importlib
import json
import operator
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import torch

from benchmarks.agreement import scan_inputs


class Number:
    def __init__(self, value):
        self.value = value


class Expressions:
    constant = Number

    @staticmethod
    def operation(kind, left, right):
        names = {"SUM": "add", "SUB": "sub", "PROD": "mul", "FLOOR_DIV": "floordiv"}
        return Number(getattr(operator, names[kind.name])(left.value, right.value))


class Symbol:
    """Receives the kernel's scalar arguments, one by one."""


class Scalars(dict):
    nbSymExprs = 0


def install():
    libraries = Path(find_spec("tensorrt_lean_libs").origin).parent
    ctypes.CDLL(libraries / "libnvinfer_lean.so.11", ctypes.RTLD_GLOBAL)
    with TemporaryDirectory() as folder:
        for name in (f"lib{own}.so.11" for own in ("nvinfer", "nvinfer_plugin", "nvonnxparser")):
            stubs, library = Path(__file__).with_name("tensorrt_stubs.c"), Path(folder, name)
            command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", stubs, "-o", library]
            subprocess.run(command, check=True)
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    trt = sys.modules["tensorrt"] = importlib.import_module("tensorrt_bindings")
    trt.IDimensionExpr, trt.ISymExpr = Number, Symbol
    trt.DimsExprs = lambda rank: [None] * rank
    trt.plugin = sys.modules["tensorrt.plugin"] = importlib.import_module(
        "tensorrt_bindings.plugin"
    )
    importlib.import_module("simba.deploy.tensorrt.plugin")
    return trt


def described(trt, shape):
    tensor, own = trt.DynamicPluginTensorDesc(), trt.PluginTensorDesc()
    own.dims, own.type, own.format = trt.Dims(shape), trt.float32, trt.TensorFormat.LINEAR
    tensor.desc, tensor.min, tensor.opt, tensor.max = own, own.dims, own.dims, own.dims
    return tensor


def main():
    trt = install()
    creator = trt.get_plugin_registry().get_creator("SelectiveScan", "1", "simba")
    plugin = creator.create_plugin(
        "SelectiveScan", "simba", trt.PluginFieldCollection([]),
        trt.TensorRTPhase.BUILD, trt.QuickPluginCreationRequest.STRICT_AOT,
    )  # fmt: skip
    inputs = scan_inputs(5, 3, 70, torch.float32)
    types = [trt.float32] * len(inputs)
    assert plugin.get_output_data_types(types, [x.ndim for x in inputs]) == types[:1]
    shapes = [list(map(Number, x.shape)) for x in inputs]
    (shape,) = plugin.get_output_shapes(shapes, [], Expressions)
    assert [size.value for size in shape] == [5, 3, 70]
    tensors = [described(trt, list(x.shape)) for x in (*inputs, inputs[0])]
    formats = plugin.get_supported_format_combinations(tensors, len(inputs))
    assert [(f.type, f.format) for f in formats] == [(trt.float32, trt.TensorFormat.LINEAR)] * 9
    plugin.configure_plugin(tensors[:-1], tensors[-1:])
    assert plugin.get_valid_tactics() == [] and plugin.get_aliased_input(0) == -1
    plugin, launch, symbols = plugin.clone(), SimpleNamespace(), Scalars()  # As the builder does.
    plugin.set_tactic(0)
    plugin.get_launch_params(shapes, tensors, len(inputs), launch, symbols, Expressions)
    name, ptx = plugin.get_kernel([own.desc for own in tensors[:-1]], [tensors[-1].desc])
    ptx = ptx.decode()
    grid, block = (
        [getattr(launch, f"{k}_{axis}").expr.value for axis in "xyz"] for k in ("grid", "block")
    )
    scalars = [symbols[place].expr.value for place in range(symbols.nbSymExprs)]
    print(json.dumps({"name": name, "ptx": ptx, "grid": grid, "block": block, "scalars": scalars}))


if __name__ == "__main__":
    main()
