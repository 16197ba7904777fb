"""Moves a network's products to fp16, with the ops around them that keep values in range."""

from typing import Any

import numpy as np
from onnx import TensorProto

from simba.deploy.onnx.ops import MIX, SCAN, Op
from simba.ops.onnx_builder import Value
from simba.ops.tracing import DOMAIN

PRODUCTS = {MIX, "MatMul", "Gemm", "Conv"}
FOLLOWERS = {
    *("Add", "Sub", "Mul", "Relu", "Sigmoid", "Tanh"),
    *("Reshape", "Transpose", "Slice", "Split", "Gather", "Concat", "Pad", "Squeeze", "Unsqueeze"),
}
_CASTS = {np.float16: TensorProto.FLOAT16, np.float32: TensorProto.FLOAT}


def halved(ops: list[Op]) -> list[Op]:
    """The head stays in fp32, like the scan and the product after it, which can outgrow fp16."""
    result: list[Op] = []
    forms: dict[str, dict[Any, Value]] = {}  # Each value by type; the first is how it was made.
    scanned = {op.outputs[0].name for op in ops if op.kind == SCAN}
    head = next((op for op in reversed(ops) if op.kind in PRODUCTS), None)

    def typed(x: Any, dtype: Any) -> Any:
        if isinstance(x, str) or x.dtype != np.float32:
            return x
        if isinstance(x, np.ndarray):
            return x.astype(dtype)
        known = forms.setdefault(x.name, {np.float32: x})
        if dtype not in known:
            cast = Value(f"{x.name} as {np.dtype(dtype)}", x.shape, np.dtype(dtype))
            result.append(Op("Cast", [next(iter(known.values()))], [cast], {"to": _CASTS[dtype]}))
            known[dtype] = cast
        return known[dtype]

    for op in ops:
        names = {x.name for x in op.inputs if isinstance(x, Value)}
        if op.kind in PRODUCTS:
            half = op is not head and not names & scanned
        else:
            follows = op.kind in FOLLOWERS or (op.kind.startswith(DOMAIN) and op.kind != SCAN)
            half = follows and any(next(iter(forms.get(name, [0]))) is np.float16 for name in names)
        dtype = np.float16 if half and op is not ops[-1] else np.float32
        outputs = [
            y._replace(dtype=np.dtype(dtype)) if y.dtype == np.float32 else y for y in op.outputs
        ]
        result.append(op._replace(inputs=[typed(x, dtype) for x in op.inputs], outputs=outputs))
        forms |= {y.name: {dtype: y} for y in outputs if y.dtype == dtype}
    return result
