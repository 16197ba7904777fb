"""Shows a stream's progress: a bar, `train.log`, `metrics.jsonl` and TensorBoard."""

import json
import logging
import time
from pathlib import Path

from simba.files import write_atomically
from simba.progress import progress as progress_bar
from simba.storage.card import METRICS_FILE
from simba.training.checkpoint import Progress

LOG_FILE = "train.log"

log = logging.getLogger(__name__)


class Reporter:
    def __init__(
        self, folder: Path, steps: int, progress: Progress, tensorboard: bool, line: int
    ) -> None:
        self.path, self.board = folder / METRICS_FILE, None
        self._validation = ""
        self._log = (folder / LOG_FILE).open("a", buffering=1)
        self._write(progress)  # Drops the lines that a killed run wrote after its checkpoint.
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=progress.step + 1)
        self.bar = progress_bar(
            folder.name, steps, line=line, initial=progress.step, unit="step", delay=0, leave=True,
            postfix="a first run compiles its kernels now",
        )  # fmt: skip

    def note(self, message: str, aloud: bool = False) -> None:
        print(time.strftime("%F %T"), message, file=self._log)
        if aloud:
            log.info("%s", message)

    def _write(self, progress: Progress) -> None:
        write_atomically(self.path, "".join(json.dumps(line) + "\n" for line in progress.history))

    def step(self, loss: float) -> None:
        self.bar.set_postfix_str(f"loss {loss:.3f}{self._validation}", refresh=False)
        self.bar.update()

    def epoch(self, progress: Progress) -> None:
        self._write(progress)
        text = "Epoch {epoch}, step {step}: loss {loss:.4f}, top-1 {train_top1:.1%}, "
        if validated := "validation_top1" in progress.history[-1]:
            text += (
                "validation loss {validation_loss:.4f}, validation top-1 {validation_top1:.1%}, "
            )
        self.note(f"{text}{{clips_per_second:.1f}} clips/s.".format_map(progress.history[-1]))
        if validated:
            self._validation = f", validation {progress.history[-1]['validation_top1']:.1%}"
        for name, value in progress.history[-1].items():
            if self.board and name != "step":
                self.board.add_scalar(name, value, progress.step)

    def close(self) -> None:
        self.bar.close()
        self._log.close()
        if self.board:
            self.board.close()
