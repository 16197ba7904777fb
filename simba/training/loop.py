"""The one training loop: for a single process, DDP and DeepSpeed."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn

from simba.card import MODEL_FILE, Card
from simba.errors import SimbaError
from simba.models.weights import OPTIMIZER_PREFIX, save_tensors
from simba.settings import Config
from simba.training.batches import Batches
from simba.training.checkpoint import CHECKPOINT_FILE, Checkpoint, Progress
from simba.training.engine import Engine
from simba.training.ranks import Ranks
from simba.training.reporting import Reporter
from simba.training.stopping import StoppedError

log = logging.getLogger(__name__)

GPU_STEPS_BETWEEN_SYNCS = 20  # Reading a loss makes the host wait for the device.


class StreamTrainer:
    def __init__(
        self, folder: Path, card: Card, config: Config, ranks: Ranks, batches: Batches,
        network: nn.Module, make_engine: Callable[[nn.Module], Engine],
    ) -> None:  # fmt: skip
        self.folder, self.card, self.config, self.ranks = folder, card, config, ranks
        self.batches, self.schedule = batches, batches.schedule
        checkpoint = ranks.on_main(lambda: Checkpoint.find(folder))
        if checkpoint:
            tensors = checkpoint.tensors
            weights = {k: v for k, v in tensors.items() if not k.startswith(OPTIMIZER_PREFIX)}
            network.to(next(iter(weights.values())).dtype).load_state_dict(weights)
        self.engine = make_engine(network)
        self.progress = checkpoint.progress if checkpoint else Progress()
        if checkpoint:
            log.info("Resuming %s at step %d.", folder.name, self.progress.step)
            self.engine.restore_optimizer(checkpoint.tensors)
            if self.progress.loss_scaler:
                self.engine.scaler.load_state_dict(self.progress.loss_scaler)
        else:
            self._checkpoint()
        self.saved_step, self.saved_at = self.progress.step, time.monotonic()
        self.reporter: Reporter | None = None

    def steps(self, stop_requested: Callable[[], bool], line: int = 0) -> Generator[bool]:
        """Trains to the end, yielding after each step so that other streams get their turn.

        `line` places the progress bar among those of other processes.
        """
        if self.ranks.is_main:
            steps, board = self.schedule.steps, self.config.tensorboard
            self.reporter = Reporter(self.folder, steps, self.progress, board, line)
        try:
            while self.progress.step < self.schedule.steps:
                yield from self._advance(stop_requested)
        finally:
            if self.reporter:
                self.reporter.close()
        self.ranks.on_main(self._finish)

    def _advance(self, stop_requested: Callable[[], bool]) -> Iterator[bool]:
        """Takes a few steps; then the ranks agree on their losses and on what to do next."""
        progress, schedule, device = self.progress, self.schedule, self.ranks.device
        epoch_start = progress.step - progress.step % schedule.epoch_steps
        epoch_end = min(epoch_start + schedule.epoch_steps, schedule.steps)
        stride = GPU_STEPS_BETWEEN_SYNCS if device.type == "cuda" else 1
        started, results = time.monotonic(), []
        for step in range(progress.step, min(progress.step + stride, epoch_end)):
            results.append(
                self.engine.step(*self.batches.at(step, device), schedule.learning_rate(step))
            )
            yield True
        due = time.monotonic() - self.saved_at >= self.config.checkpoint_seconds
        votes = results[0].new_tensor([due, stop_requested()])
        *totals, (save, stop) = self.ranks.sum(torch.stack([*results, votes]))
        progress.seconds += time.monotonic() - started
        for loss, accuracy in totals:
            self._count_step(loss / self.ranks.count, accuracy / self.ranks.count)
        if progress.step == epoch_end:
            self._count_epoch(epoch_end - epoch_start)
        if progress.step < schedule.steps and (save or stop):
            self._checkpoint()
        if progress.step < schedule.steps and stop:
            raise StoppedError(f"Stopped {self.folder.name} at step {progress.step}.")

    def _diverged(self, what: str, step: int) -> SimbaError:
        return SimbaError(
            f"The {what} of {self.folder.name} stopped being finite at step {step}. The last good "
            f"checkpoint, of step {self.saved_step}, is {self.folder / CHECKPOINT_FILE}. "
            "Try train.precision=fp32, or a lower train.lr in another `out` folder."
        )

    def _count_step(self, loss: float, accuracy: float) -> None:
        if not math.isfinite(loss):
            raise self._diverged("loss", self.progress.step + 1)
        self.progress.step += 1
        self.progress.loss_sum += loss
        self.progress.accuracy_sum += accuracy
        if self.reporter:
            self.reporter.step(loss)

    def _count_epoch(self, steps: int) -> None:
        progress = self.progress
        progress.history.append({
            "epoch": len(progress.history) + 1,
            "step": progress.step,
            "loss": progress.loss_sum / steps,
            "train_top1": progress.accuracy_sum / steps,
            "lr": self.schedule.learning_rate(progress.step - 1),
            "clips_per_second": steps * self.card.train.batch_size / progress.seconds,
        })  # fmt: skip
        progress.loss_sum = progress.accuracy_sum = progress.seconds = 0
        if self.reporter:
            self.reporter.epoch(progress)

    def _finite(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """A step can ruin the weights although its own loss was finite."""
        if not torch.stack([tensor.isfinite().all() for tensor in tensors.values()]).all():
            raise self._diverged("weights", self.progress.step)
        return tensors

    def _checkpoint(self) -> None:
        self.progress.loss_scaler = self.engine.scaler.state_dict()
        tensors = self.engine.tensors()
        self.ranks.on_main(
            lambda: Checkpoint(self._finite(tensors), self.progress).save(self.folder, self.card)
        )
        self.saved_step, self.saved_at = self.progress.step, time.monotonic()

    def _finish(self) -> None:
        weights = self._finite(self.engine.network.state_dict())
        save_tensors(self.folder / MODEL_FILE, weights, self.card)
        (self.folder / CHECKPOINT_FILE).unlink()
