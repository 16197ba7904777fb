"""Traces an architecture once, and gives the ops of each stream with its weights as constants."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch
from onnxscript.optimizer import fold_constants
from torch import Tensor, nn

from simba.deploy.onnx.ops import Op, without_unused
from simba.errors import SimbaError
from simba.ops.onnx_builder import OPSET, Value
from simba.ops.tracing import keeping_ops_whole

EXAMPLE_CLIPS = 5
_ANY_SIZE = 2**40


def _value(value: ir.Value) -> Value:
    shape = tuple(size if isinstance(size, int) else str(size) for size in value.shape or ())
    return Value(str(value.name), shape, value.dtype and value.dtype.numpy())


def _operand(value: ir.Value | None) -> Value | np.ndarray | str:
    if value is None:
        return ""  # An optional input that is left out.
    constant = ir.convenience.get_const_tensor(value)
    return _value(value) if constant is None else constant.numpy()


def _attribute(attribute: ir.Attr) -> Any:
    if attribute.type == ir.AttributeType.GRAPH:
        raise SimbaError("The model branches or loops on its data, which cannot be exported.")
    return onnx.helper.get_attribute_value(ir.serde.serialize_attribute(attribute))


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter remarks on torchvision and on torch's own deprecations."""
    remarks = logging.getLogger("torch.onnx._internal.exporter._registration")
    remarks.addFilter(nothing := lambda _: False)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        remarks.removeFilter(nothing)


class Trace:
    """Our ops stay whole; torch's own exporter translates all others."""

    def __init__(self, network: nn.Module, input_shape: tuple[int, ...]) -> None:
        example, sizes = torch.zeros(EXAMPLE_CLIPS, *input_shape), ({0: torch.export.Dim.DYNAMIC},)
        try:
            with keeping_ops_whole(), _quietly():
                program = torch.export.export(
                    network, (example,), dynamic_shapes=sizes, strict=False
                )
                translated = torch.onnx.export(
                    program, opset_version=OPSET, optimize=False, verbose=False
                )
        except Exception as error:  # Tracing runs the user's code, and has no common error.
            raise SimbaError(
                f"PyTorch could not export {type(network).__name__}. Its forward must work for any "
                f"batch size, and must not branch on its data. The cause: {error}"
            ) from error
        assert translated is not None
        self._model = translated.model

    def ops(self, weights: Mapping[str, Tensor]) -> tuple[Value, list[Op]]:
        """The input, and the ops that depend on it. All else is computed now."""
        model = self._model.clone()
        for name, value in model.graph.initializers.items():
            if name in weights:
                value.const_value = ir.tensor(weights[name].numpy(), name=name)
        fold_constants(
            model, onnx_shape_inference=True, input_size_limit=_ANY_SIZE,
            output_size_limit=_ANY_SIZE, should_fold=lambda node: None if node.domain else True,
        )  # fmt: skip
        ops = [
            Op(
                f"{node.domain}::{node.op_type}".removeprefix("::"),
                list(map(_operand, node.inputs)), list(map(_value, node.outputs)),
                {name: _attribute(attribute) for name, attribute in node.attributes.items()},
            )
            for node in model.graph
        ]  # fmt: skip
        logits = _value(model.graph.outputs[0])
        last = next(place for place, op in enumerate(ops) if logits in op.outputs)
        return _value(model.graph.inputs[0]), without_unused(ops[: last + 1])
