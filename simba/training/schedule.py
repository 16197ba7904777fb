"""How many steps a stream takes, and each step's learning rate."""

import math

from simba.errors import SimbaError
from simba.settings import TrainSettings

STEPS_IN_AUTOMATIC_EPOCH = 50


class Schedule:
    """Everything follows from the step, so a checkpoint needs no scheduler state."""

    def __init__(self, train: TrainSettings, clips: int) -> None:
        self.train = train
        self.passes = train.passes or math.ceil(STEPS_IN_AUTOMATIC_EPOCH * train.batch_size / clips)
        self.epoch_steps = clips * self.passes // train.batch_size
        if not self.epoch_steps:
            raise SimbaError(
                f"train.batch_size is {train.batch_size}, but an epoch has only "
                f"{clips * self.passes} clips. Lower it, or raise train.passes."
            )
        self.planned_steps = self.epoch_steps * train.epochs
        self.steps = min(self.planned_steps, train.max_steps or self.planned_steps)

    def learning_rate(self, step: int) -> float:
        train, epoch = self.train, step // self.epoch_steps
        if train.schedule == "steps":
            if epoch < train.warmup_epochs:
                return train.lr * (epoch + 1) / train.warmup_epochs
            return train.lr * 0.1 ** sum(epoch >= decay for decay in train.decay_epochs)
        # A run made short by an override must still reach its decay.
        warmup = min(train.warmup_epochs * self.epoch_steps, self.planned_steps // 2)
        if step < warmup:
            return train.lr * (step + 1) / warmup
        return (
            train.lr * (1 + math.cos(math.pi * (step - warmup) / (self.planned_steps - warmup))) / 2
        )
