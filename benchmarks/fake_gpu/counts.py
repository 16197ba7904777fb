"""A training step and a scoring call on the fake GPU, through the product's own code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import simba
from benchmarks.fake_gpu.device import DEVICE, Counts, fake_gpu
from benchmarks.shapes import Shape
from simba.settings import TrainSettings
from simba.storage.card import MODEL_FILE
from simba.storage.weights import save_tensors
from simba.training.batches import Batches, Clips
from simba.training.engine import Engine
from simba.training.ranks import Ranks


def summary(counts: Counts) -> dict:
    return {
        "launches": counts.launches.total(),
        "Triton launches": sum(n for op, n in counts.launches.items() if op.startswith("triton")),
        "traffic, GB": round(counts.traffic.total() / 1e9, 1),
        "peak, GB": round(counts.peak_bytes / 1e9, 1),
    }


@contextmanager
def training(shape: Shape, **settings: object) -> Iterator[tuple[Engine, Batches, Counts]]:
    """After the first step. The steps run eagerly, so what a graph would replay is counted."""
    train, ranks = TrainSettings(**settings), Ranks(DEVICE)
    card, dataset = (
        shape.card().model_copy(update={"training": {"train": train.model_dump()}}),
        shape.dataset(train.batch_size),
    )
    with fake_gpu() as counts, patch("simba.training.engine.has_graphs", lambda _: False):
        engine = Engine(shape.ours("joint"), ranks, train)
        batches = Batches(dataset, Clips(dataset.catalogue.splits["train"]), card, ranks)
        engine.step(*batches.at(0), train.lr)
        yield engine, batches, counts


def training_step(shape: Shape, **settings: object) -> dict:
    with training(shape, **settings) as (engine, batches, counts), counts.afresh():
        engine.step(*batches.at(1), engine.train.lr)
    return summary(counts)


def scoring_call(shape: Shape, batch: int) -> dict:
    """Only collecting the result may wait for the device."""
    with TemporaryDirectory() as folder:
        save_tensors(Path(folder, MODEL_FILE), shape.ours().state_dict(), shape.card())
        with fake_gpu() as counts:
            model, clips = simba.load(folder, device=str(DEVICE)), shape.clips(batch).numpy()
            assert model.predict(clips[:1]).shape == (1, shape.classes)
            with counts.afresh():
                pending = model.runtime.submit(clips)
            assert pending().shape == (batch, 1, shape.classes)
    return summary(counts)
