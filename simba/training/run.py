"""A whole run: read the data, train each stream, then fuse and score."""

import json
import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from simba.card import Card, pack_fingerprints
from simba.data.dataset import Dataset
from simba.data.poses import Poses
from simba.data.readers.ntu import count_notes
from simba.data.sampling import apply_plan, body_size, plan_batch
from simba.data.sources import open_dataset, read_options
from simba.data.splits import Split, protocols
from simba.deploy.evaluation import accuracies
from simba.deploy.model import load
from simba.errors import SimbaError
from simba.files import write_atomically
from simba.models.architecture import STREAMS, Stream
from simba.models.weights import build_network
from simba.ops.hardware import keep_freed_memory
from simba.settings import Config
from simba.training import folder
from simba.training.batches import Batches
from simba.training.fine_tuning import Pretrained
from simba.training.graph_engine import GraphEngine
from simba.training.launchers import engine_factory
from simba.training.loop import StreamTrainer
from simba.training.ranks import Ranks
from simba.training.turns import streams_at_once, train_together

log = logging.getLogger(__name__)

CLIPS_MEASURED = 100


def read_data(config: Config, pretrained: Pretrained | None) -> tuple[Dataset, Split]:
    data = config.data
    options = read_options(data.layout, data.persons, data.columns)
    model = pretrained.card.signature if pretrained else None
    dataset = open_dataset(data.sources(), replace(options, model=model))
    if model and dataset.catalogue.signature != model:
        dataset = Dataset.collect(replace(dataset.as_source(), signature=model))  # Adds persons.
    split = Split.choose(dataset.catalogue, data)
    if data.split and not data.test and data.split.lower() not in protocols(dataset.catalogue):
        log.warning("The data has no split named %s, so its only one is used.", data.split)
    if split.held_out:
        log.info("The data has no test split, so %d clips are held out.", len(split.test))
    if unused := len(dataset) - len(split.train) - len(split.test):
        log.info("%d clips have no label or lie outside this split, and are not used.", unused)
    for note in count_notes(dataset.catalogue):
        log.warning("%s", note)
    return dataset, split


def _classes(dataset: Dataset, split: Split) -> tuple[str, ...]:
    trained, tested = (
        np.unique(dataset.catalogue.labels[part]) for part in (split.train, split.test)
    )
    if len(trained) < 2:
        raise SimbaError(
            f"{dataset.name} has training clips of {len(trained)} class(es); 2 are the least."
        )
    if not len(tested):
        raise SimbaError(f"{dataset.name} has too few clips to hold any out for testing.")
    if untrained := [dataset.classes[label] for label in np.setdiff1d(tested, trained)]:
        log.warning(
            "These classes have test clips but no training clips: %s.", ", ".join(untrained)
        )
    return tuple(dataset.classes[label] for label in np.union1d(trained, tested))


def describe(config: Config, dataset: Dataset, split: Split, pretrained: Pretrained | None) -> Card:
    catalogue = dataset.catalogue
    seen = [
        catalogue.fingerprints[split.train],
        *([pretrained.fingerprints()] if pretrained else []),
    ]
    classes = _classes(dataset, split)
    measured = split.train[:: max(1, len(split.train) // CLIPS_MEASURED)]
    plan = plan_batch(
        dataset.table, dataset.spans[measured], config.preprocess, catalogue.signature.layout
    )
    return Card(
        streams=config.streams,
        classes=classes,
        signature=catalogue.signature,
        preprocess=config.preprocess,
        model=config.model,
        body_size=float(np.median([body_size(dataset[n].keypoints) for n in measured])),
        poses=Poses.of(apply_plan(dataset.table, plan)),
        train=config.train,
        seed=config.seed,
        selection=config.data.selection(),
        data=split.digest(catalogue),
        init=pretrained.digest() if pretrained else None,
        trained_on=pack_fingerprints(np.concatenate(seen)),
    )


def _fresh_network(card: Card, pretrained: Pretrained | None) -> torch.nn.Module:
    torch.manual_seed(card.seed * len(STREAMS) + STREAMS.index(card.streams[0]))
    network = build_network(card)
    if pretrained:
        pretrained.initialise(network, card)
    return network


def _score(
    out: Path, card: Card, dataset: Dataset, test: np.ndarray, ranks: Ranks
) -> dict[str, Any]:
    """Each rank scores its own share of the clips, so each clip counts once."""

    def fusable() -> list[Stream]:
        folder.check_same_recipe(out, card)
        return folder.finished_streams(out)

    model = load(out, streams=ranks.on_main(fusable), device=str(ranks.device))
    mine = np.array_split(test, ranks.count)[ranks.index]
    scores = model.stream_scores((dataset[n].keypoints for n in mine), len(mine))
    results = accuracies(model.card, dataset, test, np.concatenate(ranks.gather(scores)))
    ranks.on_main(
        lambda: write_atomically(out / folder.RESULTS_FILE, json.dumps(results, indent=2))
    )
    return results


def train(config: Config, ranks: Ranks) -> dict[str, Any] | None:
    """Does whatever is unfinished, and gives the results unless `score` is off."""
    config.train.check_shareable(ranks.count)
    make_engine = engine_factory(config, ranks)
    keep_freed_memory()
    out = Path(config.out).expanduser()
    pretrained = Pretrained(Path(config.init).expanduser(), config.model) if config.init else None
    dataset, split = read_data(config, pretrained)
    card = describe(config, dataset, split, pretrained)
    batches = Batches(dataset, split.train, card, ranks.index, ranks.count)
    log.info(
        "%d training and %d test clips of %d classes: %s. Training on %d x %s, into %s.",
        len(split.train), len(split.test), len(card.classes), card.signature,
        ranks.count, ranks.device.type, out,
    )  # fmt: skip

    def trainer(stream: Stream) -> StreamTrainer:
        own = card.for_streams(stream)
        network = _fresh_network(own, pretrained)
        return StreamTrainer(out / stream, own, config, ranks, batches, network, make_engine)

    graphed = make_engine.func is GraphEngine
    with ExitStack() as locks:
        streams = ranks.on_main(lambda: folder.claim(out, config, card, locks))
        together = streams_at_once(card, ranks.device) if graphed else 1
        for first in range(0, len(streams), together):
            train_together(list(map(trainer, streams[first : first + together])), ranks.device)
    return _score(out, card, dataset, split.test, ranks) if config.score else None
