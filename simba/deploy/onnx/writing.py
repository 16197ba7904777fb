"""Writes the streams' ops as one ONNX model, with their fusion."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from simba.deploy.onnx import around
from simba.deploy.onnx.ops import Op
from simba.errors import SimbaError
from simba.models.streams import DeriveStream
from simba.ops.conv.onnx import causal_conv
from simba.ops.norm.onnx import affine
from simba.ops.onnx_builder import OPSET, Builder, Value
from simba.ops.products.onnx import int8_linear, int8_mix_channels, mix_channels
from simba.ops.scan.onnx import selective_scan
from simba.ops.shifts.onnx import shift_frames, shift_joints
from simba.ops.streams.onnx import derive_stream
from simba.ops.tracing import DOMAIN
from simba.scoring.onnx_runtime import INPUT, LOGITS, PROBABILITIES, RAW_INPUT
from simba.storage.card import Card
from simba.version import __version__

PRODUCER = "simba-sar"
IR_VERSION = 9  # TensorRT 10 reads no newer one.
MAX_WEIGHT_BYTES = 2 * 10**9  # What one ONNX file can hold.
FORMS: dict[str, Callable[..., str]] = {
    "Affine": affine,
    "CausalConv": causal_conv,
    "Int8Linear": int8_linear,
    "Int8MixChannels": int8_mix_channels,
    "MixChannels": mix_channels,
    "SelectiveScan": selective_scan,
    "ShiftFrames": shift_frames,
    "ShiftJoints": shift_joints,
}


def write_ops(g: Builder, ops: list[Op], names: dict[str, str]) -> str:
    """`names` gives each traced value's name in the model. Gives the last result's."""
    for kind, traced, outputs, attributes in ops:
        inputs = [x._replace(name=names[x.name]) if isinstance(x, Value) else x for x in traced]
        domain, _, name = kind.rpartition("::")
        if domain == DOMAIN:
            results = [g.reshape(FORMS[name](g, *inputs, **attributes), outputs[0].shape)]
        elif kind == "Reshape" and sum(not isinstance(n, int) for n in outputs[0].shape) == 1:
            results = [g.reshape(inputs[0], outputs[0].shape)]  # It need not compute its shape.
        else:
            results = g.several(name, inputs, len(outputs), **attributes)
        names |= {value.name: result for value, result in zip(outputs, results, strict=True)}
    return results[0]


def model_of(g: Builder, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> ModelProto:
    """With what the outputs need. Both are given as shapes by name."""
    needed, nodes = set(outputs), []
    for node in reversed(g.nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    weights = [x for x in g.initializers if x.name in needed]
    if sum(len(weight.raw_data) for weight in weights) > MAX_WEIGHT_BYTES:
        raise SimbaError("The model has over 2 GB of weights. Export fewer --streams at a time.")
    given, found = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, own[name]) for name in own]
        for own in (inputs, outputs)
    )
    domains = sorted({DOMAIN, *(node.domain for node in nodes)} - {""})
    return helper.make_model(
        helper.make_graph(nodes[::-1], "simba", given, found, weights),
        opset_imports=[
            helper.make_opsetid("", OPSET),
            *(helper.make_opsetid(d, 1) for d in domains),
        ],
        functions=list(g.functions.values()),
        ir_version=IR_VERSION,
        producer_name=PRODUCER,
        producer_version=__version__,
    )


def write_model(streams: Sequence[tuple[Value, list[Op]]], card: Card, raw: bool) -> ModelProto:
    """Maps sampled clips, or one raw clip, to the fused probabilities and each stream's logits."""
    g, shape, classes, logits = Builder(), card.input_shape, len(card.classes), []
    clips = Value(
        around.sampled_keypoints(g, card) if raw else INPUT, ("batch", *shape), np.float32
    )
    for stream, (given, ops) in zip(card.streams, streams, strict=True):
        how = DeriveStream(stream, card.signature.layout.parents)
        parts = [derive_stream(g, clips, o.numpy(), r.numpy(), m) for o, r, m in how.arguments()]
        derived = g("Concat", *parts, axis=4) if len(parts) > 1 else parts[0]
        logits.append(g("Unsqueeze", write_ops(g, ops, {given.name: derived}), [1]))
    stacked = g("Concat", *logits, axis=1)
    results = {PROBABILITIES: around.probabilities(g, card, clips.name, stacked), LOGITS: stacked}
    for output, name in results.items():
        g("Squeeze", name, [0], output=output) if raw else g("Identity", name, output=output)
    batch = [] if raw else ["batch"]
    inputs = {RAW_INPUT: ["frames", "persons", *shape[2:]]} if raw else {INPUT: [*batch, *shape]}
    outputs = {PROBABILITIES: [*batch, classes], LOGITS: [*batch, len(logits), classes]}
    return model_of(g, inputs, outputs)
