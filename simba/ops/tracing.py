"""While a model is traced for export, each of our ops stays one node, which has an ONNX form."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

DOMAIN = "simba"

_this_thread = threading.local()


@contextmanager
def keeping_ops_whole() -> Iterator[None]:
    _this_thread.tracing = True
    try:
        yield
    finally:
        _this_thread.tracing = False


def is_traced() -> bool:
    """Anyone else's export gets the plain references."""
    return torch.compiler.is_exporting() and getattr(_this_thread, "tracing", False)


def node(name: str, *inputs: Tensor, shape: Sequence[int] = (), **attributes: Any) -> Tensor:
    """Its result is like its first input, unless a shape is given."""
    return torch.onnx.ops.symbolic(
        f"{DOMAIN}::{name}", inputs, attributes, dtype=inputs[0].dtype,
        shape=shape or inputs[0].shape, version=1,
    )  # fmt: skip
