"""NTU RGB+D 60 and 120, from the official `.skeleton` files."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from simba.data.clips import Clip, Signature
from simba.data.dataset import Catalogue
from simba.data.folders_and_zips import File
from simba.data.pending import Job, PendingClips
from simba.data.readers import ntu_text
from simba.data.readers.ntu_classes import CLASSES
from simba.data.readers.ntu_cleaning import clean
from simba.data.splits import NO_CLIPS
from simba.errors import SimbaError
from simba.layouts import LAYOUTS

SIGNATURE = Signature(layout=LAYOUTS["kinect_v2"], persons=2, coordinates=3)
NAME = re.compile(r"S(\d{3})C(\d{3})P(\d{3})R\d{3}A(\d{3})", re.IGNORECASE)
LAST_NTU60_SETUP = 17
FILES_WORTH_COMPILING = 20
TRAINING_PERFORMERS = frozenset({
    1, 2, 4, 5, 8, 9, 13, 14, 15, 16, 17, 18, 19, 25, 27, 28, 31, 34, 35, 38, 45, 46, 47, 49, 50,
    52, 53, 54, 55, 56, 57, 58, 59, 70, 74, 78, 80, 81, 82, 83, 84, 85, 86, 89, 91, 92, 93, 94, 95,
    97, 98, 100, 103,
})  # fmt: skip
STANDARD_COUNTS = {
    (60, "xsub"): (40_091, 16_487),
    (60, "xview"): (37_646, 18_932),
    (120, "xsub"): (63_026, 50_919),
    (120, "xset"): (54_468, 59_477),
}


def is_missing_list(file: File) -> bool:
    return file.suffix == ".txt" and "missing" in file.base.lower()


def classes_up_to(label: int) -> tuple[str, ...]:
    return CLASSES[:60] if label < 60 else CLASSES


def _label_and_splits(name: str) -> tuple[int | None, tuple[str, ...]]:
    if not (match := NAME.search(name)):
        return None, ()
    setup, camera, performer, action = map(int, match.groups())
    if not 1 <= action <= len(CLASSES):
        raise SimbaError(f"names action {action}; NTU's run from 1 to {len(CLASSES)}")
    trains = {"xsub": performer in TRAINING_PERFORMERS, "xset": setup % 2 == 0}
    if setup <= LAST_NTU60_SETUP:
        trains["xview"] = camera != 1
    return action - 1, tuple(f"{s}_{'train' if train else 'test'}" for s, train in trains.items())


def _stem(file: File) -> str:
    return file.base[: -len(".skeleton")]


def _load(file: File, scanner: Callable[..., Any]) -> Clip:
    label, splits = _label_and_splits(file.base)
    keypoints = clean(ntu_text.parse(file.read(ntu_text.MAX_BYTES), scanner))
    return Clip(_stem(file), label, keypoints, splits)


def ntu_source(name: str, files: list[File], missing_lists: list[File]) -> PendingClips:
    lines = "\n".join(file.read().decode(errors="replace") for file in missing_lists)
    missing = {match[0].upper() for match in NAME.finditer(lines)}
    wanted: dict[str, File] = {}
    skipped = []
    for file in sorted(files, key=lambda file: file.base):
        sample = _stem(file).upper()
        if sample in missing:
            skipped.append(f"{file} is on the list of samples with missing skeletons")
        elif wanted.setdefault(sample if NAME.fullmatch(sample) else str(file), file) is not file:
            skipped.append(f"{file} is a second copy of {wanted.get(sample, file)}")
    scanner = ntu_text.compiled_scan() if len(wanted) > FILES_WORTH_COMPILING else ntu_text.scan

    def jobs() -> Iterator[Job]:
        return (Job(str(file), partial(_load, file, scanner)) for file in wanted.values())

    last_action = max((int(m[4]) for m in map(NAME.search, wanted) if m), default=1)
    return PendingClips(
        name, SIGNATURE, classes_up_to(last_action - 1), jobs(), len(wanted), skipped
    )


def count_notes(catalogue: Catalogue) -> list[str]:
    """Says where NTU's splits differ in size from those behind published results."""
    notes = []
    is_ntu = tuple(catalogue.classes) in (CLASSES[:60], CLASSES)
    for (classes, split), standard in STANDARD_COUNTS.items():
        if is_ntu and classes <= len(catalogue.classes):
            parts = [
                catalogue.splits.get(f"{split}_{part}", NO_CLIPS) for part in ("train", "test")
            ]
            train, test = (int((catalogue.labels[clips] < classes).sum()) for clips in parts)
            if train and (train, test) != standard:
                notes.append(
                    f"NTU {classes} {split} has {train:,} training and {test:,} test clips; "
                    f"the standard counts are {standard[0]:,} and {standard[1]:,}."
                )
    if notes:
        notes.append(
            "Published results use every setup, less ROSE Lab's list of samples with missing "
            "skeletons: give that .txt file as one more source."
        )
    return notes
