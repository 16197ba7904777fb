"""Helpers that several test files share."""

import os
import socket
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file

from benchmarks.reference_data import REFERENCE_FOLDER
from simba.cli import main
from simba.data import synthetic
from simba.training.checkpoint import Checkpoint

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
TINY = [
    *("model.channels=18", "model.bottleneck=2", "model.layers=2", "preprocess.frames=8"),
    *("tensorboard=false", "train.precision=fp32"),
]
ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
QUICK = [*TINY, "streams=joint", "train.max_steps=3"]

synthetic._clip = cache(synthetic._clip)  # Hundreds of runs would each make the same clips.


def require(present, reason):
    """Skips, except in CI, where everything must run."""
    if not present:
        (pytest.fail if os.environ.get("SIMBA_TEST_EVERYTHING") else pytest.skip)(reason)


def reference(name):
    path = REFERENCE_FOLDER / name
    require(path.exists(), f"{name} is not in SIMBA_TEST_DATA ({REFERENCE_FOLDER})")
    return path


def cli(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def refusal(*arguments):
    """The message of a command that must fail cleanly."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 1 and not result.stdout, result.output
    return result.stderr.rpartition("Error: ")[2]


def environment(**changes):
    inherited = {key: value for key, value in os.environ.items() if key != "TRITON_INTERPRET"}
    return inherited | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | changes


def run(*command, check=True, cwd=ROOT, **variables):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment(**variables),
        capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def launcher(name, ranks=2):
    require(name == "ddp" or find_spec("deepspeed"), "DeepSpeed is not installed")
    port = free_port()
    if name == "deepspeed":
        return [
            "deepspeed",
            f"--num_accelerators={ranks}",
            f"--master_port={port}",
            "launch/train.py",
        ]
    settings = [f"--config_file=launch/{name}.yaml", f"--num_processes={ranks}"]
    return ["accelerate", "launch", *settings, f"--main_process_port={port}", "launch/train.py"]


def weights(out, stream="joint"):
    return load_file(Path(out) / stream / "model.safetensors")


def saved_step(folder):
    try:
        return Checkpoint.find(folder).progress.step
    except (AttributeError, FileNotFoundError):
        return -1


def assert_same_weights(found, expected, tolerance=0.0):
    torch.testing.assert_close(found, expected, rtol=0, atol=tolerance)


def imported_by(*arguments, check=True):
    done = run(sys.executable, "-X", "importtime", "-m", "simba", *arguments, check=check)
    modules = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    return modules | {name.partition(".")[0] for name in modules}
