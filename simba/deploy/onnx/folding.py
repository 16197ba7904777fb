"""Folds norms, biases, sums and ReLUs into the products beside them, wherever they stand."""

from collections import Counter
from typing import Any

import numpy as np

from simba.deploy.onnx.ops import AFFINE, MIX, NORM, Op, without_unused
from simba.ops.norm.onnx import scale_and_offset
from simba.ops.onnx_builder import Value


class _Folder:
    def __init__(self, ops: list[Op]) -> None:
        self.uses = Counter(x.name for op in ops for x in op.inputs if isinstance(x, Value))
        self.made: dict[str, Op] = {}

    def sole(self, x: Any, kind: str) -> Op | None:
        """The op that made `x`, if it is of this kind and nothing else needs its result."""
        op = self.made.get(x.name) if isinstance(x, Value) and self.uses[x.name] == 1 else None
        return op if op and op.kind == kind and not op.attributes else None

    def product(self, x: Any) -> tuple[Value, np.ndarray, np.ndarray] | None:
        """The input, weight and bias of the plain product that made `x`."""
        op = self.sole(x, MIX)
        if not op or not all(isinstance(term, np.ndarray) for term in op.inputs[1:]):
            return None
        source, weight, *bias = op.inputs
        return source, weight, bias[0] if bias else np.zeros((len(weight), 1), weight.dtype)

    def norm(self, op: Op) -> Op:
        (x, *tensors), product = op.inputs, self.product(op.inputs[0])
        scale, offset = scale_and_offset(*tensors)
        if product and scale.shape[1] == 1:
            source, weight, bias = product
            return Op(MIX, [source, weight * scale, bias * scale + offset], op.outputs, {})
        return Op(AFFINE, [x, scale, offset], op.outputs, {})

    def add(self, op: Op) -> Op:
        for term, other in (op.inputs, op.inputs[::-1]):
            if not (product := self.product(term)):
                continue
            (source, weight, bias), by_channel = (
                product,
                (term.shape[0], *[1] * len(term.shape[1:])),
            )
            if isinstance(other, np.ndarray) and other.shape == by_channel:
                return Op(MIX, [source, weight, bias + other.reshape(-1, 1)], op.outputs, {})
            if (affine := self.sole(other, AFFINE)) and other.shape == term.shape:
                affine.inputs[2] = affine.inputs[2] + bias
                return Op(MIX, [source, weight, other], op.outputs, {})
        return op

    def relu(self, op: Op) -> Op:
        product = self.sole(op.inputs[0], MIX)
        return Op(MIX, product.inputs, op.outputs, {"relu": True}) if product else op


def folded(ops: list[Op]) -> list[Op]:
    folder, result = _Folder(ops), []
    rules = {NORM: folder.norm, "Add": folder.add, "Relu": folder.relu}
    for op in ops:
        result.append(rules[op.kind](op) if op.kind in rules else op)
        folder.made[op.outputs[0].name] = result[-1]
    return without_unused(result)
