"""The causal convolution in ONNX, as a few shifted products: `Conv` would need two transposes."""

import numpy as np

from simba.ops.onnx_builder import Builder, Value


def causal_conv(g: Builder, x: Value, taps: np.ndarray | Value, bias: np.ndarray | Value) -> str:
    total: np.ndarray | Value | str = bias
    for back in range(min(taps.shape[0], x.shape[0])):
        earlier = g("Pad", x, [back, 0, 0, -back, 0, 0]) if back else x
        total = g("Add", g("Mul", earlier, g("Gather", taps, -1 - back)), total)
    return str(total)
