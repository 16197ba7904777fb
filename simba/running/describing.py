"""Writes a run's card from its settings and its data."""

import logging

import numpy as np

from simba.data.dataset import Dataset
from simba.data.poses import Poses
from simba.data.sampling import apply_plan, body_size, motion, plan_batch
from simba.data.splits import Split
from simba.errors import SimbaError
from simba.running.fine_tuning import Pretrained
from simba.settings import Config
from simba.storage.card import Card
from simba.storage.record import TrainingRecord, pack_fingerprints

log = logging.getLogger(__name__)

CLIPS_MEASURED = 100


def _class_frames(dataset: Dataset, clips: np.ndarray, classes: tuple[str, ...]) -> tuple[int, ...]:
    lengths, labels = dataset.catalogue.lengths[clips], dataset.catalogue.labels[clips]
    of_each = (lengths[labels == dataset.classes.index(name)] for name in classes)
    return tuple(int(np.median(own if len(own) else lengths)) for own in of_each)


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
    classes, layout = _classes(dataset, split), catalogue.signature.layout
    if config.train.mirror and not layout.mirror:
        raise SimbaError(f"train.mirror needs `mirror` pairs in the layout {layout.name}.")
    measured = split.train[:: max(1, len(split.train) // CLIPS_MEASURED)]
    plan = plan_batch(
        dataset.table, dataset.spans_of(measured), config.preprocess, catalogue.signature.layout
    )
    record = TrainingRecord(
        train=config.train,
        seed=config.seed,
        selection=config.data.selection(),
        data=split.digest(catalogue),
        init=pretrained.digest() if pretrained else None,
        trained_on=pack_fingerprints(np.concatenate(seen)),
    )
    return Card(
        streams=config.streams,
        classes=classes,
        signature=catalogue.signature,
        preprocess=config.preprocess,
        model=config.model,
        body_size=float(np.median([body_size(dataset[n].keypoints) for n in measured])),
        least_motion=float(np.quantile([motion(dataset[n].keypoints) for n in measured], 0.05)),
        class_frames=_class_frames(dataset, split.train, classes),
        poses=Poses.of(apply_plan(dataset.table, plan)),
        training=record.model_dump(mode="json"),
    )
