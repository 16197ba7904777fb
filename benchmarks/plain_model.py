"""Simba as one would first write it in PyTorch: the yardstick for numbers and for speed.

It shares no code with the product, and is not tuned. Its activations are the field's usual
(batch, channels, frames, joints), and its state dict has the product's names and shapes.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Norm(nn.Module):
    """Batch norm over axis 1, which holds the channels of one joint after another."""

    momentum = 0.1

    def __init__(self, channels: int, joints: int = 1) -> None:
        super().__init__()
        ones, zeros = torch.ones(joints, channels), torch.zeros(joints, channels)
        self.weight, self.bias = nn.Parameter(ones.T), nn.Parameter(zeros.T)
        self.register_buffer("running_mean", zeros.clone().T)
        self.register_buffer("running_var", ones.clone().T)

    def forward(self, x: Tensor) -> Tensor:
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return F.batch_norm(x, *(t.T.view(-1) for t in tensors), self.training, self.momentum)


def conv_1x1(x: Tensor, weight: Tensor, bias: Tensor | None = None, stride: int = 1) -> Tensor:
    return F.conv2d(x, weight[..., None, None], bias, (stride, 1))


class Shortcut(nn.Module):
    def __init__(self, c_in: int, c_out: int, stride: int = 1) -> None:
        super().__init__()
        self.stride, self.is_identity = stride, (c_in, stride) == (c_out, 1)
        if not self.is_identity:
            self.conv, self.norm = nn.Linear(c_in, c_out, bias=False), Norm(c_out)

    def forward(self, x: Tensor) -> Tensor:
        return (
            x if self.is_identity else self.norm(conv_1x1(x, self.conv.weight, None, self.stride))
        )


def rolled_places(joints: int, channels: int, direction: int) -> Tensor:
    """In a frame flattened joint by joint, channel c reads the joint c places on or back."""
    places = torch.arange(joints * channels).view(joints, channels)
    return torch.stack([places[:, c].roll(-direction * c) for c in range(channels)], 1).flatten()


class SpatialShift(nn.Module):
    def __init__(self, c_in: int, c_out: int, joints: int) -> None:
        super().__init__()
        self.mask = nn.Parameter(torch.zeros(joints, c_in).T)
        self.conv, self.norm = nn.Linear(c_in, c_out, bias=False), Norm(c_out, joints)
        self.shortcut = Shortcut(c_in, c_out)
        self.register_buffer("forth", rolled_places(joints, c_in, 1), persistent=False)
        self.register_buffer("back", rolled_places(joints, c_out, -1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, frames, joints = x.shape
        shifted = x.movedim(1, -1).reshape(batch * frames, -1).index_select(1, self.forth)
        mixed = self.conv(shifted.unflatten(1, (joints, -1)) * (1 + self.mask.T.tanh()))
        y = self.norm(mixed.flatten(1).index_select(1, self.back))
        return (y.view(batch, frames, joints, -1).movedim(-1, 1) + self.shortcut(x)).relu()


def shift_frames(x: Tensor) -> Tensor:
    """Eight ninths of the channels each read another frame, or zeros beyond the clip."""
    ninth = x.shape[1] // 9
    *moved, still = x.split([ninth] * 8 + [x.shape[1] - 8 * ninth], 1)
    offsets = (1, 2, 3, 4, -1, -2, -3, -4)
    padded = (F.pad(group, (0, 0, 4, 4)) for group in moved)
    shifted = [p.narrow(2, 4 + o, x.shape[2]) for p, o in zip(padded, offsets, strict=True)]
    return torch.cat([*shifted, still], 1)


class TemporalShift(nn.Module):
    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride, self.norm_in, self.norm_out = stride, Norm(channels), Norm(channels)
        self.conv = nn.Linear(channels, channels, bias=False)
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        x = conv_1x1(shift_frames(self.norm_in(x)), self.conv.weight, self.bias, self.stride)
        return self.norm_out(shift_frames(x).relu())


def scan(
    u: Tensor, delta: Tensor, gate: Tensor, b: Tensor, c: Tensor,
    a: Tensor, d: Tensor, delta_bias: Tensor,
) -> Tensor:  # fmt: skip
    """Over the first axis, with the state in the type of `a`."""
    u, steps, b, c = (x.to(a.dtype) for x in (u, F.softplus(delta + delta_bias), b, c))
    state, readings = 0, []
    for step, drive, into, out_of in zip(steps[..., None], u[..., None], b, c, strict=True):
        state = torch.exp(step * a) * state + step * drive * into[:, None]
        readings.append((state * out_of[:, None]).sum(2))
    return (torch.stack(readings) + d * u) * F.silu(gate)


class Mamba(nn.Module):
    scan = staticmethod(scan)

    def __init__(self, width: int) -> None:
        super().__init__()
        inner, rank = 2 * width, math.ceil(width / 16)
        self.in_proj = nn.Linear(width, 2 * inner, bias=False)
        self.conv1d = nn.Conv1d(inner, inner, kernel_size=4, groups=inner)
        self.x_proj = nn.Linear(inner, rank + 32, bias=False)
        self.dt_proj = nn.Linear(rank, inner)
        self.out_proj = nn.Linear(inner, width, bias=False)
        self.A_log, self.D = (nn.Parameter(torch.ones(size)) for size in ((inner, 16), (inner,)))

    def forward(self, x: Tensor) -> Tensor:
        """Takes (batch, frames, width)."""
        u, gate = self.in_proj(x).chunk(2, 2)
        u = F.silu(self.conv1d(F.pad(u.transpose(1, 2), (3, 0)))).transpose(1, 2)
        low_rank, b, c = self.x_proj(u).tensor_split([-32, -16], 2)
        sequences = u, F.linear(low_rank, self.dt_proj.weight), gate, b, c
        by_frame = (sequence.transpose(0, 1) for sequence in sequences)
        y = self.scan(*by_frame, -self.A_log.exp(), self.D, self.dt_proj.bias)
        return self.out_proj(y.transpose(0, 1))


class IntermediateMamba(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mamba, self.norm = Mamba(width), nn.RMSNorm(width, 1e-5)

    def forward(self, x: Tensor) -> Tensor:
        frames = x.movedim(1, -1)
        y = self.norm(self.mamba(frames.flatten(2)).type_as(self.norm.weight))
        return (y.view(frames.shape) + frames).movedim(-1, 1)


class PartitionGate(nn.Module):
    def __init__(self, c_in: int, c_out: int, parts: Sequence[int]) -> None:
        super().__init__()
        self.projection = nn.Parameter(torch.zeros(c_out, c_in))
        self.blend = nn.Parameter(torch.zeros(c_out, 1))
        self.register_buffer("part_of", torch.tensor(parts), persistent=False)
        in_part = self.part_of[:, None] == self.part_of.unique()
        self.register_buffer("averaging", in_part / in_part.sum(0), persistent=False)

    def forward(self, x: Tensor, lifted: Tensor) -> Tensor:
        of_its_part = conv_1x1(x @ self.averaging, self.projection)[..., self.part_of]
        return self.blend[..., None] * lifted + (1 - self.blend[..., None]) * of_its_part


class Layer(nn.Module):
    def __init__(
        self, widths: Sequence[int], stride: int, joints: int, parts: Sequence[int], mamba: bool
    ) -> None:
        """`widths` are the input's, and then those down the U."""
        super().__init__()
        c_in, c, *_, bottom = widths
        self.lift = SpatialShift(c_in, c, joints)
        self.gate = PartitionGate(c_in, c, parts) if parts else None
        self.down, self.up = (
            nn.ModuleList(SpatialShift(*pair, joints) for pair in pairwise(path))
            for path in (widths[1:], widths[:0:-1])
        )
        self.middle = IntermediateMamba(joints * bottom) if mamba else nn.Identity()
        self.temporal, self.shortcut = TemporalShift(c, stride), Shortcut(c_in, c, stride)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.lift(x) if self.gate is None else self.gate(x, self.lift(x))]
        for block in self.down:
            levels.append(block(levels[-1]))
        y = self.middle(levels.pop())
        for block, skip in zip(self.up, reversed(levels), strict=True):
            y = block(y) + skip
        return (self.temporal(y) + self.shortcut(x)).relu()


class PlainSimba(nn.Module):
    """Maps (clips, frames, persons, joints, 3) to logits. Load its weights before use."""

    def __init__(
        self, *, classes: int, joints: int, persons: int, channels: int, bottleneck: int,
        strides: Sequence[int], parts: Sequence[int], mamba: bool,
    ) -> None:  # fmt: skip
        super().__init__()
        self.input_norm, self.layers = Norm(3, joints * persons), nn.Sequential()
        for stride in strides:
            c_in = channels if self.layers else 3
            widths = c_in, channels, channels // 2, channels // 4, bottleneck
            self.layers.append(Layer(widths, stride, joints, parts, mamba))
        self.head = nn.Linear(channels, classes)

    def forward(self, clips: Tensor) -> Tensor:
        by_joint = clips.transpose(2, 3)
        x = self.input_norm(by_joint.flatten(2).flatten(0, 1)).view(by_joint.shape)
        x = self.layers(x.permute(0, 3, 4, 1, 2).flatten(0, 1))
        return self.head(x.mean((2, 3)).unflatten(0, (len(clips), -1)).mean(1))
