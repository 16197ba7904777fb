"""Writes trained networks as one ONNX graph, with norms and masks precomputed.

The nodes are written directly: tracing would take minutes, and could not fold a norm into the
product beside it. Every export is compared with PyTorch, which keeps the two in step.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from onnx import ModelProto, TensorProto, helper

from simba import __version__
from simba.card import Card
from simba.deploy.onnx import scan
from simba.deploy.onnx.builder import OPSET, Builder
from simba.deploy.onnx.runtime import INPUT, LOGITS, PROBABILITIES
from simba.models.blocks import PartitionGate, Shortcut, SpatialShift, TemporalShift
from simba.models.mamba import CONV_WIDTH, STATES, IntermediateMamba
from simba.models.network import Layer, Simba
from simba.models.shift_gcn import LearntShift, ShiftGcnLayer
from simba.ops.norm import BatchNorm
from simba.ops.shifts.reference import frame_groups, rolled_rows, scale_of

IR_VERSION = 9  # TensorRT 10 reads no newer one.


class Activation(NamedTuple):
    """(channels, joints, frames, batch) in memory, whatever shape the tensor has now."""

    name: str
    channels: int
    frames: int


class _Writer:
    def __init__(self, g: Builder, joints: int, dtype: Any) -> None:
        self.g, self.joints, self.dtype = g, joints, dtype
        self._masks: dict[tuple[int, int], str] = {}

    def weight(self, tensor: torch.Tensor) -> np.ndarray:
        return np.ascontiguousarray(tensor.numpy(), self.dtype)

    def by_channel(self, x: Activation) -> str:
        return self.g("Reshape", x.name, [x.channels, -1])

    def by_row(self, x: Activation) -> str:
        return self.g("Reshape", x.name, [x.channels * self.joints, -1])

    def in_full(self, x: Activation) -> str:
        return self.g("Reshape", x.name, [x.channels, self.joints, x.frames, -1])

    def mix(self, weight: torch.Tensor, x: Activation) -> Activation:
        name = self.g("MatMul", self.weight(weight), self.by_channel(x))
        return x._replace(name=name, channels=len(weight))

    def mix_relu(self, weight: torch.Tensor, bias: torch.Tensor, x: Activation) -> Activation:
        name = self.g("Gemm", self.weight(weight), self.by_channel(x), self.weight(bias[:, None]))
        return x._replace(name=self.g("Relu", name), channels=len(weight))

    def scaled(self, x: Activation, scale: torch.Tensor, offset: torch.Tensor) -> Activation:
        """By channel, or by channel and joint. As a batch norm it takes one pass, not two."""
        count = scale.numel()
        terms = scale.flatten(), offset.flatten(), torch.zeros(count), torch.ones(count)
        rows = self.g("Reshape", x.name, [1, count, -1])
        return x._replace(
            name=self.g("BatchNormalization", rows, *map(self.weight, terms), epsilon=0.0)
        )

    def shift_joints(self, x: Activation, direction: int) -> Activation:
        rows = rolled_rows(x.channels, self.joints, direction, torch.device("cpu"))
        return x._replace(name=self.g("Gather", self.by_row(x), rows.numpy()))

    def shift_frames(self, x: Activation) -> Activation:
        """Each group moves as one block of memory; a mask clears what came from another joint."""
        g, span, groups, inside, first = self.g, self.joints * x.frames, [], [], 0
        frames = g("Reshape", x.name, [x.channels * span, -1])
        for size, offset in frame_groups(x.channels):
            groups.append(g("Slice", frames, [first + offset], [first + offset + size * span], [0]))
            inside += [[0 <= frame + offset < x.frames for frame in range(x.frames)]] * size
            first += size * span
        shifted = g("Reshape", g("Concat", *groups, axis=0), [x.channels, self.joints, -1])
        if (key := (x.channels, x.frames)) not in self._masks:
            # Broadcasting along the short batch axis would be several times slower.
            mask = g("Expand", np.array(inside, self.dtype)[..., None], g("Shape", frames, start=1))
            self._masks[key] = g("Reshape", mask, [x.channels, 1, -1])
        return x._replace(name=g("Mul", shifted, self._masks[key]))

    def every_nth_frame(self, x: Activation, stride: int) -> Activation:
        if stride == 1:
            return x
        name = self.g("Slice", self.in_full(x), [0], [x.frames], [2], [stride])
        return x._replace(name=name, frames=-(-x.frames // stride))

    def norm_add_relu(
        self, main: Activation, norm: BatchNorm, x: Activation, side: Shortcut
    ) -> Activation:
        scale, offset = norm.scale_and_offset()
        x = self.every_nth_frame(x, side.stride)
        if side.norm is None:
            total = self.g(
                "Add", self.by_channel(self.scaled(main, scale, offset)), self.by_channel(x)
            )
        else:
            side_scale, side_offset = side.norm.scale_and_offset()
            main = self.scaled(main, scale, offset + side_offset)
            weight = self.weight(side.conv.get_parameter("weight") * side_scale.flatten(1))
            total = self.g("Gemm", weight, self.by_channel(x), self.by_channel(main))
        return main._replace(name=self.g("Relu", total))

    def spatial(self, block: SpatialShift, x: Activation) -> Activation:
        mask = self.weight(scale_of(block.mask).view(-1, 1))
        masked = x._replace(name=self.g("Mul", self.shift_joints(x, 1).name, mask))
        main = self.shift_joints(self.mix(block.conv.weight, masked), -1)
        return self.norm_add_relu(main, block.norm, x, block.shortcut)

    def temporal(self, block: TemporalShift, x: Activation) -> Activation:
        x = self.shift_frames(self.scaled(x, *block.norm_in.scale_and_offset()))
        x = self.every_nth_frame(x, block.stride)
        # ReLU keeps zeros, so it may come before the shift, where it fuses with the product.
        return self.shift_frames(self.mix_relu(block.conv.weight, block.bias, x))

    def gate(self, gate: PartitionGate, x: Activation, lifted: Activation) -> Activation:
        g, parts = self.g, len(gate.pool)
        pooled = g(
            "MatMul", self.weight(gate.pool), g("Reshape", x.name, [x.channels, self.joints, -1])
        )
        per_part = self.mix((1 - gate.blend) * gate.projection, x._replace(name=pooled))
        per_part_rows = g("Reshape", per_part.name, [lifted.channels, parts, -1])
        per_joint = g("Gather", per_part_rows, gate.members.argmax(1).numpy(), axis=1)
        kept = g("Mul", self.by_channel(lifted), self.weight(gate.blend))
        return lifted._replace(
            name=g("Add", kept, self.by_channel(lifted._replace(name=per_joint)))
        )

    def mamba(self, block: IntermediateMamba, x: Activation) -> Activation:
        g, mamba = self.g, block.mamba

        def linear(name: str, weight: torch.Tensor) -> str:
            return g("MatMul", name, self.weight(weight.T))

        def by_frame(weight: torch.Tensor) -> str:
            flat = g("Gemm", rows, self.weight(weight.T[order]), transA=1)
            return g("Reshape", flat, [x.frames, -1, len(weight)])

        # With the weights in our order of features, the activations need no transposing.
        rows, order = (
            self.by_row(x),
            torch.arange(x.channels * self.joints).view(self.joints, -1).T.flatten(),
        )
        u, gate = map(by_frame, mamba.in_proj.weight.chunk(2))
        total: Any = self.weight(mamba.conv1d.get_parameter("bias"))
        for back in range(min(CONV_WIDTH, x.frames)):
            earlier = g("Pad", u, [back, 0, 0, -back, 0, 0]) if back else u
            total = g(
                "Add", g("Mul", earlier, self.weight(mamba.conv1d.weight[:, 0, -1 - back])), total
            )
        u = g.silu(total)
        low_rank, b, c = (
            linear(u, part) for part in mamba.x_proj.weight.split([mamba.rank, STATES, STATES])
        )
        fp32 = [p.numpy() for p in (-mamba.A_log.exp(), mamba.D, mamba.dt_proj.bias)]
        sequences = u, linear(low_rank, mamba.dt_proj.weight), gate, b, c
        # The scan multiplies its inputs, so from here to the norm values can outgrow fp16.
        wide = [g.cast(sequence, np.float32) for sequence in sequences]
        y = g(scan.NAME, *wide, *fp32, domain=scan.DOMAIN, **scan.PLUGIN_ATTRIBUTES)
        y = g("Reshape", y, [-1, len(mamba.D)])
        y = g("Gemm", mamba.out_proj.weight[order].numpy(), y, transB=1)
        power = g("Add", g("ReduceMean", g("Mul", y, y), [0]), np.float32(block.norm.eps))
        y = g("Mul", g("Div", y, g("Sqrt", power)), block.norm.weight[order, None].numpy())
        return x._replace(name=g("Add", rows, g.cast(y, self.dtype)))

    def layer(self, layer: Layer, x: Activation) -> Activation:
        y, skips = self.spatial(layer.lift, x), []
        if layer.gate is not None:
            y = self.gate(layer.gate, x, y)
        for block in layer.down:
            skips.append(y)
            y = self.spatial(cast(SpatialShift, block), y)
        if isinstance(layer.middle, IntermediateMamba):
            y = self.mamba(layer.middle, y)
        for block in layer.up:
            y = self.spatial(cast(SpatialShift, block), y)
            y = y._replace(name=self.g("Add", y.name, skips.pop().name))
        y = self.temporal(layer.temporal, y)
        return self.norm_add_relu(y, layer.temporal.norm_out, x, layer.shortcut)

    def learnt_shift(self, shift: LearntShift, x: Activation) -> Activation:
        g, weights = self.g, self.weight(shift.weights(x.frames))
        by_frame = g("Reshape", g("Transpose", self.in_full(x), perm=[0, 2, 1, 3]), [0, 0, -1])
        y = g("Reshape", g("MatMul", weights, by_frame), [0, 0, self.joints, -1])
        return x._replace(name=g("Transpose", y, perm=[0, 2, 1, 3]), frames=weights.shape[1])

    def shift_gcn_layer(self, layer: ShiftGcnLayer, x: Activation) -> Activation:
        y = self.scaled(self.spatial(layer.spatial, x), *layer.norm_in.scale_and_offset())
        y = self.mix_relu(layer.conv.weight, layer.bias, self.learnt_shift(layer.shift_in, y))
        y = self.learnt_shift(layer.shift_out, y)
        if layer.shortcut:
            return self.norm_add_relu(y, layer.norm_out, x, layer.shortcut)
        y = self.scaled(y, *layer.norm_out.scale_and_offset())
        return y._replace(name=self.g("Relu", y.name))

    def network(self, network: Any, shape: tuple[int, ...]) -> str:
        """Gives the logits. The stream, the input norm and the head stay in fp32."""
        g, (frames, persons, joints, coordinates), stream = self.g, shape, network.stream
        origins = g("Gather", INPUT, stream.origins.numpy(), axis=3)
        x = g("Sub", INPUT, g("Mul", origins, stream.relative.numpy()))
        if stream.motion:
            following = g("Gather", x, np.minimum(np.arange(frames) + 1, frames - 1), axis=1)
            x = g("Sub", following, x)
        scale, offset = (
            term.reshape(coordinates, joints, persons).permute(2, 1, 0).contiguous().numpy()
            for term in network.input_norm.scale_and_offset()
        )
        x = g("Transpose", g("Add", g("Mul", x, scale), offset), perm=[4, 3, 1, 0, 2])
        y = Activation(g.cast(x, self.dtype), coordinates, frames)
        for layer in network.layers:
            y = (self.layer if isinstance(layer, Layer) else self.shift_gcn_layer)(layer, y)
        x = g("Reshape", g.cast(y.name, np.float32), [y.channels, joints * y.frames, -1])
        x = g("Reshape", g("ReduceMean", x, [1]), [y.channels, -1, persons])
        head = network.head.weight.numpy(), network.head.bias.numpy()
        return g("Gemm", g("ReduceMean", x, [2], keepdims=0), *head, transA=1, transB=1)


def weight_bytes(network: Simba, dtype: Any) -> int:
    return sum(
        weight.numel() * np.dtype(np.float32 if "out_proj" in name else dtype).itemsize
        for name, weight in network.named_parameters()
    )


def build_model(networks: Sequence[Simba], card: Card, dtype: Any) -> ModelProto:
    """Maps sampled clips to the fused probabilities, and to each stream's logits."""
    g, shape, classes = Builder(), card.input_shape, len(card.classes)
    writer = _Writer(g, shape[2], dtype)
    streams = [g("Unsqueeze", writer.network(network, shape), [1]) for network in networks]
    logits = g("Concat", *streams, axis=1, output=LOGITS)
    g("ReduceMean", g("Softmax", logits, axis=2), [1], keepdims=0, output=PROBABILITIES)

    def described(name: str, *sizes: int) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *sizes])

    outputs = [described(PROBABILITIES, classes), described(LOGITS, len(streams), classes)]
    return helper.make_model(
        helper.make_graph(g.nodes, "simba", [described(INPUT, *shape)], outputs, g.initializers),
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid(scan.DOMAIN, 1)],
        functions=[scan.scan_function()] if card.model.has_scans else [],
        ir_version=IR_VERSION,
        producer_name="simba-sar",
        producer_version=__version__,
    )
