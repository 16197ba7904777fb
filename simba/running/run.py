"""A whole run: read the data, train each stream, then fuse and score."""

import json
import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simba.data.dataset import Dataset
from simba.data.opening import open_dataset, read_options
from simba.data.readers.ntu import count_notes
from simba.data.splits import Split
from simba.files import write_atomically
from simba.models.architecture import Stream
from simba.models.registry import keywords_for
from simba.running import folder, series
from simba.running.describing import adapted, clips_to_train, describe
from simba.running.fine_tuning import Pretrained
from simba.running.launch import Noticeboard
from simba.running.processes import processes_worth_starting, train_in_processes
from simba.running.scheduler import Assignment, assign, describe_assignment
from simba.running.streams import Run, train_streams
from simba.running.tracking import tracking
from simba.scoring.evaluation import accuracies
from simba.scoring.model import load
from simba.settings import Config, TrainSettings
from simba.storage.card import Card
from simba.training.launchers import engine_factory
from simba.training.pieces import pieces_of, ranks_per_piece
from simba.training.ranks import Ranks
from simba.training.schedule import Schedule
from simba.training.stopping import (
    EARLY_ENDS,
    SigtermWatch,
    StoppedError,
    no_watch,
    raise_the_cause,
)
from simba.viewing.report import write_report

log = logging.getLogger(__name__)


def read_data(config: Config, pretrained: Pretrained | None) -> Dataset:
    data = config.data
    model = pretrained.card.signature if pretrained else None
    dataset = open_dataset(data.sources(), replace(read_options(**data.reading()), model=model))
    if model and dataset.catalogue.signature != model:
        dataset = Dataset.collect(replace(dataset.as_pending(), signature=model))  # Adds persons.
    for note in dataset.catalogue.notes:
        log.info("%s", note)
    for note in count_notes(dataset.catalogue):
        log.warning("%s", note)
    return dataset


def _split(config: Config, dataset: Dataset) -> Split:
    split = Split.choose(dataset, config.data)
    if split.held_out and not config.data.folds:
        log.info("The data has no test split, so %d clips are held out.", len(split.test))
    if len(split.validation):
        log.info("%d clips validate each epoch, and are not trained on.", len(split.validation))
    if unused := len(dataset) - len(split.train) - len(split.test) - len(split.validation):
        log.info("%d clips have no label or lie outside this split, and are not used.", unused)
    return split


def _score(
    out: Path, card: Card, dataset: Dataset, test: np.ndarray, notes: list[str], ranks: Ranks
) -> dict[str, Any]:
    """Each rank scores its own share of the clips, so each clip counts once."""

    def fusable() -> list[Stream]:
        folder.check_same_recipe(out, card)
        return folder.finished_streams(out)

    model = load(out, streams=ranks.on_main(fusable), device=str(ranks.device))
    mine = np.array_split(test, ranks.count)[ranks.index]
    scores = model.stream_scores((dataset[n].keypoints for n in mine), len(mine))
    scores = np.concatenate(ranks.gather(scores))
    results = accuracies(model.card, dataset, test, scores, notes)

    def write() -> None:
        write_report(out / folder.REPORT_FILE, out, model.card, dataset, test, scores, results)
        write_atomically(out / series.RESULTS_FILE, json.dumps(results, indent=2))
        log.info("The report is %s.", out / folder.REPORT_FILE)

    ranks.on_main(write)
    return results


def _own_ranks(everyone: Ranks, assignments: list[Assignment], train: TrainSettings) -> Ranks:
    """Those that train this rank's streams."""
    sharing = [
        ranks[first : first + count]
        for _, ranks in assignments
        if (count := ranks_per_piece(train, len(ranks))) > 1 and train.sync_norms
        for first in range(0, len(ranks), count)
    ]
    group = everyone.group_among([ranks for _, ranks in assignments])
    return Ranks(everyone.device, group, everyone.group_among(sharing))


