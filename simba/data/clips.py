"""A clip, and what a model needs to know about the clips it is given."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from simba.layouts import Layout
from simba.schema import Record

MAX_PERSONS = 16
MAX_FRAMES = 1_000_000
BETWEEN_TAG = "between actions"  # Its value is the class of such clips.

# What was done to the coordinates before we got them; a model cannot undo it.
Normalisation = Literal["raw", "centred on each frame", "scaled to the image"]


class Action(NamedTuple):
    label: str
    first: int
    last: int


@dataclass(frozen=True)
class Clip:
    name: str
    label: int | None
    """An index into the data's classes."""
    keypoints: np.ndarray
    """float32 (frames, persons, joints, coordinates). An absent person is all zeros."""
    splits: tuple[str, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict)
    """What else its table says of the whole clip, such as its `subject`."""
    rate: float | None = None
    """Frames a second, where the file or the user says."""
    person: str = ""
    """Set where the clip is one of several tracked persons of a recording."""
    actions: tuple[Action, ...] = ()
    """Of a recording that was left whole."""
    seconds: np.ndarray | None = None
    """Each frame's, from the first, where its file has times."""


class Signature(Record):
    """What all clips of a data set have in common."""

    layout: Layout
    persons: int = Field(ge=1, le=MAX_PERSONS)
    coordinates: Literal[2, 3]
    normalisation: Normalisation = "raw"

    @property
    def frame_shape(self) -> tuple[int, int, int]:
        return self.persons, len(self.layout.joints), self.coordinates

    def accepts(self, data: "Signature") -> bool:
        return (
            self.layout.same_skeleton(data.layout)
            and (self.coordinates, self.normalisation) == (data.coordinates, data.normalisation)
            and self.persons >= data.persons
        )

    def __str__(self) -> str:
        how = "" if self.normalisation == "raw" else f", {self.normalisation}"
        return f"{self.layout} in {self.coordinates}D with {counted(self.persons, 'person')}{how}"


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 'es' if thing.endswith('s') else 's'}"


def at_most(count: int, items: Any) -> Any:
    """Spread evenly over all of them."""
    return items[:: -(-len(items) // count)]


def name_key(name: str) -> str:
    """Equal for names that differ only in letter case, or in how their accents are encoded."""
    return unicodedata.normalize("NFC", name).casefold()


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts `take2` before `take10`."""
    return [(int(n or -1), text) for n, text in re.findall(r"(\d{1,30})|(\D+)", name_key(name))]


def name_matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """A glob matches a clip's whole name, or its end after any slash."""
    bare = [
        re.sub(r"\.(csv|tsv|txt|dat|trc|parquet|npy|json|skeleton)$", "", glob, flags=re.I)
        for glob in globs
    ]
    patterns = [pattern for glob in bare for pattern in (glob, f"*/{glob}")]
    return lambda name: any(fnmatchcase(name, pattern) for pattern in patterns)


def perhaps(conditions: Any) -> bool:
    """Whether any holds, to skip needless work. Values that an export traces may be anything."""
    return not isinstance(conditions, np.ndarray | np.generic) or bool(conditions.any())


def presence(keypoints: Any) -> Any:
    """(frames, persons): who is there."""
    return keypoints.reshape(*keypoints.shape[:2], -1).any(-1)


def with_persons(keypoints: np.ndarray, persons: int) -> np.ndarray:
    """Adds absent persons."""
    missing = persons - keypoints.shape[1]
    return np.pad(keypoints, ((0, 0), (0, missing), (0, 0), (0, 0))) if missing else keypoints


def normalisation_of(keypoints: np.ndarray) -> Normalisation | None:
    """Whether a joint of the first person is pinned to the origin. None if it cannot be told."""
    person = keypoints[:, 0]
    first = np.square(person[0], dtype=float).sum(1)
    if first.min() > 1e-6 * first.max() and (person[-1] != person[0]).any():
        return "raw"  # The usual case, which two frames settle.
    person = person[person.any((1, 2))]
    if (person == person[:1]).all() or not np.isfinite(person).all():
        return None
    pinned = np.abs(person).max((0, 2)) <= 1e-6 * np.abs(person).max()
    return "centred on each frame" if pinned.any() else "raw"
