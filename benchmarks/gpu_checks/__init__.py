"""What the GPU check checks. Each function raises on a fault, and returns its figures."""

import json
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu_checks import kernels, runs, steps
from benchmarks.gpu_checks.setting import Setting
from benchmarks.gpu_checks.timing import model_speed, scan_speed
from simba.process import spare_old_objects

# The most telling come first. Compiling the peer takes minutes, so it comes last.
CHECKS = {
    "kernels": kernels.against_references,
    "graph": steps.graph_against_eager,
    "network": kernels.network,
    "training": runs.training,
    "train_speed_ntu": partial(model_speed, "ntu", 64, "train", "baseline"),
    "ranks": runs.ranks,
    "shared_norms": steps.shared_norms,
    "deepspeed": runs.deepspeed,
    "scoring": runs.scoring,
    "resuming": runs.resuming,
    "sanitizer": kernels.sanitizer,
    "other_precisions": kernels.in_other_precisions,
    "other_recipes": runs.other_recipes,
    "plugin_ptx": kernels.plugin_ptx,
    "score_speed_ntu": partial(model_speed, "ntu", 64, "score", "baseline"),
    "train_speed_nw_ucla": partial(model_speed, "nw_ucla", 16, "train", "baseline"),
    "score_speed_nw_ucla": partial(model_speed, "nw_ucla", 16, "score", "baseline"),
    "scan_speed": scan_speed,
    "tensorrt": runs.tensorrt,
    "onnx_runtime": runs.onnx_runtime,
    "score_peer": partial(model_speed, "ntu", 64, "score", "gpu-peer"),
    "train_peer": partial(model_speed, "ntu", 64, "train", "gpu-peer"),
}


def run_check(name: str, device: str, folder: Path) -> None:
    spare_old_objects()
    torch.manual_seed(0)
    (folder / f"{name}.json").write_text(json.dumps(CHECKS[name](Setting(device, folder))))
