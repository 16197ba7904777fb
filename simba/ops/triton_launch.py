"""What the Triton kernels share: their launch, and a few functions.

Loops use `while`, because Triton 3.6's interpreter cannot run a `for` of run-time length.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

OPTIONS = {"enable_fp_fusion": True}  # Triton's default is changing.


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    with torch.cuda.device_of(next(x for x in arguments if isinstance(x, Tensor))):
        kernel[grid](*arguments, **constants, **OPTIONS)


def launch_a_trial(device: torch.device) -> None:
    """Raises if Triton cannot compile for this GPU, or cannot build its launcher."""
    launch(_touch, (1,), torch.empty(1, device=device))


@triton.jit
def _touch(x_ptr: tl.tensor) -> None:
    tl.store(x_ptr, 0.0)


@triton.jit
def read(pointers: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """In at least fp32, and zero outside."""
    x = tl.load(pointers, mask=inside, other=0)
    if x.dtype != tl.float64:
        x = x.to(tl.float32)
    return x


@triton.jit
def zeros_for(x_ptr: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """To sum what `read` gives."""
    return tl.zeros([SIZE], tl.float64 if x_ptr.dtype.element_ty == tl.float64 else tl.float32)


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def silu_slope(x: tl.tensor) -> tl.tensor:
    opening = sigmoid(x)
    return opening * (1 + x * (1 - opening))
