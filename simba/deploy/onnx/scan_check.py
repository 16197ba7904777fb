"""Checks the scan alone, in fp32. Inside a whole model, rounding can hide a fault in it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnx import ModelProto

from simba.deploy.onnx.writing import FORMS, model_of
from simba.errors import SimbaError
from simba.ops.onnx_builder import Builder, Value
from simba.ops.scan import onnx as scan
from simba.ops.scan.reference import selective_scan

FRAMES, BATCH, CHANNELS, STATES = 9, 5, 70, 16  # The channels do not fill the kernel's blocks.
TOLERANCE = 1e-4
OUTPUT = "scanned"

Runner = Callable[[ModelProto, dict[str, np.ndarray], tuple[int, ...]], np.ndarray]
"""Runs a model on these inputs, and gives its output of that shape."""


def check_scan(run: Runner, remedy: str) -> None:
    random, g = np.random.default_rng(0), Builder()
    shapes = [(FRAMES, BATCH, size) for size in (CHANNELS,) * 3 + (STATES,) * 2]
    shapes += [(CHANNELS, STATES), (CHANNELS,), (CHANNELS,)]  # type: ignore[list-item]
    values = [random.standard_normal(shape, np.float32) for shape in shapes]
    values[5] = -np.exp(values[5])
    inputs = dict(zip(scan.INPUTS, values[:5], strict=False))
    given: list[Any] = [Value(name, x.shape, np.float32) for name, x in inputs.items()]
    g("Identity", FORMS[scan.NAME](g, *given, *values[5:]), output=OUTPUT)
    model = model_of(g, {name: x.shape for name, x in inputs.items()}, {OUTPUT: shapes[0]})
    expected = selective_scan(*(torch.from_numpy(x).double() for x in values)).numpy()
    error = np.abs(run(model, inputs, expected.shape) - expected).max() / np.abs(expected).max()
    if not error <= TOLERANCE:
        raise SimbaError(
            f"The exported scan differs from PyTorch's by {error:.2g} of its largest value, so it "
            f"is not used. {remedy}"
        )
