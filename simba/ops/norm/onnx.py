"""A norm with its running statistics, in ONNX."""

import numpy as np

from simba.ops.norm import EPSILON
from simba.ops.onnx_builder import Builder, Value


def scale_and_offset(
    weight: np.ndarray, bias: np.ndarray, mean: np.ndarray, var: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    scale = weight / np.sqrt(var + np.float32(EPSILON))
    return scale, bias - mean * scale


def affine(g: Builder, x: Value, scale: np.ndarray, offset: np.ndarray) -> str:
    """By channel, or by channel and joint. As a batch norm it takes one pass, not two."""
    terms = (
        scale.ravel(),
        offset.ravel(),
        np.zeros(scale.size, x.dtype),
        np.ones(scale.size, x.dtype),
    )
    return g("BatchNormalization", g.reshape(x.name, [1, scale.size, -1]), *terms, epsilon=0.0)
