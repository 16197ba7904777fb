"""Makes the trainer of any stream of a run, in whichever process is to train it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from simba.card import Card
from simba.data.dataset import Dataset
from simba.models.architecture import STREAMS, Stream
from simba.models.weights import build_network
from simba.settings import Config
from simba.training.batches import Batches
from simba.training.fine_tuning import Pretrained
from simba.training.launchers import engine_factory
from simba.training.loop import StreamTrainer
from simba.training.ranks import Ranks


@dataclass(frozen=True)
class Trainers:
    out: Path
    config: Config
    card: Card
    dataset: Dataset
    clips: np.ndarray
    """Those to train on."""
    pretrained: Pretrained | None

    def batches(self, ranks: Ranks) -> Batches:
        return Batches(self.dataset, self.clips, self.card, ranks.index, ranks.count)

    def of(self, stream: Stream, ranks: Ranks, batches: Batches) -> StreamTrainer:
        card, make_engine = self.card.for_streams(stream), engine_factory(self.config, ranks)
        torch.manual_seed(card.seed * len(STREAMS) + STREAMS.index(stream))
        network = build_network(card)
        if self.pretrained:
            self.pretrained.initialise(network, card)
        folder = self.out / stream
        return StreamTrainer(folder, card, self.config, ranks, batches, network, make_engine)
