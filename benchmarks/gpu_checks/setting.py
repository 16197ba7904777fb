"""What the checks share: the device, a folder, and short training runs."""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors.torch import load_file

from benchmarks.interpreter import interpret_kernels

ROOT = Path(__file__).parents[2]
_TINY = ("model.channels=18", "model.layers=1", "preprocess.frames=8")


def run(*command: object, **variables: str) -> str:
    done = subprocess.run(
        list(map(str, command)), cwd=ROOT, env=os.environ | variables, text=True,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout[-5000:]
    return done.stdout


def assert_same_joint_stream(found: Path, expected: Path, tolerance: float = 0) -> None:
    weights = (load_file(out / "joint/model.safetensors") for out in (found, expected))
    torch.testing.assert_close(*weights, rtol=0, atol=tolerance)


class Setting(NamedTuple):
    device: str
    folder: Path

    @property
    def real(self) -> bool:
        return self.device == "cuda"

    def arguments(self, name: str, *others: str) -> list[str]:
        """For one stream of the demo."""
        usual = "demo", "streams=joint", "train.epochs=8", "tensorboard=false"
        return [*usual, *(() if self.real else _TINY), *others, f"out={self.folder / name}"]

    def train(self, name: str, *arguments: str) -> Path:
        """In this process. A finished run is only scored again."""
        from simba.cli import train

        train(self.arguments(name, *arguments), standalone_mode=False)
        return self.folder / name

    def launch(self, settings: str, ranks: int, name: str, *arguments: str) -> Path:
        """Through the files that users launch with."""
        launcher = "accelerate.commands.launch", f"--config_file=launch/{settings}.yaml"
        port = f"--main_process_port={20_000 + os.getpid() % 10_000}"
        script = "launch/train.py", *self.arguments(name, *arguments)
        log = run(sys.executable, "-m", *launcher, f"--num_processes={ranks}", port, *script)
        assert f"Training on {ranks} x {self.device}" in log, log
        return self.folder / name

    def trained(self) -> Path:
        """With the defaults. The checks share it."""
        return self.train("auto")

    def require_kernels(self) -> None:
        from simba.ops.dispatch import triton_works

        if not self.real:
            interpret_kernels()
        assert triton_works(torch.device(self.device)), "Triton does not work here"
