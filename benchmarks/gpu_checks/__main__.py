"""Runs one check. `benchmarks.gpu_check` starts this, with a name, a device and a folder."""

import json
import sys
from pathlib import Path

import torch

from benchmarks.gpu_checks import CHECKS
from benchmarks.gpu_checks.setting import Setting
from simba.process import run_as_the_program, spare_old_objects


def main() -> None:
    name, device, folder = sys.argv[1:]
    spare_old_objects()
    torch.manual_seed(0)
    Path(folder, f"{name}.json").write_text(json.dumps(CHECKS[name](Setting(device, Path(folder)))))


if __name__ == "__main__":
    run_as_the_program(main)
