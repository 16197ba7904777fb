"""A checkpoint: one atomic file that loads on any number of ranks, under any launcher."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import ConfigDict
from torch import Tensor

from simba.card import Card, open_tensors
from simba.models.weights import save_tensors
from simba.schema import Versioned
from simba.training.vectors import joined

CHECKPOINT_FILE = "checkpoint.safetensors"
_PROGRESS_KEY = "progress"


class Progress(Versioned):
    model_config = ConfigDict(frozen=False)

    step: int = 0
    """Steps done."""
    loss_sum: float = 0
    """Over the steps of the unfinished epoch, like the next two."""
    accuracy_sum: float = 0
    seconds: float = 0
    history: list[dict[str, int | float]] = []  # noqa: RUF012
    """The lines of metrics.jsonl."""
    loss_scaler: dict[str, Any] = {}  # noqa: RUF012


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    progress: Progress

    @classmethod
    def find(cls, folder: Path) -> "Checkpoint | None":
        if not (path := folder / CHECKPOINT_FILE).exists():
            return None
        with open_tensors(path, "pt") as file:
            progress = Progress.from_json(file.metadata().get(_PROGRESS_KEY, ""), path)
            return cls(file.get_tensors(), progress)


class NotFiniteError(Exception):
    """A step can ruin the weights although its own loss was finite."""

    def __init__(self, step: int) -> None:
        self.step = step


def snapshot(tensors: dict[str, Tensor], step: int) -> Callable[[], dict[str, Tensor]]:
    """Starts a copy to the host, in one transfer for each type. Calling the result waits for it."""
    by_type: dict[torch.dtype, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        by_type[tensor.dtype][name] = tensor
    copies = [(g, joined(list(g.values())).to("cpu", non_blocking=True)) for g in by_type.values()]
    queue = torch.cuda.current_stream() if next(iter(tensors.values())).is_cuda else None
    arrived = queue and queue.record_event()

    def wait() -> dict[str, Tensor]:
        if arrived:
            arrived.synchronize()
        copied: dict[str, Tensor] = {}
        for group, vector in copies:
            if not np.isfinite(vector.numpy()).all():
                raise NotFiniteError(step)
            parts = vector.split([tensor.numel() for tensor in group.values()])
            copied |= {k: part.view(group[k].shape) for k, part in zip(group, parts, strict=True)}
        return copied

    return wait


class CheckpointWriter:
    """Writes in the background, one checkpoint at a time, while training goes on."""

    def __init__(self, folder: Path, card: Card, saved_step: int) -> None:
        self.path, self._card, self.saved_step = folder / CHECKPOINT_FILE, card, saved_step
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def start(self, tensors: dict[str, Tensor], progress: Progress) -> None:
        self.wait()
        copied, step = snapshot(tensors, progress.step), progress.step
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
