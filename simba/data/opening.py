"""Recognises a source's format and hands it to its reader."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from simba.data.clips import MAX_PERSONS, Clip, name_key
from simba.data.dataset import Dataset
from simba.data.description import Description
from simba.data.folders_and_zips import File, list_files
from simba.data.pending import Job, Options, PendingClips
from simba.data.readers import ntu, nw_ucla, st_gcn
from simba.data.readers.ctr_gcn import ctr_gcn_source
from simba.data.readers.own_files import own_source
from simba.data.readers.pyskl import pyskl_source
from simba.data.store import is_store, open_store
from simba.data.synthetic import synthetic_source
from simba.data.takes import COLUMNS
from simba.errors import SimbaError, suggestion
from simba.layouts import LAYOUTS, find_layout
from simba.schema import read_yaml

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]
SYNTHETIC, NW_UCLA = "builtin:synthetic", "builtin:nw_ucla"
MAX_FPS = 10_000


def read(
    *sources: PathLike, layout: PathLike | None = None, persons: int | None = None,
    columns: str | None = None, labels: PathLike | None = None, between: str | None = None,
    describe: PathLike | None = None, fps: float | None = None,
) -> Dataset:  # fmt: skip
    """Reads and cleans clips, each with `.name`, `.label` and `.keypoints` (T, M, V, C)."""
    options = read_options(layout, persons, columns, labels, between, describe, fps)
    return open_dataset(sources, options)


def _existing(given: PathLike) -> Path:
    if not (path := Path(given).expanduser()).exists():
        raise SimbaError(f"{path} does not exist.")
    return path


def read_options(
    layout: PathLike | None = None, persons: int | None = None, columns: str | None = None,
    labels: PathLike | None = None, between: str | None = None, describe: PathLike | None = None,
    fps: float | None = None,
) -> Options:  # fmt: skip
    if columns not in (None, *COLUMNS):
        raise SimbaError(f"Unknown columns {columns}. {suggestion(str(columns), COLUMNS)}")
    if persons is not None and not 1 <= persons <= MAX_PERSONS:
        raise SimbaError(f"The number of persons must be 1 to {MAX_PERSONS}, not {persons}.")
    if fps is not None and not 0 < fps <= MAX_FPS:
        raise SimbaError(f"The frames a second must be above 0 and at most {MAX_FPS}, not {fps}.")
    description = Description.parse(read_yaml(_existing(describe)) if describe else {}, describe)
    derive = layout == "derive"
    return Options(
        find_layout(os.fspath(layout)) if layout and not derive else None, persons,
        columns or description.columns, derive=derive, description=description,
        labels=_existing(labels) if labels else None, between=between, fps=fps,
    )  # fmt: skip


def open_dataset(paths: Sequence[PathLike], options: Options) -> Dataset:
    """Maps a prepared data set as it is, and reads anything else."""
    if len(paths) == 1 and is_store(path := Path(paths[0]).expanduser()):
        dataset = open_store(path)
        source = _as_asked(dataset.as_pending(), options)
        as_it_is = source.signature == dataset.catalogue.signature and not options.fps
        return dataset if as_it_is else Dataset.collect(source)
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
    path = _existing(given)
    if is_store(path):
        return [open_store(path).as_pending()]
    if path.is_dir():
        if pairs := list(filter(None, map(st_gcn.data_file_for, sorted(path.glob("*_label.pkl"))))):
            return [st_gcn.st_gcn_source(data, options) for data in pairs]
        archives = sorted(path.glob("nturgbd_skeletons*.zip"))
        return [file for part in (path, *archives) for file in list_files(part)]
    if data := st_gcn.data_file_for(path):
        return [st_gcn.st_gcn_source(data, options)]
    if path.suffix.lower() == ".npz" and (source := ctr_gcn_source(path)):
        return [source]
    if path.suffix.lower() in (".pkl", ".pickle"):
        return [pyskl_source(path, options)]
    return list_files(path)


def _loose_sources(name: str, files: list[File], options: Options) -> list[PendingClips]:
    sources = []
    if skeletons := [file for file in files if file.suffix == ".skeleton"]:
        sources.append(ntu.ntu_source(name, skeletons, list(filter(ntu.is_missing_list, files))))
    clips = [file for file in files if file.suffix == ".json"]
    official = any(map(nw_ucla.has_official_name, clips))
    if official or (clips and len(clips) == len(files) and nw_ucla.is_nw_ucla(clips[0])):
        sources.append(nw_ucla.nw_ucla_source(name, sorted(clips, key=lambda file: file.base)))
    else:
        clips = []
    if not sources:
        return [own_source(name, files, options)]
    taken = {*skeletons, *clips}
    sources[0].skipped += [
        f"{file} is not of the same format as the other clips"
        for file in files
        if file not in taken and not ntu.is_missing_list(file) and file.suffix != ".zip"
    ]
    return sources


def _changed(job: Job, persons: int, labels: Sequence[int], fps: float | None) -> Clip:
    clip = job.load()
    label = None if clip.label is None else labels[clip.label]
    return replace(clip, label=label, keypoints=clip.keypoints[:, :persons], rate=fps or clip.rate)


def _as_asked(source: PendingClips, options: Options) -> PendingClips:
    """Applies the user's layout and persons to a format that has its own; checks the model's."""
    has = source.signature
    if options.labels and not source.relabelled:
        raise SimbaError(f"{source.name} has labels of its own. Give --labels with your own files.")
    layout = options.layout or has.layout
    other = layout.name != has.layout.name and {layout.name, has.layout.name} <= LAYOUTS.keys()
    if other or len(layout.joints) != len(has.layout.joints):
        raise SimbaError(f"{source.name} has the layout {has.layout}, not {layout}.")
    if layout.name == has.layout.name and layout.name in LAYOUTS:
        layout = has.layout  # The data has said which way is up.
    signature = has.model_copy(update={"layout": layout, "persons": options.persons or has.persons})
    if options.model and not options.model.accepts(signature):
        up = signature.layout.up, options.model.layout.up
        axes = f" The data has {up[0]} up, and the model {up[1]}." * (up[0] != up[1])
        raise SimbaError(
            f"{source.name} holds {signature}, but the model takes {options.model}.{axes}"
        )
    if signature.persons < has.persons or options.fps:
        source = replace(
            source, jobs=_fitted(source, signature.persons, source.classes, options.fps)
        )
    return replace(source, signature=signature)


def _fitted(
    source: PendingClips, persons: int, classes: Sequence[str], fps: float | None = None
) -> Iterator[Job]:
    places = {name_key(name): label for label, name in enumerate(classes)}
    labels = [places[name_key(name)] for name in source.classes]
    return (Job(job.origin, partial(_changed, job, persons, labels, fps)) for job in source.jobs)


def _joined(name: str, sources: list[PendingClips]) -> PendingClips:
    if len(sources) == 1:
        return sources[0]
    signature = max((source.signature for source in sources), key=lambda kind: kind.persons)
    for source in sources:
        if not signature.accepts(source.signature):
            raise SimbaError(f"{source.name} holds {source.signature}, but others {signature}.")
    spellings = [label for source in sources for label in source.classes]
    classes = list({name_key(label): label for label in spellings}.values())
    jobs = (job for source in sources for job in _fitted(source, signature.persons, classes))
    return PendingClips(
        name, signature, classes, jobs, sum(source.count for source in sources),
        [reason for source in sources for reason in source.skipped],
        list(dict.fromkeys(note for source in sources for note in source.notes)),
        any(source.by_person for source in sources),
    )  # fmt: skip
