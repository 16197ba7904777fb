"""A checkpoint: one atomic file that loads on any number of ranks, under any launcher."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict
from torch import Tensor

from simba.card import Card, open_tensors
from simba.models.weights import save_tensors
from simba.schema import Versioned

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

    def save(self, folder: Path, card: Card) -> None:
        progress = {_PROGRESS_KEY: self.progress.model_dump_json()}
        save_tensors(folder / CHECKPOINT_FILE, self.tensors, card, **progress)

    @classmethod
    def find(cls, folder: Path) -> "Checkpoint | None":
        if not (path := folder / CHECKPOINT_FILE).exists():
            return None
        with open_tensors(path, "pt") as file:
            progress = Progress.from_json(file.metadata().get(_PROGRESS_KEY, ""), path)
            return cls(file.get_tensors(), progress)
