"""The 1x1 convolution in ONNX."""

import numpy as np

from simba.ops.onnx_builder import Builder, Value


def mix_channels(
    g: Builder, x: Value, weight: np.ndarray | Value, addend: np.ndarray | Value | None = None,
    relu: bool = False,
) -> str:  # fmt: skip
    """`addend` is a bias or an activation. Runtimes fuse it and the ReLU into the product."""
    columns = g.reshape(x.name, [x.shape[0], -1])
    if addend is None:
        y = g("MatMul", weight, columns)
    else:
        y = g("Gemm", weight, columns, g.reshape(addend, [weight.shape[0], -1]))
    return g("Relu", y) if relu else y
