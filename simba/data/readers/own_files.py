"""A user's own files: finds what belongs together, reads each, and names its clips."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from simba.data.assembling import assemble
from simba.data.clips import name_key
from simba.data.folders_and_zips import File
from simba.data.groups import GROUP_TAG
from simba.data.pending import Options, PendingClips, in_parallel, nothing_usable
from simba.data.readers import array_clips, estimators
from simba.data.readers.column_names import frame_file
from simba.data.readers.folders import Place, places_of
from simba.data.scratch import Scratch
from simba.data.takes import Take
from simba.errors import SimbaError
from simba.progress import progress

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".trc", ".parquet", ".pq")
NOT_CLIPS = (".md", ".yaml", ".yml", ".ini", ".db")
_OPENPOSE_FRAME = re.compile(r"(.*?)_?(\d+)_keypoints\.json", re.IGNORECASE)
_REMEDIES = {
    (".pt", ".pth"): "is a PyTorch file, which could run code; save it with numpy.save",
    (".npz", ".zip"): "is an archive among other files; give it as a source of its own",
    (".xls", ".xlsx", ".ods"): "is a spreadsheet; save it as CSV",
    (".mp4", ".avi", ".mov", ".mkv", ".jpg", ".png"): "is a picture; run a pose estimator on it",
}


class _Input(NamedTuple):
    origin: str
    root: Path
    parts: list[str]
    """Its path below `root`, without a suffix."""
    read: Callable[[], Iterable[Take]]


def _read_file(
    file: File, labels: File | None, options: Options, scratch: Scratch
) -> Iterable[Take]:
    if file.suffix == ".npy":
        return array_clips.array_takes(file, labels, options, scratch)
    if file.suffix == ".json":
        return estimators.json_takes(file, scratch)
    if file.suffix in TABLE_SUFFIXES:
        from simba.data.readers.table import table_takes  # Arrow takes a while to import.

        return table_takes(file, options, scratch)
    remedy = next((text for suffixes, text in _REMEDIES.items() if file.suffix in suffixes), None)
    raise SimbaError(
        remedy or "is not in a format that Simba reads; save keypoints as .csv or .npy"
    )


def _read_frames(
    origin: str, files: dict[int, File], options: Options, scratch: Scratch
) -> list[Take]:
    suffix = next(iter(files.values())).suffix
    if suffix == ".npy":
        return [array_clips.frames_take(origin, files, options, scratch)]
    is_json = suffix == ".json"
    video = estimators.openpose_video(files) if is_json else estimators.yolo_video(files, options)
    return [estimators.take_of(video, origin, scratch)]


def _videos(
    files: Sequence[File], options: Options
) -> dict[tuple[Path, str, str], dict[int, File]]:
    """The files that are one frame each, by their root, folder and video."""
    numbered: dict[tuple[Path, str, str, str], dict[int, File]] = defaultdict(dict)
    for file in files:
        video, frame = frame_file(os.path.splitext(file.base)[0])
        if match := _OPENPOSE_FRAME.fullmatch(file.base):
            numbered[file.root, file.folder, match[1], file.suffix][int(match[2])] = file
        elif frame is not None and file.suffix in (".npy", ".txt"):
            numbered[file.root, file.folder, video, file.suffix][frame] = file
    videos = {}
    for (root, folder, video, suffix), frames in numbered.items():
        first = next((file for file in frames.values() if file.size), next(iter(frames.values())))
        if (
            suffix == ".json"
            or (suffix == ".npy" and array_clips.is_frame(first))
            or (suffix == ".txt" and estimators.is_yolo(first, options))
        ):
            videos[root, folder, video] = frames
    return videos


def _label_files(files: Sequence[File]) -> dict[File, File]:
    """For each `X.npy` its `y.npy`, which the user need not have named."""
    known, pairs = {(file.root, file.name): file for file in files}, dict[File, File]()
    for file in files:
        for base in array_clips.label_names(file):
            other = replace(file, name=f"{file.folder}/{base}".lstrip("/"))
            is_there = (file.root, other.name) in known or Path(str(other)).is_file()
            if is_there and array_clips.are_labels(other):
                pairs.setdefault(file, other)
    return pairs


def _inputs(files: Sequence[File], options: Options) -> Iterator[_Input]:
    scratch, videos, labels = Scratch(), _videos(files, options), _label_files(files)
    neighbours = Counter((root, folder) for root, folder, _ in videos)
    for (root, folder, video), frames in videos.items():
        parts, suffix = folder.split("/") if folder else [], next(iter(frames.values())).suffix
        named = neighbours[root, folder] > 1 or (suffix == ".txt" and bool(video))
        parts = parts[:-1] if suffix == ".txt" and parts[-1:] == ["labels"] else parts
        parts += [video] if named else [] if parts else [root.resolve().stem]
        origin = str(root / folder / (f"{video}*" if named else ""))
        yield _Input(origin, root, parts, partial(_read_frames, origin, frames, options, scratch))
    taken = {*labels.values(), *(file for frames in videos.values() for file in frames.values())}
    for file in files:
        if file not in taken and (file.suffix not in NOT_CLIPS or len(files) == 1):
            read = partial(_read_file, file, labels.get(file), options, scratch)
            yield _Input(str(file), file.root, os.path.splitext(file.name)[0].split("/"), read)


def _attempt(source: _Input) -> list[Take] | str:
    try:
        return list(source.read())
    except SimbaError as error:
        return f"{source.origin} {error}"


def _names(inputs: Sequence[_Input], places: Sequence[Place]) -> list[str]:
    """Files of one name are told apart by their folders, or else by their suffixes."""
    names = ["/".join(place.parts) for place in places]
    roots = [source.root.absolute() for source in inputs]
    if len(set(names)) < len(names) and len(set(roots)) > 1:
        shared = os.path.commonpath(set(roots))
        folders = (root.relative_to(shared).parts for root in roots)
        names = ["/".join([*folder, name]) for folder, name in zip(folders, names, strict=True)]
    counts = Counter(names)
    suffixes = (os.path.splitext(source.origin)[1] for source in inputs)
    return [name + end * (counts[name] > 1) for name, end in zip(names, suffixes, strict=True)]


def _folders_are_the_classes(pairs: set[tuple[str | None, str | None]]) -> bool:
    """Of (folder, label) pairs. False where the files' own labels divide the clips otherwise."""
    folders, labels = ({pair[side] for pair in pairs} - {None} for side in (0, 1))
    return not labels or len(folders) == len(pairs) > 1


