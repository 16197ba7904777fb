"""The implementations that the benchmark times. Each runs in a process of its own."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

import simba
from benchmarks import plain_model
from benchmarks.shapes import Shape
from simba.models.streams import DeriveStream
from simba.ops import hardware, scan
from simba.ops.cpu_graph import CALLS_BEFORE_RECORDING
from simba.process import FOR_SCORING
from simba.scoring.runtime import logits_of
from simba.settings import TrainSettings
from simba.storage.card import MODEL_FILE
from simba.storage.weights import save_tensors

CHECKED_UPDATES = 3
MOST_WARM_UP_SECONDS = 4  # Steps that are slower are not replayed, or are many calls each.
LEARNING_RATE = 1e-3  # Steps on one batch stay well-behaved, and lower its loss beyond rounding.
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
        ours, _ = self.shape.twins(stream(clips), gain=0.1)
        save_tensors(self.folder / MODEL_FILE, ours.state_dict(), self.shape.card())
        torch.save(clips, self.folder / "clips.pt")

    def batch_and_labels(self) -> tuple[torch.Tensor, torch.Tensor]:
        labels = torch.arange(self.batch, device=self.device) % self.shape.classes
        return torch.load(self.folder / "clips.pt"), labels


class Steps(NamedTuple):
    checked: Callable[[], np.ndarray]
    """On the trial's batch as it is. It gives the loss in training, and the logits in scoring."""
    timed: Callable[[], object]
    """Simba's also samples its clips, which the baseline is spared."""


def baseline(trial: Trial, precision: str, compiled: bool, scan_kernel: bool = False) -> Steps:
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

    return Steps(train, train) if trial.task == "train" else Steps(score, score)


def _scorer(trial: Trial, path: Path, **options: str) -> Steps:
    simba.keep_freed_memory(FOR_SCORING)  # As the command line does.
    model, clips = simba.load(path, **options), trial.batch_and_labels()[0].numpy()
    return Steps(lambda: logits_of(model.runtime, clips)[:, 0], lambda: model.predict(clips))


def ours(trial: Trial, precision: str) -> Steps:
    path, device = trial.folder / MODEL_FILE, torch.device(trial.device)
    if trial.task == "score":
        return _scorer(trial, path, precision=precision, device=trial.device)
    from simba.training.batches import Batches, Clips
    from simba.training.engine import Engine
    from simba.training.ranks import Ranks

    simba.keep_freed_memory()
    (clips, labels), steps = trial.batch_and_labels(), count()
    train, ranks = TrainSettings(precision=precision, batch_size=trial.batch), Ranks(device)
    engine = Engine(simba.load_network(path), ranks, train)
    card, dataset = trial.shape.card(train), trial.shape.dataset(trial.batch)
    batches = Batches(dataset, Clips(np.arange(trial.batch)), card, ranks)
    return Steps(
        lambda: engine.step(clips.to(device), labels, LEARNING_RATE)[0].cpu().numpy(),
        lambda: engine.step(*batches.at(next(steps)), LEARNING_RATE).cpu(),
    )


def onnx_runtime(trial: Trial, precision: str) -> Steps:
    from simba.deploy.onnx import quantising

    path, options = trial.folder / f"{precision}.onnx", {}
    if precision == "int8":
        options["clips"] = trial.shape.clips(quantising.FEWEST_CLIPS).numpy()
    # An untrained model has close calls. Its logits are checked instead.
    with patch.object(quantising, "LEAST_AGREEMENT", 0):
        simba.export(trial.folder / MODEL_FILE, path, precision=precision, **options)
    return _scorer(trial, path)


CONTENDERS: dict[str, Callable[[Trial], Steps]] = {
    "baseline": lambda trial: baseline(trial, "fp32", compiled=False),
    "baseline-bf16": lambda trial: baseline(trial, "bf16", compiled=False),
    "baseline-compiled": lambda trial: baseline(trial, "bf16", compiled=True),
    "gpu-peer": lambda trial: baseline(trial, "bf16", compiled=True, scan_kernel=True),
    "simba": lambda trial: ours(trial, "auto"),
    "simba-fp32": lambda trial: ours(trial, "fp32"),
    "simba-fp64": lambda trial: ours(trial, "fp64"),
    "simba-onnx": lambda trial: onnx_runtime(trial, "fp32"),
    "simba-int8": lambda trial: onnx_runtime(trial, "int8"),
}
SCORING_ONLY = ("simba-onnx", "simba-int8")

_steps: Steps


def start(name: str, trial: Trial) -> np.ndarray:
    """Builds this process's contender. Gives its logits, or its losses over some updates."""
    global _steps
    _steps = CONTENDERS[name](trial)
    results = [_steps.checked() for _ in range(CHECKED_UPDATES + 1 if trial.task == "train" else 1)]
    started = time.perf_counter()
    for _ in range(CALLS_BEFORE_RECORDING + 1):
        _steps.timed()
        if trial.device == "cpu" and time.perf_counter() - started > MOST_WARM_UP_SECONDS:
            break
    return np.array(results)


def seconds_per_step(at_least: float) -> float:
    started, steps = time.perf_counter(), 0
    while not steps or time.perf_counter() - started < at_least:
        _steps.timed()
        steps += 1
    return (time.perf_counter() - started) / steps


def peak_gigabytes(device: str) -> float:
    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    # Unlike getrusage, this does not inherit the parent's peak.
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
