"""Calls Numba kernels on torch's memory, with torch's number of threads."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from simba.ops.dispatch import recorder

_one_at_a_time = threading.Lock()
_local = threading.local()


def as_array(tensor: Tensor) -> np.ndarray:
    """A view of a contiguous tensor, with bf16 as uint16."""
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.uint16).numpy()
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def _use_threads(threads: int) -> None:
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    # The two share one OpenMP pool, which Numba resizes when it starts.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
    # Numba's fallback pool aborts the process if two threads enter it at once.
    _local.guard = _one_at_a_time if numba.threading_layer() == "workqueue" else nullcontext()
    _local.threads = threads


def launch(kernel: Callable[..., None], *arguments: Any) -> None:
    arrays = [as_array(value) if isinstance(value, Tensor) else value for value in arguments]
    if getattr(_local, "threads", None) != (threads := torch.get_num_threads()):
        _use_threads(threads)
    with _local.guard:
        kernel(*arrays)
    if record := recorder.get():
        record.note(launch, kernel, *arrays)
