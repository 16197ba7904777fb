"""Shows a stream's progress: a bar, `metrics.jsonl` and TensorBoard."""

import json
from pathlib import Path

from simba.card import METRICS_FILE
from simba.files import write_atomically
from simba.progress import progress as progress_bar
from simba.training.checkpoint import Progress


class Reporter:
    def __init__(
        self, folder: Path, steps: int, progress: Progress, tensorboard: bool, line: int
    ) -> None:
        self.path, self.board = folder / METRICS_FILE, None
        self._write(progress)  # Drops the lines that a killed run wrote after its checkpoint.
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=progress.step + 1)
        self.bar = progress_bar(
            folder.name, steps, line=line, initial=progress.step, unit="step", delay=0, leave=True
        )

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
