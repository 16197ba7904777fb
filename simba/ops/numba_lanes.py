"""A Numba type for 64 neighbouring channels at once, which LLVM keeps in vector registers.

Short loops over channels would spend more time checking their arrays for overlap than computing.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from simba.ops.numba_math import F32, I32, Array, allocating, from_bf16, intrinsic, like, to_bf16

LANES = 64
_CACHE_LINE = 64

Lanes = Any


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _suffix(vector: Any) -> str:
    return f"v{LANES}{vector.element.intrinsic_name}"


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(None)
    first = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(I32, LANES)(None))


def _define(function: Any, build: Any) -> Any:
    """Gives a function of two numbers a meaning where either is lanes."""

    def result(left: Any, right: Any) -> Any:
        return next((kind for kind in (left, right) if isinstance(kind, _Lanes)), None)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        dtype = signature.return_type.dtype
        operands = (
            x
            if isinstance(kind, _Lanes)
            else _broadcast(builder, context.cast(builder, x, kind, dtype))
            for x, kind in zip(args, signature.args, strict=True)
        )
        return build(builder, *operands)

    type_callable(function)(lambda _context: result)
    for kinds in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(function, *kinds)(lower)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        _define(
            getattr(operator, _prefix + _name),
            lambda builder, x, y, op=_instruction: getattr(builder, op)(x, y, flags=["contract"]),
        )
# These pass on a NaN in their first operand.
_define(max, lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), y, x))
_define(min, lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), y, x))


def _elementwise(name: str) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.{name}.{_suffix(args[0].type)}", args[0].type, args[0])

    return intrinsic(lambda _typing, x: (x(x), build))


magnitude, rounded, library_exp2, library_log = map(_elementwise, ("fabs", "rint", "exp2", "log"))


@intrinsic
def power_of_two(_typing: Any, whole: Any) -> Any:
    """For whole numbers in fp32."""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        floats, bits = like(args[0], F32), like(args[0], I32)
        # Adding 2^23 moves a whole number into the mantissa's low bits.
        biased = builder.fadd(args[0], floats(2.0**23 + 127), flags=["contract"])
        return builder.bitcast(builder.shl(builder.bitcast(biased, bits), bits(23)), floats)

    return whole(whole), build


@intrinsic
def total(_typing: Any, x: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector, count = args[0], LANES
        while count := count // 2:
            low, high = (
                builder.shuffle_vector(
                    vector, vector, ir.VectorType(I32, count)(list(range(start, start + count)))
                )
                for start in (0, count)
            )
            vector = builder.fadd(low, high, flags=["contract"])
        return builder.extract_element(vector, I32(0))

    return x.dtype(x), build


def _place(context: Any, builder: Any, kind: Any, row: Any) -> tuple[Any, Any, Any]:
    """The vector type of a row's elements, its address, and which lanes lie inside the row."""
    assert kind.ndim == 1 and kind.layout == "C"
    array = context.make_array(kind)(context, builder, row)
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    length = _broadcast(builder, builder.trunc(array.nitems, I32))
    inside = builder.icmp_signed("<", length.type(list(range(LANES))), length)
    return vector, builder.bitcast(array.data, vector.as_pointer()), inside


@intrinsic
def read(_typing: Any, row: Any) -> Any:
    """The start of a row; past its end, zeros."""
    half = row.dtype == types.uint16

    def build(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        vector, address, inside = _place(context, builder, row, args[0])
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        values = _call(builder, name, vector, address, I32(2), inside, vector(None))
        return from_bf16(builder, values) if half else values

    return _Lanes(types.float32 if half else row.dtype)(row), build


@intrinsic
def write(_typing: Any, row: Any, x: Any) -> Any:
    """To the start of a row, as far as it reaches."""

    def build(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        vector, address, inside = _place(context, builder, row, args[0])
        values = to_bf16(builder, args[1]) if row.dtype == types.uint16 else args[1]
        name = f"llvm.masked.store.{_suffix(vector)}.p0"
        _call(builder, name, ir.VoidType(), values, address, I32(2), inside)

    return types.void(row, x), build


@intrinsic
def prefetch(_typing: Any, row: Any) -> Any:
    """Starts to load what `read` or `write` will touch."""

    def build(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        data = context.make_array(row)(context, builder, args[0]).data
        start = builder.bitcast(data, cgutils.voidptr_t)
        for offset in range(0, LANES * row.dtype.bitwidth // 8 + 1, _CACHE_LINE):
            line = builder.gep(start, [I32(offset)], source_etype=cgutils.int8_t)
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, I32(0), I32(3), I32(1))

    return types.void(row), build


def _slot(context: Any, builder: Any, kind: Any, memory: Any, index: Any) -> Any:
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    start = context.make_array(kind)(context, builder, memory).data
    return builder.gep(builder.bitcast(start, vector.as_pointer()), [index], source_etype=vector)


@intrinsic
def recall(_typing: Any, memory: Any, index: Any) -> Any:
    """A slot of `scratch`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_slot(context, builder, memory, *args), align=_CACHE_LINE, typ=vector)

    return _Lanes(memory.dtype)(memory, types.intp), build


@intrinsic
def keep(_typing: Any, memory: Any, index: Any, x: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _slot(context, builder, memory, *args[:2]), align=_CACHE_LINE)

    return types.void(memory, types.intp, x), build


@allocating
def scratch(slots: int, of: Array) -> Array:
    """(slots, LANES), not cleared, of the type of `of`. It starts on a cache line."""
    memory = np.empty(slots * LANES + _CACHE_LINE, of.dtype)
    start = -np.intp(memory.ctypes.data) % _CACHE_LINE // of.itemsize
    return memory[start : start + slots * LANES].reshape(slots, LANES)
