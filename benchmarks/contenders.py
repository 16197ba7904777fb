"""The implementations that the benchmark times. Each runs in a process of its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import simba
from benchmarks import plain_model
from benchmarks.shapes import Shape
from simba.models.streams import DeriveStream
from simba.ops import hardware, scan
from simba.process import FOR_SCORING
from simba.scoring.runtime import logits_of
from simba.settings import TrainSettings
from simba.storage.card import MODEL_FILE
from simba.storage.weights import save_tensors

LEARNING_RATE = 1e-4  # Small, so that repeated steps on one batch stay well-behaved.
# The GPU peer has mamba-ssm's scan or, where that is not installed, ours.
_PEERS_SCAN = (
    torch.compiler.disable(scan.mamba_ssm.selective_scan)
    if find_spec("mamba_ssm")
    else scan.selective_scan
)


@dataclass(frozen=True)
class Trial:
    shape: Shape
    task: str
    batch: int
    device: str
    folder: Path

    def prepare(self) -> None:
        """Writes one set of weights and one batch."""
        torch.manual_seed(0)
        clips = self.shape.clips(self.batch)
        stream = DeriveStream("joint", self.shape.card().signature.layout.parents)
        ours, _ = self.shape.twins(stream(clips))
        save_tensors(self.folder / MODEL_FILE, ours.state_dict(), self.shape.card())
        torch.save(clips, self.folder / "clips.pt")

    def batch_and_labels(self) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.arange(self.batch, device=self.device) % self.shape.classes
        return torch.load(self.folder / "clips.pt"), labels


Step = Callable[[], np.ndarray]
"""Gives the loss in training, and the logits in scoring."""


def baseline(trial: Trial, precision: str, compiled: bool, scan_kernel: bool = False) -> Step:
    simba.keep_freed_memory()  # Or its page faults would flatter us.
    model = trial.shape.plain()
    model.load_state_dict(load_file(trial.folder / MODEL_FILE))
    model.to(trial.device).train(trial.task == "train")
    if compiled:
        # Unrolled over time, the plain scan takes the compiler many minutes.
        apart = _PEERS_SCAN if scan_kernel else torch.compiler.disable(plain_model.scan)
        plain_model.Mamba.scan = staticmethod(apart)
        torch._dynamo.config.recompile_limit = 64
        for layer in model.layers:
            layer.compile(dynamic=False)
    clips, labels = trial.batch_and_labels()
    parents = trial.shape.card().signature.layout.parents
    clips = DeriveStream("joint", parents)(clips)
    optimizer = torch.optim.SGD(
        model.parameters(), LEARNING_RATE, momentum=0.9, nesterov=True, weight_decay=4e-4
    )

    def logits() -> torch.Tensor:
        with hardware.autocast(torch.device(trial.device), hardware.DTYPES[precision]):
            return model(clips.to(trial.device)).float()

    def train() -> np.ndarray:
        loss = F.cross_entropy(logits(), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach().cpu().numpy()

    def score() -> np.ndarray:
        with torch.inference_mode():
            return logits().cpu().numpy()

    return train if trial.task == "train" else score


def _scorer(trial: Trial, path: Path, **options: str) -> Step:
    simba.keep_freed_memory(FOR_SCORING)  # As the command line does.
    runtime, clips = simba.load(path, **options).runtime, trial.batch_and_labels()[0].numpy()
    return lambda: logits_of(runtime, clips)[:, 0]


def ours(trial: Trial, precision: str) -> Step:
    path = trial.folder / MODEL_FILE
    if trial.task == "score":
        return _scorer(trial, path, precision=precision, device=trial.device)
    from simba.training.engine import Engine
    from simba.training.ranks import Ranks

    simba.keep_freed_memory()
    clips, labels = trial.batch_and_labels()
    network, settings = (
        simba.load_network(path),
        TrainSettings(precision=precision, batch_size=trial.batch),
    )
    engine = Engine(network, Ranks(torch.device(trial.device)), settings)
    return lambda: engine.step(clips.to(trial.device), labels, LEARNING_RATE)[0].cpu().numpy()


def onnx_runtime(trial: Trial) -> Step:
    from simba.deploy.onnx.export import export_onnx

    return _scorer(trial, export_onnx(trial.folder / MODEL_FILE, trial.folder / "model.onnx"))


CONTENDERS: dict[str, Callable[[Trial], Step]] = {
    "baseline": lambda trial: baseline(trial, "fp32", compiled=False),
    "baseline-bf16": lambda trial: baseline(trial, "bf16", compiled=False),
    "baseline-compiled": lambda trial: baseline(trial, "bf16", compiled=True),
    "gpu-peer": lambda trial: baseline(trial, "bf16", compiled=True, scan_kernel=True),
    "simba": lambda trial: ours(trial, "auto"),
    "simba-fp32": lambda trial: ours(trial, "fp32"),
    "simba-onnx": onnx_runtime,
}
SCORING_ONLY = ("simba-onnx",)

_step: Step


def start(name: str, trial: Trial) -> np.ndarray:
    """Builds this process's contender, and gives its first result."""
    global _step
    _step = CONTENDERS[name](trial)
    first = _step()
    for _ in range(3 if trial.device == "cuda" else 1):
        _step()
    return first


def seconds_per_step(at_least: float) -> float:
    started, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - started < at_least:
        _step()
        steps += 1
    return (time.perf_counter() - started) / steps


def peak_gigabytes(device: str) -> float:
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    # Unlike getrusage, this does not inherit the parent's peak.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
