"""The products in ONNX."""

from typing import Any

import numpy as np

from simba.ops.onnx_builder import Builder, Value

_ZERO = np.uint8(128)  # Times a signed byte, an unsigned one would overflow without VNNI.


def mix_channels(
    g: Builder, x: Value, weight: np.ndarray | Value, addend: np.ndarray | Value | None = None,
    relu: bool = False,
) -> str:  # fmt: skip
    """`addend` is a bias or an activation. Runtimes fuse it and the ReLU into the product."""
    columns = g.reshape(x.name, [x.shape[0], -1])
    if addend is None:
        y = g("MatMul", weight, columns)
    else:
        y = g("Gemm", weight, columns, g.reshape(addend, [weight.shape[0], -1]))
    return g("Relu", y) if relu else y


def _input_in_bytes(g: Builder, x: str, ends: np.ndarray) -> tuple[str, np.float32, np.uint8]:
    """With its scale and its zero."""
    low, high = min(ends[0], 0), max(ends[1], 0)
    scale = np.float32((high - low) / 255 or 1)
    return g("QuantizeLinear", x, scale, zero := np.uint8(round(-low / scale))), scale, zero


def _weight_in_bytes(weight: np.ndarray, axis: int | None) -> tuple[np.ndarray, ...]:
    scale = np.maximum(np.abs(weight).max(axis) / 127, np.float32(1e-30))
    return (np.round(weight / scale) + _ZERO).astype(np.uint8), scale, np.full(scale.shape, _ZERO)


def _int8_product(g: Builder, left: tuple[Any, ...], right: tuple[Any, ...]) -> str:
    """ONNX Runtime's own operator, which scales each tile while it is in the cache."""
    operands = (x for pair in zip(left, right, strict=True) for x in pair)
    return g("MatMulIntegerToFloat", *operands, domain="com.microsoft")


def int8_mix_channels(
    g: Builder, x: Value, weight: np.ndarray, addend: np.ndarray | Value | None = None, *,
    ends: np.ndarray, relu: bool = False,
) -> str:  # fmt: skip
    """`ends` are the least and the greatest that `x` is taken to be."""
    columns = _input_in_bytes(g, g.reshape(x.name, [x.shape[0], -1]), ends)
    y = _int8_product(g, _weight_in_bytes(weight, None), columns)
    if addend is not None:
        y = g("Add", y, g.reshape(addend, [len(weight), -1]))
    return g("Relu", y) if relu else y


def int8_linear(g: Builder, x: Value, weight: np.ndarray, ends: np.ndarray) -> str:
    return _int8_product(g, _input_in_bytes(g, x.name, ends), _weight_in_bytes(weight, 0))
