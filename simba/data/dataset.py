"""A data set: unpadded clips end to end in one memory-mapped table, and their catalogue."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from tempfile import TemporaryFile
from typing import IO, overload

import numpy as np

from simba.data.clips import Clip, Signature, with_persons
from simba.data.pending import Job, PendingClips
from simba.errors import SimbaError

UNLABELLED = -1
KEYPOINT_TYPE = np.dtype("<f4")


def fingerprint(keypoints: np.ndarray) -> int:
    """Equal for clips of equal content, whatever their names and absent persons."""
    seen = [person for person in keypoints.swapaxes(0, 1) if person[0].any() or person.any()]
    digest = hashlib.sha256()
    for person in seen:  # Adding zero turns -0.0 into 0.0.
        digest.update(np.add(person, 0, dtype=KEYPOINT_TYPE, order="C").data)
    return int.from_bytes(digest.digest()[:8], "little")


@dataclass(frozen=True)
class Catalogue:
    """Everything about a data set but its keypoints."""

    signature: Signature
    classes: Sequence[str]
    names: Sequence[str]
    labels: np.ndarray
    lengths: np.ndarray
    fingerprints: np.ndarray
    splits: dict[str, np.ndarray]
    """The clips of each split, in order."""
    skipped: Sequence[str] = ()
    notes: Sequence[str] = ()
    """How the files were read."""
    tags: dict[str, list[str]] = field(default_factory=dict)
    """For columns such as `subject`, each clip's value."""
    rates: Sequence[float | None] = ()
    """Each clip's frames a second, if any clip says."""


def write_keypoints(source: PendingClips, file: IO[bytes]) -> Catalogue:
    """Streams the clips into `file`, one in memory at a time."""
    names, labels, lengths, fingerprints = [], [], [], []
    splits, tags, rates = defaultdict(list), defaultdict[str, dict[int, str]](dict), []
    for number, clip in enumerate(source.clips()):
        keypoints = with_persons(clip.keypoints, source.signature.persons)
        file.write(np.ascontiguousarray(keypoints, KEYPOINT_TYPE).data.cast("B"))
        names.append(clip.name)
        labels.append(UNLABELLED if clip.label is None else clip.label)
        lengths.append(len(keypoints))
        fingerprints.append(fingerprint(keypoints))
        for split in clip.splits:
            splits[split].append(number)
        for tag, value in clip.tags.items():
            tags[tag][number] = value
        rates.append(clip.rate)
    return Catalogue(
        source.signature, list(source.classes), names, np.array(labels), np.array(lengths),
        np.array(fingerprints, np.uint64), {s: np.array(splits[s]) for s in sorted(splits)},
        source.skipped, source.notes,
        {tag: [own.get(n, "") for n in range(len(names))] for tag, own in tags.items()},
        rates if any(rates) else [],
    )  # fmt: skip


class Dataset(Sequence[Clip]):
    """A sequence of cleaned clips. `classes[clip.label]` names a clip's class."""

    def __init__(
        self,
        name: str,
        catalogue: Catalogue,
        file: IO[bytes],
        offset: int = 0,
        verified: bool = True,
    ) -> None:
        self.name, self.catalogue = name, catalogue
        stops = np.cumsum(catalogue.lengths)
        self._spans = np.stack([stops - catalogue.lengths, stops], axis=1)
        shape = (int(stops[-1]), *catalogue.signature.frame_shape)
        self.table = np.asarray(np.memmap(file, KEYPOINT_TYPE, "r", offset, shape))
        self._verified = np.full(len(stops), verified)

    def spans_of(self, numbers: np.ndarray) -> np.ndarray:
        """The clips' rows in the table. A large file is verified clip by clip, as it is used."""
        for number in numbers[~self._verified[numbers]]:
            clip = self.table[slice(*self._spans[number])]
            if fingerprint(clip) != int(self.catalogue.fingerprints[number]):
                raise SimbaError(
                    f"{self.name} is damaged, in the clip {self.catalogue.names[number]}. "
                    "Run simba prepare again."
                )
            self._verified[number] = True
        return self._spans[numbers]

    @classmethod
    def collect(cls, source: PendingClips) -> "Dataset":
        """Reads a source into a temporary file, so that a large one does not fill the memory."""
        with TemporaryFile() as file:
            catalogue = write_keypoints(source, file)
            file.flush()
            return cls(source.name, catalogue, file)

    @property
    def classes(self) -> list[str]:
        return list(self.catalogue.classes)

    @cached_property
    def _members(self) -> dict[str, set[int]]:
        return {split: set(clips.tolist()) for split, clips in self.catalogue.splits.items()}

    def __len__(self) -> int:
        return len(self._spans)

    @overload
    def __getitem__(self, number: int) -> Clip: ...
    @overload
    def __getitem__(self, number: slice) -> list[Clip]: ...
    def __getitem__(self, number: int | slice) -> Clip | list[Clip]:
        if isinstance(number, slice):
            return [self[n] for n in range(len(self))[number]]
        number = range(len(self))[number]
        ((start, stop),), label = (
            self.spans_of(np.array([number])),
            int(self.catalogue.labels[number]),
        )
        return Clip(
            self.catalogue.names[number],
            None if label == UNLABELLED else label,
            self.table[start:stop].copy(),
            tuple(split for split, clips in self._members.items() if number in clips),
            {tag: own[number] for tag, own in self.catalogue.tags.items() if own[number]},
            self.catalogue.rates[number] if self.catalogue.rates else None,
        )

    def as_pending(self) -> PendingClips:
        def jobs() -> Iterator[Job]:
            for number, name in enumerate(self.catalogue.names):
                self.spans_of(np.array([number]))  # Damage must not pass for one bad clip.
                yield Job(f"{self.name}: {name}", partial(self.__getitem__, number))

        return PendingClips(self.name, self.catalogue.signature, self.classes, jobs(), len(self))
