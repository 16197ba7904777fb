"""Defaults that depend on the machine."""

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
