"""A whole run: read the data, train each stream, then fuse and score."""

import json
import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simba.card import Card
from simba.data.dataset import Dataset
from simba.data.readers.ntu import count_notes
from simba.data.sources import open_dataset, read_options
from simba.data.splits import Split, protocols
from simba.deploy.evaluation import accuracies
from simba.deploy.model import load
from simba.files import write_atomically
from simba.models.architecture import Stream
from simba.ops.hardware import keep_freed_memory
from simba.settings import Config
from simba.training import folder
from simba.training.describing import describe
from simba.training.engine import Engine
from simba.training.fine_tuning import Pretrained
from simba.training.graph_engine import GraphEngine
from simba.training.launchers import engine_factory
from simba.training.ranks import Ranks
from simba.training.trainers import Trainers
from simba.training.turns import streams_at_once, train_together
from simba.training.workers import train_apart, worker_count
from simba.viewing.report import write_report

log = logging.getLogger(__name__)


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
    scores = np.concatenate(ranks.gather(scores))
    results = accuracies(model.card, dataset, test, scores)

    def write() -> None:
        write_report(out / folder.REPORT_FILE, out, model.card, dataset, test, scores)
        write_atomically(out / folder.RESULTS_FILE, json.dumps(results, indent=2))
        log.info("The report is %s.", out / folder.REPORT_FILE)

    ranks.on_main(write)
    return results


def train(config: Config, ranks: Ranks) -> dict[str, Any] | None:
    """Does whatever is unfinished, and gives the results unless `score` is off."""
    config.train.check_shareable(ranks.count)
    engine = engine_factory(config, ranks).func
    keep_freed_memory()
    out = Path(config.out).expanduser()
    pretrained = Pretrained(Path(config.init).expanduser(), config.model) if config.init else None
    dataset, split = read_data(config, pretrained)
    card = describe(config, dataset, split, pretrained)
    trainers = Trainers(out, config, card, dataset, split.train, pretrained)
    batches = trainers.batches(ranks)
    log.info(
        "%d training and %d test clips of %d classes: %s. Training on %d x %s, into %s.",
        len(split.train), len(split.test), len(card.classes), card.signature,
        ranks.count, ranks.device.type, out,
    )  # fmt: skip
    with ExitStack() as locks:
        streams = ranks.on_main(lambda: folder.claim(out, config, card, locks))
        alone = engine is Engine and ranks.lone_cpu
        if alone and (workers := worker_count(trainers, batches.schedule)) > 1:
            train_apart(trainers, streams, workers)
        else:
            together = streams_at_once(card, ranks.device) if engine is GraphEngine else 1
            for first in range(0, len(streams), together):
                group = streams[first : first + together]
                train_together([trainers.of(s, ranks, batches) for s in group], ranks.device)
    return _score(out, card, dataset, split.test, ranks) if config.score else None
