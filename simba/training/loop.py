"""The one training loop: for a single process, DDP and DeepSpeed."""

import math
import socket
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import torch
from torch import nn

from simba.errors import SimbaError
from simba.models.architecture import STREAM_NAMES
from simba.settings import Config
from simba.storage.card import MODEL_FILE, Card
from simba.storage.weights import load_weights, save_tensors
from simba.training.batches import Batches
from simba.training.checkpoint import (
    CHECKPOINT_FILE,
    Checkpoint,
    CheckpointWriter,
    NotFiniteError,
    Progress,
    snapshot,
)
from simba.training.held_out import for_the_card, logits_of, validation_figures
from simba.training.launchers import EngineFactory
from simba.training.ranks import Ranks
from simba.training.reporting import Reporter
from simba.training.stopping import EARLY_ENDS, StoppedError

GPU_STEPS_BETWEEN_SYNCS = 20  # Reading a loss makes the host wait for the device.


class StreamTrainer:
    def __init__(
        self, folder: Path, card: Card, config: Config, ranks: Ranks, batches: Batches,
        network: nn.Module, make_engine: EngineFactory,
    ) -> None:  # fmt: skip
        self.folder, self.card, self.config, self.ranks = folder, card, config, ranks
        self.batches, self.schedule = batches, batches.schedule
        checkpoint = ranks.on_main(lambda: Checkpoint.find(folder))
        if checkpoint:
            if any(tensor.dtype == torch.float64 for tensor in checkpoint.tensors.values()):
                network.double()  # Or loading would round them.
            load_weights(network, checkpoint.tensors, folder / CHECKPOINT_FILE)
        self.engine = make_engine(network, ranks)
        self.progress = checkpoint.progress if checkpoint else Progress()
        if checkpoint:
            self.engine.restore_optimizer(checkpoint.tensors)
            if self.progress.loss_scaler:
                self.engine.scaler.load_state_dict(self.progress.loss_scaler)
        self.resumed = checkpoint is not None
        self.writer = CheckpointWriter(folder, card, self.progress.step)
        self.saved_at = time.monotonic()
        self.reporter: Reporter | None = None

    def steps(self, stop_requested: Callable[[], bool], line: int = 0) -> Generator[bool]:
        """Trains to the end, yielding after each step so that other streams get their turn.

        `line` places the progress bar among those of other processes.
        """
        with closing(self.engine), closing(self.writer), ExitStack() as reporting:
            if self.ranks.is_main:
                reporting.enter_context(self._reported(line))
            if not self.resumed:
                self._checkpoint()
            while self.progress.step < self.schedule.steps:
                yield from self._advance(stop_requested)
            self._on_main(self._finish)

    @contextmanager
    def _reported(self, line: int) -> Iterator[None]:
        steps, board, ranks = self.schedule.steps, self.config.tensorboard, self.ranks
        with closing(Reporter(self.folder, steps, self.progress, board, line)) as self.reporter:
            note = self.reporter.note
            note(f"Training on {ranks.count} x {ranks.device.type}, from {socket.gethostname()}.")
            if self.resumed:
                note(f"Resuming {self.folder.name} at step {self.progress.step}.", aloud=True)
            try:
                yield
            except EARLY_ENDS as problem:
                note(str(problem))
                raise
            note("Finished.")

    def _advance(self, stop_requested: Callable[[], bool]) -> Iterator[bool]:
        """Takes a few steps; then the ranks agree on their losses and on what to do next."""
        progress, schedule, device = self.progress, self.schedule, self.ranks.device
        epoch_start = progress.step - progress.step % schedule.epoch_steps
        epoch_end = min(epoch_start + schedule.epoch_steps, schedule.steps)
        stride = GPU_STEPS_BETWEEN_SYNCS if device.type == "cuda" else 1
        started, results = time.monotonic(), []
        for step in range(progress.step, min(progress.step + stride, epoch_end)):
            seed = hash((self.batches.seed, STREAM_NAMES.index(self.card.streams[0]), step))
            rate = schedule.learning_rate(step)
            results.append(self.engine.step(*self.batches.at(step), rate, seed))
            yield True
        due = time.monotonic() - self.saved_at >= self.config.checkpoint_seconds
        votes = results[0].new_tensor([due, stop_requested()])
        *totals, (save, stop) = self.ranks.sum(torch.stack([*results, votes])).tolist()
        progress.seconds += time.monotonic() - started
        for loss, accuracy in totals:
            self._count_step(loss, accuracy)
        if progress.step == epoch_end:
            self._count_epoch(epoch_end - epoch_start)
        if progress.step < schedule.steps and (save or stop):
            self._checkpoint()
        if progress.step < schedule.steps and stop:
            self._on_main(self.writer.wait)
            raise StoppedError(f"Stopped {self.folder.name} at step {progress.step}.")

    def _diverged(self, what: str, step: int) -> SimbaError:
        return SimbaError(
            f"The {what} of {self.folder.name} stopped being finite at step {step}. The last good "
            f"checkpoint, of step {self.writer.saved_step}, is {self.writer.path}. "
            "Try train.precision=fp32, or a lower train.lr in another `out` folder."
        )

    def _count_step(self, loss: float, accuracy: float) -> None:
        if not math.isfinite(loss):
            self._on_main(self.writer.wait)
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
            "clips_per_second": steps * self.config.train.batch_size / progress.seconds,
        })  # fmt: skip
        progress.loss_sum = progress.accuracy_sum = progress.seconds = 0
        if self.reporter:
            self._score_held_out()
            self.reporter.epoch(progress)

    def _score_held_out(self) -> None:
        batches, progress, engine = self.batches, self.progress, self.engine
        validates = len(batches.validation) > 0
        clips = batches.validation if validates else batches.late
        if validates or (len(clips) and progress.step == self.schedule.calibration_step):
            logits = logits_of(
                engine.network,
                engine.dtype,
                self.card,
                batches.dataset,
                clips,
                batches.share.sizes[0],
            )
            labels, smoothing = batches.labels[clips], self.config.train.label_smoothing
            progress.held_out = for_the_card(logits, labels, smoothing)
            if validates:
                progress.history[-1] |= validation_figures(logits, labels)

    def _on_main(self, writing: Callable[[], None]) -> None:
        def checked() -> None:
            try:
                writing()
            except NotFiniteError as error:
                raise self._diverged("weights", error.step) from None

        self.ranks.on_main(checked)

    def _checkpoint(self) -> None:
        self.progress.loss_scaler = self.engine.scaler.state_dict()
        tensors = self.engine.tensors()
        self._on_main(lambda: self.writer.start(tensors, self.progress, self.engine.constants))
        self.saved_at = time.monotonic()

    def _finish(self) -> None:
        self.writer.wait()
        weights = snapshot(
            self.engine.network.state_dict(), self.progress.step, self.engine.constants
        )()
        held_out = {self.card.streams[0]: self.progress.held_out} if self.progress.held_out else {}
        card = self.card.model_copy(update={"held_out": held_out})
        save_tensors(self.folder / MODEL_FILE, weights, card)
        self.writer.path.unlink()
