"""A checkpoint: one atomic file that loads on any number of ranks, under any launcher."""

from collections.abc import Callable, Container
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import ConfigDict
from torch import Tensor

from simba.schema import Versioned
from simba.storage.calibration import HeldOut
from simba.storage.card import Card
from simba.storage.reading import read_file
from simba.storage.weights import save_tensors, tensors_of
from simba.training.vectors import by_type, joined

CHECKPOINT_FILE = "checkpoint.safetensors"
_PROGRESS_KEY = "progress"


class Progress(Versioned):
    model_config = ConfigDict(frozen=False)

    format: int = 2
    step: int = 0
    """Steps done."""
    loss_sum: float = 0
    """Over the steps of the unfinished epoch, like the next two."""
    accuracy_sum: float = 0
    seconds: float = 0
    history: list[dict[str, int | float]] = []  # noqa: RUF012
    """The lines of metrics.jsonl."""
    loss_scaler: dict[str, Any] = {}  # noqa: RUF012
    held_out: HeldOut | None = None


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    progress: Progress

    @classmethod
    def find(cls, folder: Path) -> "Checkpoint | None":
        if not (path := folder / CHECKPOINT_FILE).exists():
            return None
        file = read_file(path)
        progress = Progress.from_json(file.metadata.get(_PROGRESS_KEY, ""), path, verified=True)
        return cls(tensors_of(file), progress)


class NotFiniteError(Exception):
    """A step can ruin the weights although its own loss was finite."""

    def __init__(self, step: int) -> None:
        self.step = step


def snapshot(
    tensors: dict[str, Tensor], step: int, constants: Container[str] = ()
) -> Callable[[], dict[str, Tensor]]:
    """Starts a copy to the host, in one transfer for each type. Calling the result waits for it.

    Only `constants` may be infinite, as an attention mask is.
    """
    groups = by_type(tensors)
    copies = [(g, joined(list(g.values())).to("cpu", non_blocking=True)) for g in groups]
    queue = torch.cuda.current_stream() if next(iter(tensors.values())).is_cuda else None
    arrived = queue and queue.record_event()

    def wait() -> dict[str, Tensor]:
        if arrived:
            arrived.synchronize()
        copied: dict[str, Tensor] = {}
        for group, vector in copies:
            parts = vector.split([tensor.numel() for tensor in group.values()])
            copied |= {k: part.view(group[k].shape) for k, part in zip(group, parts, strict=True)}
        if not all(np.isfinite(x.numpy()).all() for k, x in copied.items() if k not in constants):
            raise NotFiniteError(step)
        return copied

    return wait


class CheckpointWriter:
    """Writes in the background, one checkpoint at a time, while training goes on."""

    def __init__(self, folder: Path, card: Card, saved_step: int) -> None:
        self.path, self._card, self.saved_step = folder / CHECKPOINT_FILE, card, saved_step
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def start(
        self, tensors: dict[str, Tensor], progress: Progress, constants: Container[str]
    ) -> None:
        self.wait()
        copied, step = snapshot(tensors, progress.step, constants), progress.step
        metadata = {_PROGRESS_KEY: progress.model_dump_json()}

        def write() -> None:
            save_tensors(self.path, copied(), self._card, **metadata)
            self.saved_step = step

        self._writing = self._thread.submit(write)

    def wait(self) -> None:
        """Raises what went wrong in the background."""
        if self._writing:
            self._writing.result()

    def close(self) -> None:
        self._thread.shutdown()
