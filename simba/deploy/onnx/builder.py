"""A short way to write ONNX nodes."""

from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

OPSET = 18


class Builder:
    """`g("Add", x, array)` appends a node and names its output. Arrays become constants."""

    def __init__(self, prefix: str = "", inline_constants: bool = False) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self._prefix, self._inline, self._numbers = prefix, inline_constants, count()

    def name(self, hint: str) -> str:
        return f"{self._prefix}{hint}_{next(self._numbers)}"

    def constant(self, value: Any) -> str:
        """Python's whole numbers become int64; other values must bring their type."""
        tensor = numpy_helper.from_array(np.asarray(value), self.name("constant"))
        if self._inline:  # A function has no initializers.
            return self("Constant", value=tensor)
        self.initializers.append(tensor)
        return tensor.name

    def __call__(self, op: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = self.name(op)
        self.nodes.append(helper.make_node(op, names, [output or name], name, **attributes))
        return output or name

    def cast(self, x: str, dtype: Any) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def silu(self, x: str) -> str:
        return self("Mul", x, self("Sigmoid", x))
