"""A rank's share of each training batch."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from simba.data.dataset import Dataset
from simba.data.sampling import Augmentation, Plan, apply_plan, plan_batch
from simba.data.splits import NO_CLIPS
from simba.ops.hardware import send
from simba.storage.card import Card
from simba.storage.record import TrainingRecord
from simba.training.pieces import Share
from simba.training.ranks import Ranks
from simba.training.schedule import Schedule

_ORDER, _AUGMENTATION = range(2)  # Keep the two kinds of random key apart.
GPU_SHARE = 0.15
MIRRORED = {False: 0, True: 0.5, "auto": 0.3}  # Under half, a class keeps its own side's clips.


class Clips(NamedTuple):
    """Numbers in the data set."""

    train: np.ndarray
    validation: np.ndarray = NO_CLIPS
    late: np.ndarray = NO_CLIPS
    """Training clips that first calibrate the confidence."""


def on_the_gpu(table: np.ndarray, device: torch.device) -> Tensor | None:
    """The clips in a GPU's memory, where they take a small share of it."""
    if device.type != "cuda" or table.nbytes > GPU_SHARE * torch.cuda.mem_get_info(device)[1]:
        return None
    return torch.tensor(table, device=device)


class Batches:
    """Order and augmentation follow from the seed, the epoch and the sample, never the rank."""

    def __init__(self, dataset: Dataset, clips: Clips, card: Card, ranks: Ranks) -> None:
        self.dataset, self.card = dataset, card
        self.clips, self.validation, self.late = clips
        record = TrainingRecord.of(card)
        self.train, self.seed = record.train, record.seed
        self.share = Share.of(self.train, ranks.index, ranks.count)
        self.schedule = Schedule(self.train, len(self.clips))
        places = {name: place for place, name in enumerate(card.classes)}
        self.labels = np.array([places.get(name, -1) for name in dataset.classes])[
            dataset.catalogue.labels
        ]
        chance = MIRRORED[self.train.mirror]
        self._mirror = np.array([chance * (name not in record.unmirrored) for name in card.classes])
        self._early = self._without_late()
        self._epoch, self._order = -1, np.empty(0, int)
        self._plan = lru_cache(1)(self._planned)  # Streams that train at once share each plan.
        self._device, self._table = ranks.device, on_the_gpu(dataset.table, ranks.device)

    def _without_late(self) -> np.ndarray:
        """Until a late clip joins, others of its class take its turns."""
        clips, late = self.clips.copy(), np.isin(self.clips, self.late)
        for label in np.unique(self.labels[self.late]):
            own = self.labels[clips] == label
            clips[own & late] = np.resize(np.unique(clips[own & ~late]), (own & late).sum())
        return clips

    def _samples(self, epoch: int, place: int) -> np.ndarray:
        """Sample s is clip `s mod clips` in pass `s // clips`."""
        if epoch != self._epoch:
            random = np.random.default_rng([self.seed, _ORDER, epoch])
            self._epoch = epoch
            self._order = random.permutation(len(self.clips) * self.schedule.passes)
        size = self.train.batch_size
        return self._order[place * size : (place + 1) * size][self.share.clips]

    def _planned(self, step: int) -> tuple[Plan, np.ndarray]:
        card = self.card
        epoch, place = divmod(step, self.schedule.epoch_steps)
        samples = self._samples(epoch, place)
        generators = [np.random.default_rng([self.seed, _AUGMENTATION, epoch, s]) for s in samples]
        clips = self._early if step < self.schedule.calibration_step else self.clips
        chosen, train = clips[samples % len(clips)], self.train
        mirror = self._mirror[self.labels[chosen]].tolist() if train.mirror else None
        augmentation = Augmentation(train.rotation, generators, mirror, train.distort)
        plan = plan_batch(
            self.dataset.table, self.dataset.spans_of(chosen), card.preprocess,
            card.signature.layout, augmentation,
        )  # fmt: skip
        return plan, self.labels[chosen]

    def at(self, step: int) -> tuple[Tensor, Tensor]:
        """The clips and labels of this rank's pieces, one after the other."""
        (plan, labels), table, device = self._plan(step), self._table, self._device
        if table is None:
            return send(apply_plan(self.dataset.table, plan), device), send(labels, device)
        return apply_plan(table, Plan(*(send(part, device) for part in plan))), send(labels, device)
