"""Chooses between the fast kernels and their plain references."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx, once_differentiable

log = logging.getLogger(__name__)

_kernels = ContextVar("kernels", default=True)
recorder: ContextVar[Any] = ContextVar("recorder", default=None)
"""Set while `cpu_graph` records, for the kernels that torch does not see."""
_forked = _numba_is_lost = False


def _note_the_fork() -> None:
    """OpenMP's threads are gone: torch would wait for them, and Numba would end the process."""
    global _forked, _numba_is_lost
    _forked, _numba_is_lost = True, "simba.ops.numba_launch" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_the_fork)


def limit_threads_after_a_fork() -> bool:
    """Whether this process is a fork, in which torch can then use only one thread."""
    if _forked and torch.get_num_threads() > 1:
        torch.set_num_threads(1)
        log.warning("A forked process scores slowly. Start it with multiprocessing's `spawn`.")
    return _forked


@contextmanager
def use_kernels(enabled: bool) -> Iterator[None]:
    """With False, every op runs its plain PyTorch reference, which needs no compiling."""
    token = _kernels.set(enabled)
    try:
        yield
    finally:
        _kernels.reset(token)


def on_cpu_kernels(x: Tensor) -> bool:
    # torch.compile and the exporter must see ordinary operators.
    if torch.compiler.is_compiling() or not x.is_cpu or _numba_is_lost:
        return False
    return _kernels.get() and activation_dtype(x) != torch.float16  # Numba has no fp16.


@cache
def triton_works(device: torch.device) -> bool:
    try:
        from simba.ops.triton_launch import launch_a_trial

        launch_a_trial(device)
    except Exception as error:  # Each missing part fails in a way of its own.
        log.warning(
            "Triton does not work here, so the GPU runs plain PyTorch operators, which are slower. "
            "It needs Linux, a C compiler and Python's headers (Python.h). The cause: %s", error,
        )  # fmt: skip
        return False
    return True


def on_gpu_kernels(x: Tensor) -> bool:
    if torch.compiler.is_compiling() or not x.is_cuda:
        return False
    return _kernels.get() and triton_works(x.device)


def activation_dtype(x: Tensor) -> torch.dtype:
    """The type that autocast gives to a product of `x`."""
    device = "cpu" if x.is_cpu else x.device.type  # Asking for the device is slow.
    if x.dtype != torch.float64 and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return x.dtype


class KernelFunction(torch.autograd.Function):
    def __init_subclass__(cls) -> None:
        """A gradient of a kernel's gradient must be an error, and not zero."""
        cls.backward = staticmethod(once_differentiable(cls.backward))  # type: ignore[assignment]

    @classmethod
    def run(cls, *arguments: Any) -> Any:
        """Like `apply`, but scoring skips autograd's bookkeeping, which one clip would feel."""
        if torch.is_grad_enabled():
            return cls.apply(*arguments)
        return cls.forward(FunctionCtx(), *arguments)


def widened(x: Tensor) -> Tensor:
    """`x` in at least fp32."""
    return x.float() if x.itemsize < 4 else x
