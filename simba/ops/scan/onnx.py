"""The node `simba::SelectiveScan`: TensorRT runs our plugin for it, and others its body."""

from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, TensorProto, helper

from simba.ops.onnx_builder import OPSET, Builder, Value
from simba.ops.tracing import DOMAIN

NAME = "SelectiveScan"
INPUTS = ("u", "delta", "gate", "b", "c", "a", "d", "bias")
PLUGIN_ATTRIBUTES: dict[str, Any] = {"plugin_namespace": DOMAIN, "plugin_version": "1", "aot": 1}


def selective_scan(g: Builder, *inputs: Value | np.ndarray) -> str:
    g.functions.setdefault(NAME, scan_function())
    return g(NAME, *inputs, domain=DOMAIN, **PLUGIN_ATTRIBUTES)


def _one_frame(rates: str) -> GraphProto:
    """The state is (batch, states, channels), which keeps the long axis innermost."""
    g = Builder("frame_")
    kept = g("Mul", g("Exp", g("Mul", "frame_step", rates)), "state")
    state = g("Add", kept, g("Mul", "frame_b", "frame_drive"))
    outputs = [state, g("MatMul", "frame_c", state)]
    inputs = ["state", "frame_step", "frame_drive", "frame_b", "frame_c"]

    def described(names: list[str]) -> list[Any]:
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, [None] * 3) for n in names]

    return helper.make_graph(g.nodes, "frame", described(inputs), described(outputs))


def scan_function() -> FunctionProto:
    """What `simba.ops.scan.selective_scan` computes, in fp32."""
    g = Builder("scan_", inline_constants=True)
    u, delta, gate, b, c = INPUTS[:5]
    raw = g("Add", delta, "bias")
    # ONNX Runtime's own Softplus is not vectorised.
    tail = g("Log", g("Add", g("Exp", g("Neg", g("Abs", raw))), np.float32(1)))
    step = g("Add", g("Relu", raw), tail)
    rates = g("Transpose", "a")
    state_shape = g("Concat", g("Shape", u, start=1, end=2), g("Shape", rates), axis=0)
    sequences = [
        g("Unsqueeze", x, [axis]) for x, axis in ((step, 2), (g("Mul", step, u), 2), (b, 3), (c, 2))
    ]
    inputs = [g("ConstantOfShape", state_shape), *sequences]
    g.nodes.append(
        helper.make_node(
            "Scan", inputs, ["last", "sums"], body=_one_frame(rates), num_scan_inputs=4
        )
    )
    total = g("Add", g("Squeeze", "sums", [2]), g("Mul", u, "d"))
    g("Mul", total, g.silu(gate), output="y")
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_function(
        DOMAIN, NAME, INPUTS, ["y"], g.nodes, opsets, list(PLUGIN_ATTRIBUTES)
    )
