"""A rank's share of each training batch."""

from functools import cache, lru_cache

import numpy as np
import torch
from torch import Tensor

from simba.card import Card
from simba.data.dataset import Dataset
from simba.data.sampling import Augmentation, Plan, apply_plan, plan_batch
from simba.ops.hardware import send
from simba.training.schedule import Schedule

_ORDER, _AUGMENTATION = range(2)  # Keep the two kinds of random key apart.
GPU_SHARE = 0.15


class Batches:
    """Order and augmentation follow from the seed, the epoch and the sample, never the rank."""

    def __init__(
        self, dataset: Dataset, clips: np.ndarray, card: Card, rank: int, ranks: int
    ) -> None:
        self.dataset, self.clips, self.card = dataset, clips, card
        self.rank, self.ranks = rank, ranks
        self.schedule = Schedule(card.train, len(clips))
        places = {name: place for place, name in enumerate(card.classes)}
        self.labels = np.array([places.get(name, -1) for name in dataset.classes])[
            dataset.catalogue.labels[clips]
        ]
        self._epoch, self._order = -1, np.empty(0, int)
        # Streams that train at once share each plan.
        self._plan, self._table = lru_cache(1)(self._planned), cache(self._table_on)

    def _samples(self, epoch: int, place: int) -> np.ndarray:
        """Sample s is clip `s mod clips` in pass `s // clips`."""
        if epoch != self._epoch:
            random = np.random.default_rng([self.card.seed, _ORDER, epoch])
            self._epoch = epoch
            self._order = random.permutation(len(self.clips) * self.schedule.passes)
        size = self.card.train.batch_size
        batch = self._order[place * size : (place + 1) * size]
        return batch.reshape(self.card.train.accumulate, self.ranks, -1)[:, self.rank].flatten()

    def _planned(self, step: int) -> tuple[Plan, np.ndarray]:
        card = self.card
        epoch, place = divmod(step, self.schedule.epoch_steps)
        samples = self._samples(epoch, place)
        generators = [np.random.default_rng([card.seed, _AUGMENTATION, epoch, s]) for s in samples]
        chosen = samples % len(self.clips)
        train = card.train
        augmentation = Augmentation(train.rotation, generators, train.mirror, train.distort)
        plan = plan_batch(
            self.dataset.table, self.dataset.spans[self.clips[chosen]], card.preprocess,
            card.signature.layout, augmentation,
        )  # fmt: skip
        return plan, self.labels[chosen]

    def _table_on(self, device: torch.device) -> Tensor | None:
        """The clips in a GPU's memory, where they take a small share of it."""
        table = self.dataset.table
        if device.type != "cuda" or table.nbytes > GPU_SHARE * torch.cuda.mem_get_info(device)[1]:
            return None
        return torch.tensor(table, device=device)

    def at(self, step: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """The clips and labels of all accumulation pieces, one after the other."""
        (plan, labels), table = self._plan(step), self._table(device)
        if table is None:
            return send(apply_plan(self.dataset.table, plan), device), send(labels, device)
        return apply_plan(table, Plan(*(send(part, device) for part in plan))), send(labels, device)
