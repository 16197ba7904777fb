"""What the folders above a clip stand for: its split, its class, or who performs it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from simba.data.clips import name_key
from simba.data.description import needs_describing
from simba.data.pending import Options
from simba.data.readers.column_names import SPLITS
from simba.errors import SimbaError

_PERFORMER = re.compile(r"((s|p|sub|subj|subject|person|user|actor|participant)[-_ ]?\d+[-_]?)+")


class Place(NamedTuple):
    parts: list[str]
    splits: tuple[str, ...] = ()
    label: str | None = None
    group: str | None = None


def _unwrapped(paths: list[list[str]]) -> list[list[str]]:
    """Drops the folder that a zip wraps around the class folders."""
    tops = {parts[0] for parts in paths if len(parts) > 1}
    if len(tops) == 1 and max(map(len, paths)) > 2 and tops.pop().lower() not in SPLITS:
        return _unwrapped([parts[1:] or parts for parts in paths])
    return paths


def _split_folders(paths: Sequence[list[str]]) -> set[str]:
    """Beside other folders, one called `training` is a class, unless it has classes in it."""
    tops = {parts[0] for parts in paths if len(parts) > 1}
    named = {top for top in tops if top.lower() in SPLITS}
    nested = any(parts[0] in named and len(parts) > 2 for parts in paths)
    return named if named == tops or (nested and len(named) > 1) else set()


def _levels(paths: Sequence[list[str]], name: str, ask: bool) -> Sequence[str]:
    """The first folder is the class, unless two levels cross, as classes and performers do."""
    clips = Counter((parts[0], parts[1]) for parts in paths if len(parts) > 2)
    parents = defaultdict(set)
    for first, second in clips:
        parents[second].add(first)
    if max(map(len, parents.values()), default=0) < 2:
        return ["label"]
    for level, meaning in enumerate((["group", "label"], ["label", "group"])):
        if all(_PERFORMER.fullmatch(name_key(pair[level])) for pair in clips):
            return meaning
    if not ask or max(clips.values()) == 1 or all(second.lower() in SPLITS for second in parents):
        return ["label", "split"] if set(map(str.lower, parents)) <= set(SPLITS) else ["label"]
    first, second = next(iter(clips))
    cause = f"has folders such as {first}/{second}, either of which may be the class"
    raise SimbaError(f"{name} {needs_describing(cause, {'folders': ['label', 'group']})}")


def places_of(name: str, paths: list[list[str]], options: Options, labelled: bool) -> list[Place]:
    """`paths` end in the clip's own name. `labelled` means that the clips bring their classes."""
    paths, given = _unwrapped(paths), options.description.folders
    splits = set() if given else _split_folders(paths)
    below = [parts[len(parts) > 1 and parts[0] in splits :] for parts in paths]
    levels = given or _levels(below, name, ask=not (labelled or options.model or options.labels))
    places = []
    for parts, rest in zip(paths, below, strict=True):
        own = dict(zip(levels, rest[:-1], strict=False))
        split = SPLITS.get((parts[0] if len(rest) < len(parts) else own.get("split", "")).lower())
        places.append(Place(parts, (split,) if split else (), own.get("label"), own.get("group")))
    return places
