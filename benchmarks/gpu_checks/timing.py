"""Speeds on the GPU, beside the baseline and the peer."""

import os
from unittest.mock import patch

from benchmarks import scan_timing, speed
from benchmarks.gpu_checks.setting import Setting


def scan_speed(setting: Setting) -> list[dict]:
    return scan_timing.measure(*((64, 128, 1000) if setting.real else (3, 2, 8)), setting.device)


def model_speed(model: str, batch: int, task: str, other: str, setting: Setting) -> list[dict]:
    if setting.real:
        return speed.measure(model, task, batch, [other, "simba"], 3, "cuda")
    with patch.dict(os.environ, TORCHDYNAMO_DISABLE="1"):  # Compiling would take minutes.
        return speed.measure("tiny", task, 2, [other, "simba"], 1, "cpu")