def _train_on_ranks(
    run: Run, assignments: list[Assignment], everyone: Ranks, watch: SigtermWatch
) -> None:
    """Returns when every rank has done its part. If one stream fails or stops, all do."""
    ranks, board = _own_ranks(everyone, assignments, run.config.train), Noticeboard(everyone)
    problem: Exception | None = None
    with watch() as terminated:
        try:
            for line, (streams, members) in enumerate(assignments):
                if everyone.index in members:
                    train_streams(
                        run, streams, ranks, lambda: terminated() or board.asked_to_stop(), line
                    )
        except EARLY_ENDS as error:
            problem = error
            board.ask_all_to_stop()
        failed = problem is not None and not isinstance(problem, StoppedError)
        if not board.wait_for_all(lambda: failed or terminated()):
            raise problem or StoppedError("Stopped.")
        if terminated():
            problem = problem or StoppedError("Stopped.")
        problems = everyone.gather(problem)
        raise_the_cause(problems)


def _train_unfinished(
    run: Run, schedule: Schedule, unfinished: Sequence[Stream], everyone: Ranks, watch: SigtermWatch
) -> None:
    train, count = run.config.train, everyone.count
    streams = list(dict.fromkeys(run.config.streams))
    if everyone.group is None and everyone.device.type == "cpu":
        count = processes_worth_starting(run, schedule)
    assignments = assign(streams, unfinished, count, train)
    if count > everyone.count:
        return train_in_processes(run, assignments, count, watch)
    if count > 1 and assignments:
        log.info("Training %s.", "; ".join(map(describe_assignment, assignments)))
    if idle := count - sum(len(ranks) for _, ranks in assign(streams, streams, count, train)):
        log.warning(
            "%d rank(s) stay idle: a stream's ranks cannot share its %d piece(s) of a batch "
            "equally. A smaller train.piece_size would use them, but changes the result.",
            idle, len(pieces_of(train)),
        )  # fmt: skip
    _train_on_ranks(run, assignments, everyone, watch)


def _train_one(
    config: Config, dataset: Dataset, pretrained: Pretrained | None, everyone: Ranks,
    watch: SigtermWatch,
) -> dict[str, Any] | None:  # fmt: skip
    out, split = Path(config.out).expanduser(), _split(config, dataset)
    clips = clips_to_train(config, dataset, split)
    config = adapted(config, dataset, clips)
    card = describe(config, dataset, split, pretrained)
    run = Run(out, config, card, dataset, clips, pretrained, engine_factory(config, everyone))
    schedule = Schedule(config.train, len(clips.train))  # It refuses too few clips.
    log.info(
        "%d training and %d test clips of %d classes: %s. Training on %d x %s, into %s.",
        len(split.train), len(split.test), len(card.classes), card.signature,
        everyone.count, everyone.device.type, out,
    )  # fmt: skip
    with ExitStack() as tracked:
        with ExitStack() as locks:
            unfinished = everyone.on_main(lambda: folder.claim(out, config, card, locks))
            results: list[dict[str, Any]] = []
            everyone.on_main(lambda: tracked.enter_context(tracking(config, results)))
            _train_unfinished(run, schedule, unfinished, everyone, watch)
        if config.score:
            notes = split.notes(dataset.catalogue, config.data)
            results.append(_score(out, card, dataset, split.test, notes, everyone))
    return next(iter(results), None)


def train(config: Config, everyone: Ranks, watch: SigtermWatch = no_watch) -> dict[str, Any] | None:
    """Does whatever is unfinished, and gives the results unless `score` is off."""
    engine_factory(config, everyone)  # Mistakes in these two need not wait for the data.
    keywords_for(config.model)
    pretrained = Pretrained(Path(config.init).expanduser(), config.model) if config.init else None
    dataset, runs = read_data(config, pretrained), series.runs_of(config)
    if len(runs) == 1:
        return _train_one(runs[""], dataset, pretrained, everyone, watch)
    out = Path(config.out).expanduser()
    everyone.on_main(lambda: folder.claim_for_a_series(out, config))
    each = {
        name: _train_one(own, dataset, pretrained, everyone, watch) for name, own in runs.items()
    }
    if not config.score:
        return None
    results = series.summary_of({name: own for name, own in each.items() if own})
    everyone.on_main(
        lambda: write_atomically(out / series.RESULTS_FILE, json.dumps(results, indent=2))
    )
    return results