def own_source(name: str, files: Sequence[File], options: Options) -> PendingClips:
    if options.labels:
        labels = options.labels.resolve()
        files = [f for f in files if f.base != labels.name or Path(str(f)).resolve() != labels]
    inputs = sorted(_inputs(files, options), key=lambda source: source.parts)
    results = list(
        progress("Opening", len(inputs), iterable=in_parallel(_attempt, inputs), unit="file")
    )
    skipped = [result for result in results if isinstance(result, str)]
    read = [(i, own) for i, own in zip(inputs, results, strict=True) if not isinstance(own, str)]
    if not read:
        raise nothing_usable(name, skipped)
    labelled = all(any(take.label for take in own) for _, own in read)
    places = places_of(name, [source.parts for source, _ in read], options, labelled)
    pairs = {
        (p.label, take.label) for p, (_, own) in zip(places, read, strict=True) for take in own
    }
    by_folder, takes = _folders_are_the_classes(pairs), []
    for (_, own), place, file in zip(
        read, places, _names([i for i, _ in read], places), strict=True
    ):
        for take in own:
            alone = len(inputs) == 1 and take.name and not take.name.isdecimal()
            by_file = take.label or (None if labelled else place.label)
            takes.append(
                replace(
                    take, name=take.name if alone else f"{file}/{take.name}".rstrip("/"),
                    label=place.label if by_folder else by_file, splits=take.splits or place.splits,
                    tags={GROUP_TAG: place.group, **take.tags} if place.group else take.tags,
                )
            )  # fmt: skip
    folders = [place.label for place in places if place.label] if by_folder else []
    source = assemble(name, takes, options, skipped, sorted(dict.fromkeys(folders), key=name_key))
    if folders and not options.labels:
        source.notes = [*source.notes, f"The classes are the folders, such as {folders[0]}."]
    return source
