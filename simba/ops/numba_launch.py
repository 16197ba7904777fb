"""Calls Numba kernels on torch's memory, with torch's number of threads."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

# Numba's fallback thread pool aborts the process if two threads enter it at once.
_launching = threading.Lock()
_local = threading.local()


def as_array(tensor: Tensor) -> np.ndarray:
    """A view of a contiguous tensor, with bf16 as uint16."""
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.uint16).numpy()
    return (tensor.detach() if tensor.requires_grad else tensor).numpy()


def launch(kernel: Callable[..., None], *arguments: Any) -> None:
    arrays = [as_array(value) if isinstance(value, Tensor) else value for value in arguments]
    threads = torch.get_num_threads()
    with _launching:
        if getattr(_local, "threads", None) != threads:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
            _local.threads = threads
        kernel(*arrays)
    # The two share one OpenMP pool, which Numba resizes when it starts.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
