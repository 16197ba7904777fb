"""Chooses the clips to train on and the clips to test on."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from simba.data.clips import name_matcher
from simba.data.dataset import UNLABELLED, Catalogue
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


def _hold_out(catalogue: Catalogue, clips: np.ndarray, share: float) -> np.ndarray:
    """Chosen by content, so copies of a clip stay together, and no seed or name matters."""
    prints, labels = catalogue.fingerprints[clips], catalogue.labels[clips]
    held = []
    for label in np.unique(labels):
        distinct = np.unique(prints[labels == label])
        held += list(distinct[: min(len(distinct) - 1, max(1, round(share * len(distinct))))])
    return clips[np.isin(prints, np.array(held, np.uint64))]


@dataclass(frozen=True)
class Split:
    train: np.ndarray
    test: np.ndarray
    held_out: bool
    """The data had no test clips, so these were taken from the others."""

    @classmethod
    def choose(cls, catalogue: Catalogue, selection: Selection) -> "Split":
        """Leaves out unlabelled clips."""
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
        if len(test):
            return cls(train, test, held_out=False)
        test = _hold_out(catalogue, train, selection.holdout)
        return cls(np.setdiff1d(train, test), test, held_out=True)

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
