"""Drives the plugin as TensorRT's builder would, and prints the launch that it asks for.

The registry and the plugin code are NVIDIA's own, from the lean runtime. That lacks the builder's
types, so the shape expressions are stand-ins that hold plain numbers.
"""

import enum
import importlib
import json
import operator
import sys
from types import SimpleNamespace

import tensorrt_lean as trt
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
    trt.TensorFormat, trt.ITensor = enum.Enum("TensorFormat", "LINEAR"), type("ITensor", (), {})
    trt.DimensionOperation = enum.Enum("DimensionOperation", "SUM SUB PROD FLOOR_DIV")
    trt.IDimensionExpr, trt.ISymExpr = Number, Symbol
    trt.DimsExprs = lambda rank: [None] * rank
    trt.DynamicPluginTensorDesc = SimpleNamespace
    sys.modules["tensorrt"] = trt
    trt.plugin = sys.modules["tensorrt.plugin"] = importlib.import_module(
        "tensorrt_lean_bindings.plugin"
    )
    importlib.import_module("simba.deploy.tensorrt.plugin")


def main():
    install()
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
    tensors = [
        SimpleNamespace(
            desc=SimpleNamespace(dims=x.shape, type=t, format=trt.TensorFormat.LINEAR, scale=1.0)
        )
        for x, t in zip([*inputs, inputs[0]], [*types, types[0]], strict=True)
    ]
    launch, symbols = SimpleNamespace(), Scalars()
    plugin.set_tactic(0)
    plugin.get_launch_params(shapes, tensors, len(inputs), launch, symbols, Expressions)
    ((name, ptx),) = plugin.kernel_map.values()
    grid, block = (
        [getattr(launch, f"{k}_{axis}").expr.value for axis in "xyz"] for k in ("grid", "block")
    )
    scalars = [symbols[place].expr.value for place in range(symbols.nbSymExprs)]
    print(json.dumps({"name": name, "ptx": ptx, "grid": grid, "block": block, "scalars": scalars}))


if __name__ == "__main__":
    main()
