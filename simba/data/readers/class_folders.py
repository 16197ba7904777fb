"""A user's own clips: tables, `.npy` files and OpenPose frames, in a folder for each class."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from simba.data.clips import Clip, Signature, normalisation_of
from simba.data.folders_and_zips import File
from simba.data.interpretations import (
    Grid,
    ambiguous,
    array_grids,
    keypoints_for,
    possible_interpretations,
    unreadable,
)
from simba.data.pending import Job, Options, PendingClips, nothing_usable
from simba.data.readers.arrays import read_npy
from simba.data.readers.openpose import FRAME_NAME, openpose_grids
from simba.data.readers.table import table_grids
from simba.errors import SimbaError
from simba.layouts import Layout
from simba.progress import progress

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")
NOT_CLIPS = (".md", ".yaml", ".yml", ".ini", ".db")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test",
           "val": "val", "valid": "val", "validation": "val"}  # fmt: skip


class _Found(NamedTuple):
    origin: str
    parts: list[str]
    """The clip's path below the folder that the user gave, without a suffix."""
    grids: Callable[[], list[Grid]]


def _file_grids(file: File) -> list[Grid]:
    if file.suffix == ".npy":
        return array_grids(read_npy(file.read()))
    if file.suffix in TABLE_SUFFIXES:
        return table_grids(file.read())
    raise SimbaError("is not in a format that Simba reads; save keypoints as .csv or .npy")


def _find_clips(files: list[File]) -> list[_Found]:
    found, videos = [], defaultdict(list)
    for file in files:
        if match := FRAME_NAME.fullmatch(file.base):
            videos[file.root, file.name.rpartition("/")[0], match[1]].append(file)
        elif file.suffix not in NOT_CLIPS or len(files) == 1:
            parts = os.path.splitext(file.name)[0].split("/")
            found.append(_Found(str(file), parts, partial(_file_grids, file)))
    neighbours = Counter((root, folder) for root, folder, _ in videos)
    for (root, folder, video), frames in videos.items():
        parts = folder.split("/") if folder else []
        shared = neighbours[root, folder] > 1
        parts += [video] if shared else [] if parts else [root.resolve().stem]
        origin = str(root / folder / (f"{video}*" if shared else ""))
        found.append(_Found(origin, parts, partial(openpose_grids, frames)))
    return sorted(found, key=lambda clip: clip.parts)


def _unwrapped(found: list[_Found]) -> list[_Found]:
    """Drops the folder that a zip wraps around the class folders."""
    nested = [clip.parts for clip in found if len(clip.parts) > 2]
    tops = {clip.parts[0] for clip in found if len(clip.parts) > 1}
    if len(tops) == 1 and nested and tops.pop().lower() not in _SPLITS:
        return _unwrapped([clip._replace(parts=clip.parts[1:] or clip.parts) for clip in found])
    return found


def _split_and_class(parts: list[str]) -> tuple[tuple[str, ...], str | None]:
    if len(parts) > 1 and (split := _SPLITS.get(parts[0].lower())):
        return (split,), parts[1] if len(parts) > 2 else None
    return (), parts[0] if len(parts) > 1 else None


def _survey(name: str, found: Sequence[_Found], options: Options) -> Signature:
    """The signature that the most clips allow; a tie is for the user to settle."""
    votes: dict[tuple[Layout, str], list[int]] = defaultdict(list)
    normalisations: dict[tuple[Layout, str], Counter[str | None]] = defaultdict(Counter)
    reasons = []
    for clip in progress("Surveying", len(found), iterable=found):
        try:
            grids = clip.grids()
            interpretations = {
                (r.layout, r.columns): r for r in possible_interpretations(grids, options)
            }
            if not interpretations:
                raise unreadable(grids, options)
        except SimbaError as error:
            reasons.append(f"{clip.origin} {error}")
            continue
        for key, interpretation in interpretations.items():
            votes[key].append(interpretation.values.shape[1])
            normalisations[key][normalisation_of(interpretation.keypoints())] += 1
    if not votes:
        raise nothing_usable(name, reasons)
    most = max(map(len, votes.values()))
    best = [key for key in votes if len(votes[key]) == most]
    best = [key for key in best if max(votes[key]) == options.persons] or best
    if len(best) > 1:
        ways = [f"{max(votes[key])} person(s) of {key[0].name} as {key[1]}" for key in best]
        raise SimbaError(f"{name} {ambiguous(ways)}.")
    layout, columns = key = best[0]
    values = {
        "layout": layout,
        "persons": options.persons or max(votes[key]),
        "coordinates": len(columns.rstrip("c")),
        "normalisation": next((n for n, _ in normalisations[key].most_common() if n), "raw"),
    }
    return Signature.parse(values, name)


def _load(clip: _Found, label: int | None, options: Options, signature: Signature) -> Clip:
    keypoints = keypoints_for(clip.grids(), options, signature)
    return Clip("/".join(clip.parts), label, keypoints, _split_and_class(clip.parts)[0])


def class_folder_source(name: str, files: list[File], options: Options) -> PendingClips:
    found = _unwrapped(_find_clips(files))
    signature = options.model
    if signature and options.layout and not options.layout.same_skeleton(signature.layout):
        raise SimbaError(
            f"{name} has the layout {options.layout}, but the model {signature.layout}."
        )
    if not signature:
        signature = _survey(name, found, options)
    folders = [_split_and_class(clip.parts)[1] for clip in found]
    # `Wave` in one split and `wave` in another are one class.
    spellings = {folder.casefold(): folder for folder in reversed(folders) if folder}
    labels = {key: label for label, key in enumerate(sorted(spellings))}
    jobs = [
        Job(
            clip.origin,
            partial(_load, clip, labels.get((folder or "").casefold()), options, signature),
        )
        for clip, folder in zip(found, folders, strict=True)
    ]
    return PendingClips(name, signature, [spellings[key] for key in labels], jobs, len(jobs))
