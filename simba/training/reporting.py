"""Shows a stream's progress: a bar, `metrics.jsonl` and TensorBoard."""

import json
import sys
from pathlib import Path

from tqdm import tqdm

from simba.files import write_atomically
from simba.training.checkpoint import Progress

SECONDS_BETWEEN_BARS_IN_A_LOG = 30


class Reporter:
    def __init__(self, folder: Path, steps: int, progress: Progress, tensorboard: bool) -> None:
        self.path, self.board = folder / "metrics.jsonl", None
        self._write(progress)  # Drops the lines that a killed run wrote after its checkpoint.
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=progress.step + 1)
        self.bar = tqdm(
            desc=folder.name, total=steps, initial=progress.step, unit="step", smoothing=0.05,
            mininterval=0.2 if sys.stderr.isatty() else SECONDS_BETWEEN_BARS_IN_A_LOG,
        )  # fmt: skip

    def _write(self, progress: Progress) -> None:
        write_atomically(self.path, "".join(json.dumps(line) + "\n" for line in progress.history))

    def step(self, loss: float) -> None:
        self.bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        self.bar.update()

    def epoch(self, progress: Progress) -> None:
        self._write(progress)
        for name, value in progress.history[-1].items():
            if self.board and name != "step":
                self.board.add_scalar(name, value, progress.step)

    def close(self) -> None:
        self.bar.close()
        if self.board:
            self.board.close()
