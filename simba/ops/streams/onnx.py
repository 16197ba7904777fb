"""A stream in ONNX."""

import numpy as np

from simba.ops.onnx_builder import Builder, Value


def derive_stream(
    g: Builder, x: Value, origins: np.ndarray, relative: np.ndarray, motion: bool
) -> str:
    y = g("Sub", x, g("Mul", g("Gather", x, origins, axis=3), relative.astype(x.dtype)))
    following = np.minimum(np.arange(x.shape[1]) + 1, x.shape[1] - 1)
    return g("Sub", g("Gather", y, following, axis=1), y) if motion else y
