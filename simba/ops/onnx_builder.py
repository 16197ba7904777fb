"""A short way to write ONNX nodes."""

from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from onnx import FunctionProto, NodeProto, TensorProto, helper, numpy_helper

OPSET = 18


class Value(NamedTuple):
    """A tensor that is computed at run time. A size that depends on the batch is text."""

    name: str
    shape: tuple[Any, ...]
    dtype: Any


class Builder:
    """`g("Add", x, array)` appends a node and names its output. Arrays become constants."""

    def __init__(self, prefix: str = "", inline_constants: bool = False) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.functions: dict[str, FunctionProto] = {}
        self.shared: dict[Hashable, str] = {}
        """Results that several ops use."""
        self._before_reshaping: dict[str, str] = {}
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

    def name_of(self, x: Any) -> str:
        return x if isinstance(x, str) else x.name if isinstance(x, Value) else self.constant(x)

    def several(self, op: str, inputs: Sequence[Any], count: int, **attributes: Any) -> list[str]:
        """For an op with `count` results."""
        names, outputs = list(map(self.name_of, inputs)), [self.name(op) for _ in range(count)]
        self.nodes.append(helper.make_node(op, names, outputs, outputs[0], **attributes))
        return outputs

    def __call__(self, op: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        (name,) = self.several(op, inputs, 1, **attributes)
        self.nodes[-1].output[0] = output or name
        return output or name

    def reshape(self, x: Any, shape: Sequence[Any]) -> Any:
        """One size may depend on the batch. Reshapes in a row become one."""
        sizes = [size if isinstance(size, int) else -1 for size in shape]
        if isinstance(x, np.ndarray):
            return x.reshape(sizes)
        original = self._before_reshaping.get(name := self.name_of(x), name)
        self._before_reshaping[reshaped := self("Reshape", original, sizes)] = original
        return reshaped

    def cast(self, x: str, dtype: Any) -> str:
        return self("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def silu(self, x: str) -> str:
        return self("Mul", x, self("Sigmoid", x))
