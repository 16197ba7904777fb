"""Recognises a source's format and hands it to its reader."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from simba.data.clips import MAX_PERSONS, Clip
from simba.data.dataset import Dataset
from simba.data.folders_and_zips import File, list_files
from simba.data.interpretations import COLUMNS
from simba.data.pending import Job, Options, PendingClips
from simba.data.readers import ntu, nw_ucla, st_gcn
from simba.data.readers.class_folders import class_folder_source
from simba.data.readers.ctr_gcn import ctr_gcn_source
from simba.data.readers.pyskl import pyskl_source
from simba.data.store import is_store, open_store
from simba.data.synthetic import synthetic_source
from simba.errors import SimbaError, suggestion
from simba.layouts import find_layout

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
SYNTHETIC, NW_UCLA = "builtin:synthetic", "builtin:nw_ucla"


def read(
    *sources: PathLike,
    layout: PathLike | None = None,
    persons: int | None = None,
    columns: str | None = None,
) -> Dataset:
    """Reads and cleans clips, each with `.name`, `.label` and `.keypoints` (T, M, V, C)."""
    return open_dataset(sources, read_options(layout, persons, columns))


def read_options(layout: PathLike | None, persons: int | None, columns: str | None) -> Options:
    if columns not in (None, *COLUMNS):
        raise SimbaError(f"Unknown columns {columns}. {suggestion(str(columns), COLUMNS)}")
    if persons is not None and not 1 <= persons <= MAX_PERSONS:
        raise SimbaError(f"The number of persons must be 1 to {MAX_PERSONS}, not {persons}.")
    return Options(find_layout(os.fspath(layout)) if layout else None, persons, columns)


def open_dataset(paths: Sequence[PathLike], options: Options) -> Dataset:
    """Maps a prepared data set as it is, and reads anything else."""
    if len(paths) == 1 and is_store(path := Path(paths[0]).expanduser()):
        dataset = open_store(path)
        source = _as_asked(dataset.as_pending(), options)
        return (
            dataset if source.signature == dataset.catalogue.signature else Dataset.collect(source)
        )
    return Dataset.collect(find_clips(paths, options))


def find_clips(paths: Sequence[PathLike], options: Options) -> PendingClips:
    """Finds the clips without reading them. With `options.model`, they must fit that model."""
    if not paths:
        raise SimbaError("Give at least one source of clips.")
    sources: list[PendingClips] = []
    loose: list[File] = []
    for given in paths:
        found = _locate(given, options)
        sources += [item for item in found if isinstance(item, PendingClips)]
        loose += [item for item in found if isinstance(item, File)]
    name = ", ".join(map(str, paths[:3])) + (" and others" if len(paths) > 3 else "")
    if loose or not sources:
        sources += _loose_sources(name, loose, options)
    return _joined(name, [_as_asked(source, options) for source in sources])


def _locate(given: PathLike, options: Options) -> Sequence[PendingClips | File]:
    """A file that holds a whole data set becomes a source; files of one clip stay files."""
    if given == SYNTHETIC:
        log.info("These clips are synthetic: they show that training works, not how well.")
        return [synthetic_source()]
    if given == NW_UCLA:
        from simba.data.download import cached_nw_ucla

        given = cached_nw_ucla()
    path = Path(given).expanduser()
    if not path.exists():
        raise SimbaError(f"{path} does not exist.")
    if is_store(path):
        return [open_store(path).as_pending()]
    if path.is_dir():
        if pairs := list(filter(None, map(st_gcn.data_file_for, sorted(path.glob("*_label.pkl"))))):
            return [st_gcn.st_gcn_source(data, options) for data in pairs]
        archives = sorted(path.glob("nturgbd_skeletons*.zip"))
        return [file for part in (path, *archives) for file in list_files(part)]
    if data := st_gcn.data_file_for(path):
        return [st_gcn.st_gcn_source(data, options)]
    if path.suffix.lower() == ".npz":
        return [ctr_gcn_source(path)]
    if path.suffix.lower() in (".pkl", ".pickle"):
        return [pyskl_source(path, options)]
    return list_files(path)


def _loose_sources(name: str, files: list[File], options: Options) -> list[PendingClips]:
    sources = []
    if skeletons := [file for file in files if file.suffix == ".skeleton"]:
        sources.append(ntu.ntu_source(name, skeletons, list(filter(ntu.is_missing_list, files))))
    clips = list(filter(nw_ucla.is_nw_ucla, files))
    if clips and (len(clips) == len(files) or any(map(nw_ucla.has_official_name, clips))):
        sources.append(nw_ucla.nw_ucla_source(name, sorted(clips, key=lambda file: file.base)))
    if not sources:
        return [class_folder_source(name, files, options)]
    taken = {*skeletons, *clips}
    sources[0].skipped += [
        f"{file} is not of the same format as the other clips"
        for file in files
        if file not in taken and not ntu.is_missing_list(file) and file.suffix != ".zip"
    ]
    return sources


def _changed(job: Job, persons: int, labels: Sequence[int]) -> Clip:
    clip = job.load()
    label = None if clip.label is None else labels[clip.label]
    return replace(clip, label=label, keypoints=clip.keypoints[:, :persons])


def _as_asked(source: PendingClips, options: Options) -> PendingClips:
    """Applies the user's layout and persons to a format that has its own; checks the model's."""
    has = source.signature
    layout = options.layout or has.layout
    if len(layout.joints) != len(has.layout.joints):
        raise SimbaError(f"{source.name} has the layout {has.layout}, not {layout}.")
    signature = has.model_copy(update={"layout": layout, "persons": options.persons or has.persons})
    if options.model and not options.model.accepts(signature):
        raise SimbaError(f"{source.name} holds {signature}, but the model takes {options.model}.")
    return replace(
        source, signature=signature, jobs=_fitted(source, signature.persons, source.classes)
    )


def _fitted(source: PendingClips, persons: int, classes: Sequence[str]) -> Iterator[Job]:
    labels = [classes.index(name) for name in source.classes]
    return (Job(job.origin, partial(_changed, job, persons, labels)) for job in source.jobs)


def _joined(name: str, sources: list[PendingClips]) -> PendingClips:
    if len(sources) == 1:
        return sources[0]
    signature = max((source.signature for source in sources), key=lambda kind: kind.persons)
    for source in sources:
        if not signature.accepts(source.signature):
            raise SimbaError(f"{source.name} holds {source.signature}, but others {signature}.")
    classes = list(dict.fromkeys(label for source in sources for label in source.classes))
    jobs = (job for source in sources for job in _fitted(source, signature.persons, classes))
    skipped = [reason for source in sources for reason in source.skipped]
    return PendingClips(name, signature, classes, jobs, sum(s.count for s in sources), skipped)
