"""How many steps a stream takes, and each step's learning rate."""

import math

from simba.errors import SimbaError
from simba.settings import TrainSettings

STEPS_IN_AUTOMATIC_EPOCH = 50
LEAST_SAMPLES, SAMPLES_FOR_A_CLASS, SAMPLES_FOR_A_CLIP = 13_000, 1300, 20
CALIBRATED_AT = 0.7  # Of the steps.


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
        self.planned_steps = self.epoch_steps * (train.epochs or 1)
        self.steps = min(self.planned_steps, train.max_steps or self.planned_steps)

    @property
    def calibration_step(self) -> int:
        """The end of an epoch, late enough for the network to be much as it will stay."""
        return min(
            self.steps, self.epoch_steps * math.ceil(CALIBRATED_AT * (self.train.epochs or 1))
        )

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


def automatic_epochs(train: TrainSettings, classes: int, clips: int) -> int:
    samples = LEAST_SAMPLES + SAMPLES_FOR_A_CLASS * classes + SAMPLES_FOR_A_CLIP * clips
    return max(1, round(samples / train.batch_size / Schedule(train, clips).epoch_steps))
