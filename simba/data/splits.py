"""Chooses the clips to train on and the clips to test on."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from simba.data.clips import name_matcher
from simba.data.dataset import UNLABELLED, Catalogue, Dataset
from simba.data.groups import folds_of, group_names, groups_of, hold_out
from simba.errors import SimbaError
from simba.schema import Record, TypedList

NO_CLIPS = np.empty(0, int)
NTU_PROTOCOLS = ("xsub", "xview", "xset")


class Selection(Record):
    split: str | None = None
    """Which protocol to use where the data has several: `xsub` means xsub_train and xsub_test.

    The name of a single split, such as `val`, makes that one the test clips.
    """
    test: Annotated[tuple[str, ...], TypedList] = ()
    """Globs for the names of the test clips. They replace the data's own splits."""
    first_classes: int | None = Field(default=None, ge=2)
    """Uses only this many classes, such as NTU 60 out of NTU 120."""
    holdout: float = Field(default=0.2, gt=0, lt=1)
    """The share of each class to test on, where the data has no test split."""
    group: str | None = None
    """A column, a level of folders or a pattern. A group stays on one side of every split."""
    validation: Annotated[float, Field(ge=0, lt=1)] | str | None = Field(
        default=None, union_mode="left_to_right"
    )
    """The share of the training clips to validate on, or globs for their names."""
    folds: int | None = Field(default=None, ge=2, le=100)
    fold: int | None = Field(default=None, ge=1)
    """Only this one of the folds, counted from 1."""

    @model_validator(mode="after")
    def _fold_exists(self) -> Self:
        if self.fold and self.fold > (self.folds or 0):
            raise ValueError("fold must be at most folds")
        return self


def with_test_globs(catalogue: Catalogue, globs: Sequence[str]) -> Catalogue:
    if not globs:
        return catalogue
    tested = np.array(list(map(name_matcher(globs), catalogue.names)))
    if tested.all() or not tested.any():
        raise SimbaError(
            f"The test glob {', '.join(globs)} matches {'every' if tested.any() else 'no'} clip. "
            f"Clips have names such as {catalogue.names[0]}."
        )
    splits = {"train": np.flatnonzero(~tested), "test": np.flatnonzero(tested)}
    return replace(catalogue, splits=splits)


def protocols(catalogue: Catalogue) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each protocol's training and test clips. Plain `train` and `test` have the name ''."""
    splits = {name.lower(): clips for name, clips in catalogue.splits.items()}
    found = {}
    for name in splits:
        if match := re.fullmatch(r"(.*?)(train|test|val)", name):
            prefix = match[1]
            test = splits.get(f"{prefix}test", NO_CLIPS)
            if not (catalogue.labels[test] != UNLABELLED).any():
                test = splits.get(f"{prefix}val", test)
            found[prefix.rstrip("_-")] = splits.get(f"{prefix}train", NO_CLIPS), test
    return found


def _protocol(catalogue: Catalogue, wanted: str | None) -> tuple[np.ndarray, np.ndarray]:
    found = protocols(catalogue) or {"": (np.arange(len(catalogue.names)), NO_CLIPS)}
    splits = {name.lower(): clips for name, clips in catalogue.splits.items()}
    name = (wanted or "").lower()
    if name in found:
        return found[name]
    if name in splits:
        if (catalogue.labels[splits[name]] == UNLABELLED).all():
            raise SimbaError(f"The clips of the split {wanted} have no labels.")
        train, _ = found.get(re.sub(r"[-_]?(train|test|val)$", "", name), (NO_CLIPS, NO_CLIPS))
        return np.setdiff1d(train, splits[name]), splits[name]
    # The field's NTU files hold one protocol each, and do not name it.
    if len(found) == 1 and (not name or ("" in found and name in NTU_PROTOCOLS)):
        return next(iter(found.values()))
    names = ", ".join(filter(None, found)) or ", ".join(splits)
    lacking = f"no split {wanted}" + ", but " * bool(names) if name else ""
    raise SimbaError(
        f"The data has {lacking}{f'the splits {names}' * bool(names)}. "
        "Choose one with data.split=NAME, or --split NAME when evaluating."
    )


def _held_out(dataset: Dataset, clips: np.ndarray, group: str | None, share: float) -> np.ndarray:
    if not len(clips):
        return clips
    return clips[hold_out(dataset.catalogue, clips, groups_of(dataset, clips, group), share)]


def _validation(
    dataset: Dataset, train: np.ndarray, test: np.ndarray, selection: Selection
) -> np.ndarray:
    """Those that were asked for; or else the data's own `val`, unless that is the test."""
    catalogue, wanted = dataset.catalogue, selection.validation
    if isinstance(wanted, str):
        matches = name_matcher(wanted.split(","))
        if not len(found := train[[matches(catalogue.names[clip]) for clip in train]]):
            raise SimbaError(f"data.validation={wanted} is no share, and matches no training clip.")
        return found
    if wanted is not None:
        return _held_out(dataset, train, selection.group, wanted) if wanted else NO_CLIPS
    own = NO_CLIPS if selection.test else catalogue.splits.get("val", NO_CLIPS)
    return np.setdiff1d(own[catalogue.labels[own] != UNLABELLED], test)


@dataclass(frozen=True)
class Split:
    train: np.ndarray
    test: np.ndarray
    held_out: bool
    """The test clips were taken from the others."""
    validation: np.ndarray

    @classmethod
    def choose(cls, dataset: Dataset, selection: Selection) -> "Split":
        """Leaves out unlabelled clips."""
        catalogue = dataset.catalogue
        group_names(catalogue, selection.group)  # A wrong one is an error even where it is idle.
        catalogue = with_test_globs(catalogue, selection.test)
        usable = catalogue.labels != UNLABELLED
        if not usable.any():
            raise SimbaError(
                "The clips have no labels. Put each in a folder named for its class, "
                "or give a table of them with --labels (data.labels in training)."
            )
        if selection.first_classes:
            usable &= catalogue.labels < selection.first_classes
        train, test = _protocol(catalogue, None if selection.test else selection.split)
        train, test = train[usable[train]], test[usable[test]]
        held_out = not len(test) or bool(selection.folds)
        if selection.folds:  # Test clips of the data's own stay untouched.
            groups = groups_of(dataset, train, selection.group)
            test = train[
                folds_of(catalogue, train, groups, selection.folds) + 1 == (selection.fold or 1)
            ]
        elif held_out:
            test = _held_out(dataset, train, selection.group, selection.holdout)
        train = train[~np.isin(train, test)] if held_out else train
        validation = _validation(dataset, train, test, selection)
        return cls(train[~np.isin(train, validation)], test, held_out, validation)

    def notes(self, catalogue: Catalogue, selection: Selection) -> list[str]:
        """What a figure on these test clips does not show."""
        if names := group_names(catalogue, selection.group):
            both = {names[n] for n in self.train} & {names[n] for n in self.test} - {""}
            return [f"{len(both)} groups have both training and test clips."] * bool(both)
        example = next(
            (t for t, own in catalogue.tags.items() if 1 < len(set(own)) < len(own)), "..."
        )
        return [
            "The test clips were drawn from the same people and recordings as the training clips, "
            f"so this does not show how the model does on new ones. data.group={example} would."
        ] * self.held_out

    def digest(self, catalogue: Catalogue) -> str:
        """Changes with the clips' content, order and classes, but not with their path."""
        content = [
            (
                catalogue.fingerprints[part].tolist(),
                [catalogue.classes[n] for n in catalogue.labels[part]],
            )
            for part in (self.train, self.test)
        ]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]
