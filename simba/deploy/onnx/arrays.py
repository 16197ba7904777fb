"""Arrays that write ONNX nodes, so that NumPy code is traced as it stands.

Each carries its values for two examples. A size on which they differ is computed at run time.
Only float32, int64 and bool are written, which every build of ONNX Runtime has.
"""

from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from simba.ops.onnx_builder import Builder

_OPERATORS = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow",
    "floor_divide": "Div",  # Of whole numbers that are not negative.
    "negative": "Neg", "sqrt": "Sqrt", "exp": "Exp", "floor": "Floor", "ceil": "Ceil",
    "maximum": "Max", "minimum": "Min", "matmul": "MatMul", "isnan": "IsNaN", "equal": "Equal",
    "less": "Less", "less_equal": "LessOrEqual", "greater": "Greater",
    "greater_equal": "GreaterOrEqual", "bitwise_and": "And", "bitwise_or": "Or", "invert": "Not",
}  # fmt: skip
_TO_THE_END = 2**62


def _written(dtype: Any) -> type:
    return {"f": np.float32, "b": np.bool_}.get(np.dtype(dtype).kind, np.int64)


def _example(value: Any, number: int) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_example(item, number) for item in value)
    return value.examples[number] if isinstance(value, Traced) else value


class Traced(NDArrayOperatorsMixin):
    def __init__(self, g: Builder, name: str, examples: Sequence[Any]) -> None:
        self.g, self.name, self.examples = g, name, [np.asarray(own) for own in examples]
        self.ndim, self.dtype = self.examples[0].ndim, _written(self.examples[0].dtype)

    def _as(self, value: Any, dtype: Any) -> Any:
        """An operand of a node."""
        if not isinstance(value, Traced):
            return np.asarray(value, dtype)
        return value.name if value.dtype == dtype else self.g.cast(value.name, dtype)

    def _result(self, write: Callable[[Any], str], function: Any, *arguments: Any) -> "Traced":
        """`write` gets the result's type."""
        with np.errstate(all="ignore"):
            examples = [np.asarray(function(*_example(arguments, n))) for n in (0, 1)]
        return Traced(self.g, write(_written(examples[0].dtype)), examples)

    def __bool__(self) -> bool:
        raise TypeError("Traced code must not branch on its data.")

    def __len__(self) -> int:
        return self.shape[0].__index__()

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(
            one if one == other
            else Traced(self.g, self.g("Gather", self.g("Shape", self.name), axis), (one, other))
            for axis, (one, other) in enumerate(zip(*(x.shape for x in self.examples), strict=True))
        )  # fmt: skip

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc is np.not_equal:
            return ~np.equal(*inputs)
        common = _written(np.result_type(*_example(inputs, 0)))

        def write(dtype: Any) -> str:
            operands = (self._as(x, common if dtype == np.bool_ else dtype) for x in inputs)
            return self.g(_OPERATORS[ufunc.__name__], *operands)

        return self._result(write, ufunc, *inputs)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        g, (first, *others) = self.g, arguments

        def stacked(dtype: Any) -> str:
            return g("Concat", *(g("Unsqueeze", self._as(x, dtype), [0]) for x in first), axis=0)

        writers: dict[Any, Callable[[Any], str]] = {
            np.where: lambda dtype: g("Where", first.name, *(self._as(x, dtype) for x in others)),
            np.flatnonzero: lambda _: g("Reshape", g("NonZero", first.name), [-1]),
            np.arange: lambda _: g("Range", 0, first.name, 1),
            np.stack: stacked,
        }
        return self._result(writers[function], function, *arguments)

    def astype(self, dtype: Any, order: str = "C") -> "Traced":
        return self._result(lambda to: self._as(self, to), lambda x: x.astype(dtype), self)

    def copy(self) -> "Traced":
        return Traced(self.g, self.name, self.examples)

    def reshape(self, *sizes: Any) -> Any:
        sizes = sizes[0] if isinstance(sizes[0], tuple) else sizes
        g, computed = self.g, any(isinstance(size, Traced) for size in sizes)
        shape = self._as(np.stack(sizes), np.int64) if computed else list(sizes)
        return self._result(lambda _: g("Reshape", self.name, shape), np.reshape, self, sizes)

    def swapaxes(self, one: int, other: int) -> "Traced":
        order = [{one: other, other: one}.get(axis, axis) for axis in range(self.ndim)]
        name = self.g("Transpose", self.name, perm=order)
        return self._result(lambda _: name, np.transpose, self, order)

    @property
    def T(self) -> "Traced":
        return self.swapaxes(0, 1)

    def _reduce(
        self, op: str, how: Any, axis: int | None = None, keepdims: bool = False
    ) -> "Traced":
        axes = list(range(self.ndim)) if axis is None else [axis % self.ndim]

        def write(dtype: Any) -> str:
            return self.g(op, self._as(self, dtype), axes, keepdims=int(keepdims))

        return self._result(write, lambda x: how(x, axis, keepdims=keepdims), self)

    sum = partialmethod(_reduce, "ReduceSum", np.sum)
    mean = partialmethod(_reduce, "ReduceMean", np.mean)
    min = partialmethod(_reduce, "ReduceMin", np.min)
    max = partialmethod(_reduce, "ReduceMax", np.max)

    def any(self, axis: int | None = None, keepdims: bool = False) -> Any:
        marks = self if self.dtype == np.bool_ else self != 0
        return marks.astype(np.float32).sum(axis, keepdims) > 0

    def var(self, axis: int) -> Any:
        spread = self - self.mean(axis, keepdims=True)
        return (spread * spread).mean(axis)

    def _position(self, op: str, how: Any, axis: int = 0) -> "Traced":
        name = self.g(op, self._as(self, np.float32), axis=axis, keepdims=0)
        return self._result(lambda _: name, how, self, axis)

    argmin = partialmethod(_position, "ArgMin", np.argmin)
    argmax = partialmethod(_position, "ArgMax", np.argmax)

    def cumsum(self, axis: int) -> "Traced":
        def write(dtype: Any) -> str:
            return self.g("CumSum", self._as(self, dtype), axis)

        return self._result(write, np.cumsum, self, axis)

    def _indexed(self, index: tuple[Any, ...]) -> str:
        """By numbers, slices, new axes and at most one array."""
        g, name, used = self.g, self.name, sum(i is not None and i is not ... for i in index)
        rest = [slice(None)] * (self.ndim - used)
        items = [item for own in index for item in (rest if own is ... else [own])]
        axis = sum(item is not None for item in items)
        for item in reversed(items):  # From the last, so that the axes before it stay in place.
            axis -= item is not None
            if item is None:
                name = g("Unsqueeze", name, [axis])
            elif not isinstance(item, slice):
                name = g("Gather", name, self._as(item, np.int64), axis=axis)
            elif item != slice(None):
                stop = _TO_THE_END if item.stop is None else item.stop
                name = g("Slice", name, [item.start or 0], [stop], [axis], [item.step or 1])
        return name

    def __getitem__(self, index: Any) -> "Traced":
        items = index if isinstance(index, tuple) else (index,)
        if isinstance(index, Traced) and index.dtype == np.bool_:
            return self.reshape(-1, *self.shape[index.ndim :])[np.flatnonzero(index.reshape(-1))]
        if sum(isinstance(item, Traced | np.ndarray) for item in items) > 1:
            flat = items[0]
            for size, item in zip(self.shape[1:], items[1:], strict=False):
                flat = flat * size + item
            return self.reshape(-1, *self.shape[len(items) :])[flat]
        return self._result(lambda _: self._indexed(items), lambda x, i: x[i], self, index)

    def __setitem__(self, rows: "Traced", values: "Traced") -> None:
        self.name = self.g("ScatterND", self.name, rows[:, None].name, self._as(values, self.dtype))
        self.examples = [example.copy() for example in self.examples]
        for number, example in enumerate(self.examples):
            example[rows.examples[number]] = values.examples[number]
