"""Settles what a run leaves to its data, and writes its card."""

import logging

import numpy as np

from simba.data import adapting
from simba.data.clips import BETWEEN_TAG, at_most, name_key
from simba.data.dataset import Dataset
from simba.data.familiarity import Familiar
from simba.data.groups import groups_of, hold_out
from simba.data.poses import Poses
from simba.data.sampling import Augmentation, body_size, motion, sample
from simba.data.splits import NO_CLIPS, Split
from simba.errors import SimbaError
from simba.running.fine_tuning import Pretrained
from simba.settings import Config
from simba.storage.card import Card
from simba.storage.record import TrainingRecord, pack_fingerprints
from simba.training.batches import MIRRORED, Clips
from simba.training.schedule import automatic_epochs

log = logging.getLogger(__name__)

CLIPS_MEASURED = 100
FAMILIAR_CLIPS = 500
MOST_LATE_CLIPS = 1000


def _class_frames(dataset: Dataset, clips: np.ndarray, classes: tuple[str, ...]) -> tuple[int, ...]:
    lengths, labels = dataset.catalogue.lengths[clips], dataset.catalogue.labels[clips]
    of_each = (lengths[labels == dataset.classes.index(name)] for name in classes)
    return tuple(int(np.median(own if len(own) else lengths)) for own in of_each)


def _check_classes(dataset: Dataset, split: Split) -> None:
    trained, tested = (
        np.unique(dataset.catalogue.labels[part]) for part in (split.train, split.test)
    )
    if len(trained) < 2:
        raise SimbaError(
            f"{dataset.name} has training clips of {len(trained)} class(es); 2 are the least."
        )
    if not len(tested):
        raise SimbaError(f"{dataset.name} has too few clips or groups to hold any out for testing.")
    if untrained := [dataset.classes[label] for label in np.setdiff1d(tested, trained)]:
        log.warning(
            "These classes have test clips but no training clips: %s.", ", ".join(untrained)
        )


def _classes(dataset: Dataset, split: Split) -> tuple[str, ...]:
    used = np.concatenate([split.train, split.test, split.validation])
    return tuple(dataset.classes[label] for label in np.unique(dataset.catalogue.labels[used]))


def clips_to_train(config: Config, dataset: Dataset, split: Split) -> Clips:
    train, late, catalogue = split.train, NO_CLIPS, dataset.catalogue
    _check_classes(dataset, split)
    if (share := config.train.calibration) and not len(split.validation):
        groups = groups_of(dataset, train, config.data.group)
        late = train[hold_out(catalogue, train, groups, min(share, MOST_LATE_CLIPS / len(train)))]
        # A class with very few clips needs each of them from the start.
        late = late[np.bincount(catalogue.labels[train])[catalogue.labels[late]] * share >= 0.5]
    if config.train.balance:
        train = adapting.with_rare_repeated(dataset, train)
    return Clips(train, split.validation, late)


def adapted(config: Config, dataset: Dataset, clips: Clips) -> Config:
    """With what was left to the data filled in."""
    train, how, signature = config.train, config.preprocess, dataset.catalogue.signature
    if train.epochs is None:
        classes = len(np.unique(dataset.catalogue.labels[clips.train]))
        train = train.model_copy(
            update={"epochs": automatic_epochs(train, classes, len(clips.train))}
        )
    if train.mirror == "auto" and not signature.layout.mirror:
        train = train.model_copy(update={"mirror": False})
    if how.facing and not config.init:
        facing = (signature.coordinates, signature.persons) == (3, 1) and bool(
            signature.layout.mirror
        )
        if facing and adapting.direction_tells_classes(dataset, clips.train):
            log.info("Some classes face opposite ways, so clips are not turned to face forwards.")
            facing = False
        how = how.model_copy(update={"facing": facing})
    return config.model_copy(update={"train": train, "preprocess": how})


def _familiar(config: Config, dataset: Dataset, clips: np.ndarray) -> Familiar:
    """With the turns and mirror images that training shows the network."""
    spans = dataset.spans_of(at_most(FAMILIAR_CLIPS, clips))
    how = config.preprocess.model_copy(update={"frames": min(config.preprocess.frames, 24)})
    random, mirror = np.random.default_rng(0), [MIRRORED[config.train.mirror]] * len(spans)
    ways = None, Augmentation(config.train.rotation, [random] * len(spans), mirror)
    layout = dataset.catalogue.signature.layout
    return Familiar.of(*(sample(dataset.table, spans, how, layout, way) for way in ways))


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
    unmirrored = []
    if config.train.mirror == "auto":
        unmirrored = adapting.classes_tied_to_a_side(dataset, split.train, config.preprocess)
        if unmirrored:
            log.info(
                "These classes seem tied to a side, and are not mirrored: %s.",
                ", ".join(unmirrored),
            )
    between = max(catalogue.tags.get(BETWEEN_TAG, [config.data.between or ""]))
    rates = [rate for n in split.train if catalogue.rates and (rate := catalogue.rates[n])]
    record = TrainingRecord(
        train=config.train,
        seed=config.seed[0],
        unmirrored=tuple(unmirrored),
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
        poses=Poses.of(
            sample(dataset.table, dataset.spans_of(measured), config.preprocess, layout)
        ),
        familiar=_familiar(config, dataset, split.train),
        background=next((name for name in classes if name_key(name) == name_key(between)), None),
        rate=float(np.median(rates)) if rates else None,
        training=record.model_dump(mode="json"),
    )
