"""A traced network as a list of ops, which the later passes rewrite."""

from typing import Any, NamedTuple

from simba.ops.onnx_builder import Value
from simba.ops.tracing import DOMAIN

NORM, AFFINE, MIX, SCAN = (
    f"{DOMAIN}::{name}" for name in ("Norm", "Affine", "MixChannels", "SelectiveScan")
)
INT8_MIX, INT8_LINEAR = f"{DOMAIN}::Int8MixChannels", f"{DOMAIN}::Int8Linear"


class Op(NamedTuple):
    kind: str
    """ONNX's name, or ours with its domain."""
    inputs: list[Any]
    outputs: list[Value]
    attributes: dict[str, Any]


def without_unused(ops: list[Op]) -> list[Op]:
    """The last op gives the result."""
    needed, kept = {ops[-1].outputs[0].name}, []
    for op in reversed(ops):
        if any(value.name in needed for value in op.outputs):
            needed |= {x.name for x in op.inputs if isinstance(x, Value)}
            kept.append(op)
    return kept[::-1]
