"""The shifts in ONNX."""

import numpy as np
import torch

from simba.ops.onnx_builder import Builder, Value
from simba.ops.shifts.reference import frame_groups, rolled_rows


def shift_joints(g: Builder, x: Value, direction: int) -> str:
    channels, joints, *_ = x.shape
    rows = rolled_rows(channels, joints, direction, torch.device("cpu"))
    return g("Gather", g.reshape(x.name, [channels * joints, -1]), rows.numpy())


def shift_frames(g: Builder, x: Value) -> str:
    """Each group moves as one block of memory; a mask clears what came from another joint."""
    channels, joints, frames, batch = x.shape
    span, groups, inside, first = joints * frames, [], [], 0
    rows = g.reshape(x.name, [channels * span, -1])
    for size, offset in frame_groups(channels):
        start = first + offset
        groups.append(g("Slice", rows, [start], [start + size * span], [0]))
        inside += [[0 <= frame + offset < frames for frame in range(frames)]] * size
        first += size * span
    shifted = g.reshape(g("Concat", *groups, axis=0), [channels, joints, -1])
    if (key := ("inside the clip", channels, frames, batch, x.dtype)) not in g.shared:
        # Broadcasting along the short batch axis would be several times slower.
        mask = g("Expand", np.array(inside, x.dtype)[..., None], g("Shape", rows, start=1))
        g.shared[key] = g.reshape(mask, [channels, 1, -1])
    return g("Mul", shifted, g.shared[key])
