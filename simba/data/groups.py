"""Clips that must stay on one side of every split, and dividing clips by them."""

import re
from collections import defaultdict

import numpy as np

from simba.data.clips import name_key
from simba.data.dataset import Catalogue, Dataset
from simba.errors import SimbaError

GROUP_TAG = "group"


def group_names(catalogue: Catalogue, group: str | None) -> list[str] | None:
    """Each clip's, by a column, by a level of folders, or by a pattern in its name."""
    tags = {name_key(tag): values for tag, values in catalogue.tags.items()}
    if not group or name_key(group) in tags:
        return tags.get(name_key(group or GROUP_TAG))
    if group.isdecimal() and int(group):
        pattern = rf"^(?:[^/]*/){{{int(group) - 1}}}([^/]*)/"
    else:
        pattern = group
    try:
        matches = [re.search(pattern, name) for name in catalogue.names]
    except re.error as error:
        raise SimbaError(f"The group {group} is no column and no pattern ({error}).") from None
    if None in matches:
        columns = f" The data has the columns {', '.join(catalogue.tags)}." * bool(tags)
        raise SimbaError(
            f"The group {group} is no column, and as a level of folders or a pattern it does not "
            f"fit the clip {catalogue.names[matches.index(None)]}.{columns}"
        )
    return ["/".join(m.groups("")) if m.groups() else m[0] for m in filter(None, matches)]


def _steps(keypoints: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A hash of each two frames in a row that differ. One frame alone may be a common rest pose."""
    frames = (keypoints + 0).reshape(len(keypoints), -1).view(np.uint32) @ weights
    return np.unique((frames[:-1] * weights[0] + frames[1:])[frames[:-1] != frames[1:]])


def groups_of(dataset: Dataset, clips: np.ndarray, group: str | None) -> np.ndarray:
    return related(dataset, clips, group_names(dataset.catalogue, group))


def related(dataset: Dataset, clips: np.ndarray, names: list[str] | None = None) -> np.ndarray:
    """Joins the clips of one name, copies, and clips that share frames. A group is known by the
    least fingerprint among its clips, so no name or seed matters."""
    catalogue, leaders = dataset.catalogue, list(range(len(clips)))

    def leader(clip: int) -> int:
        while leaders[clip] != clip:
            leaders[clip] = clip = leaders[leaders[clip]]
        return clip

    def join(keys: np.ndarray, owners: np.ndarray) -> None:
        order = np.argsort(keys, kind="stable")
        same = keys[order][1:] == keys[order][:-1]
        pairs = np.unique(np.stack([owners[order][:-1][same], owners[order][1:][same]], 1), axis=0)
        for one, other in pairs.tolist():
            leaders[leader(one)] = leader(other)

    places, prints = np.arange(len(clips)), catalogue.fingerprints[clips]
    join(prints, places)
    if names:
        own = np.array(names)[clips]
        join(own[own != ""], places[own != ""])
    weights = np.random.default_rng(0).integers(2**63, size=dataset.table[0].size, dtype=np.uint64)
    steps = [_steps(dataset.table[a:b], weights | 1) for a, b in dataset.spans_of(clips)]
    join(np.concatenate(steps), places.repeat(list(map(len, steps))))
    found, least = np.array([leader(clip) for clip in range(len(clips))]), prints.copy()
    np.minimum.at(least, found, prints)
    return least[found]


def _class_counts(
    catalogue: Catalogue, clips: np.ndarray, groups: np.ndarray
) -> dict[int, dict[int, int]]:
    """For each group in order, how many distinct clips it has of each class."""
    counts: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
    labels, prints = catalogue.labels[clips].tolist(), catalogue.fingerprints[clips].tolist()
    for group, label, _ in sorted(set(zip(groups.tolist(), labels, prints, strict=True))):
        counts[group][label] += 1
    return counts


def hold_out(
    catalogue: Catalogue, clips: np.ndarray, groups: np.ndarray, share: float
) -> np.ndarray:
    """Marks whole groups, with about that share of each class and never all of one."""
    counts, left = _class_counts(catalogue, clips, groups), defaultdict[int, int](int)
    for own in counts.values():
        for label, count in own.items():
            left[label] += count
    wanted, held = {label: max(1, round(share * count)) for label, count in left.items()}, []

    def may_go(own: dict[int, int]) -> bool:
        return all(count < left[label] for label, count in own.items())

    for group, own in counts.items():
        if may_go(own) and sum(n * (2 * wanted[label] - n) for label, n in own.items()) > 0:
            held.append(group)
            for label, count in own.items():
                wanted[label], left[label] = wanted[label] - count, left[label] - count
    if not held:  # Every group is far larger than the share.
        spare = [group for group, own in counts.items() if may_go(own)]
        held = sorted(spare, key=lambda group: sum(counts[group].values()))[:1]
    return np.isin(groups, np.array(held, np.uint64))


def folds_of(catalogue: Catalogue, clips: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """Each clip's fold, from 0. Large groups go first, to the fold that lacks their classes."""
    counts = _class_counts(catalogue, clips, groups)
    if len(counts) < count:
        raise SimbaError(f"data.folds is {count}, but the clips form only {len(counts)} groups.")
    loads, folds = np.zeros((count, len(catalogue.classes)), int), {}
    for group, own in sorted(counts.items(), key=lambda pair: -sum(pair[1].values())):
        crowding = loads[:, list(own)] @ list(own.values())
        folds[group] = np.lexsort((loads.sum(1), crowding))[0]
        loads[folds[group], list(own)] += list(own.values())
    return np.array([folds[group] for group in groups.tolist()])
