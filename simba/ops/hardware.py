"""Defaults that depend on the machine."""

import ctypes
import platform
from contextlib import suppress

import numpy as np
import torch

DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp64": torch.float64,
}


def resolve_precision(precision: str, device: torch.device) -> torch.dtype:
    """`auto` is bf16 only with hardware for it; emulated, it is slower than fp32."""
    if precision != "auto":
        return DTYPES[precision]
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def parameter_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.promote_types(dtype, torch.float32)


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    half = dtype.itemsize == 2
    return torch.autocast(device.type, dtype if half else None, enabled=half, cache_enabled=False)


def send(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Copies to a GPU without waiting for it."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


_THREAD_HEAP_BYTES = 2**26  # With less padding, other threads' heaps are given back regardless.
_kept_bytes = 0


def keep_freed_memory(up_to: int = 2**31 - 1) -> None:
    """Stops glibc from giving each step's activations back, only to fault them in anew."""
    global _kept_bytes
    if up_to > _kept_bytes and platform.libc_ver()[0] == "glibc":
        _kept_bytes, trim_threshold, top_pad, mmap_threshold = up_to, -1, -2, -3
        settings = {trim_threshold: up_to, mmap_threshold: up_to, top_pad: _THREAD_HEAP_BYTES}
        for option, value in settings.items():
            ctypes.CDLL(None).mallopt(option, value)
        # NumPy asks for huge pages for a large array. Untouched and freed, it leaves them to torch.
        with suppress(MemoryError):
            np.empty(max(0, up_to - 2 * _THREAD_HEAP_BYTES), np.uint8)
