"""Times the selective scan alone, beside a plain loop, mambapy and, on a GPU, mamba-ssm."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import torch
import torch.nn.functional as F

from benchmarks.agreement import output_and_gradients, relative_error, scan_inputs
from simba.ops import scan

LENGTHS = (13, 16, 26, 32, 52, 64)


def _mambapy(u, delta, gate, b, c, a, d, bias):
    from mambapy.mamba import MambaBlock

    u, delta, gate, b, c = (x.transpose(0, 1) for x in (u, delta, gate, b, c))
    y = MambaBlock.selective_scan(None, u, F.softplus(delta + bias), a, b, c, d)
    return (y * F.silu(gate)).transpose(0, 1)


def _milliseconds(action: Callable) -> float:
    from torch.utils.benchmark import Timer  # It is slow to load, and warns of a missing GPU.

    timer = Timer("action()", globals={"action": action}, num_threads=torch.get_num_threads())
    return round(1000 * timer.blocked_autorange(min_run_time=0.2).median, 2)


def measure(frames: int, batch: int, channels: int, device: str) -> list[dict]:
    """In fp32, which all of them have."""
    scans = {"simba": scan.selective_scan, "loop": scan.reference.selective_scan}
    if find_spec("mambapy"):
        scans["mambapy"] = _mambapy
    if device == "cuda" and find_spec("mamba_ssm"):
        scans["mamba-ssm"] = scan.mamba_ssm.selective_scan
    inputs, rows = scan_inputs(frames, batch, channels, torch.float32, device), []
    expected = output_and_gradients(scans["loop"], inputs, inputs[0])
    for name, function in scans.items():
        both = partial(output_and_gradients, function, inputs, inputs[0])
        error = max(map(relative_error, both(), expected))
        assert error < 1e-3, f"{name} differs from the loop by {error:.1e}"
        rows.append({
            "frames": frames, "implementation": name,
            "forward ms": _milliseconds(partial(function, *inputs)),
            "with backward ms": _milliseconds(both), "difference": f"{error:.0e}",
        })  # fmt: skip
    return rows
