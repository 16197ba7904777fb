"""Matches joints by name, in the spellings that tools use."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache, partial
from typing import NamedTuple

from simba.errors import SimbaError
from simba.layouts import LAYOUTS, Layout

_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right"}
_FILLERS = {"pose", "landmark", "landmarks", "keypoint", "keypoints", "kp", "kpt", "joint", "type",
            "pos", "position", "marker", "finger"}  # fmt: skip
# Names that mean one joint, in a skeleton that does not have both.
_SYNONYMS = (
    "pelvis hipcentre centrehip midhip hipmid spinebase root hip hips",
    "spine spinemid torso belly spinenavel spinenaval",
    "shouldercentre spineshoulder neck thorax chest spinechest",
    "nose neck neckbase necknose",
    "head headtop",
    "ankle foot",
    "wrist hand",
    "footindex toe",
)


class Spelling(NamedTuple):
    side: str
    part: str


def words_of(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def _sided(name: str) -> Spelling:
    words = [word for word in words_of(name) if word not in _FILLERS] or words_of(name)
    side = next((_SIDES[word] for word in words if word in _SIDES), "")
    part = "".join(word for word in words if word not in _SIDES).replace("center", "centre")
    if not side and (glued := re.search("left|right", part)):
        return Spelling(glued[0], part.replace(glued[0], ""))
    return Spelling(side, part)


@cache
def _body_parts() -> set[str]:
    built_in = {_sided(joint).part for layout in LAYOUTS.values() for joint in layout.joints}
    return built_in | set(" ".join(_SYNONYMS).split())


@lru_cache(4096)
def spelling(name: str) -> Spelling:
    side, part = _sided(name)
    for letter, rest in ((part[:1], part[1:]), (part[-1:], part[:-1])):
        if not side and part not in _body_parts() and letter in _SIDES and rest in _body_parts():
            return Spelling(_SIDES[letter], rest)
    return Spelling(side, part)


def is_of_a_body(name: str) -> bool:
    side, part = spelling(name)
    return bool(side) or part in _body_parts()


def plain_names(names: Sequence[str]) -> tuple[str, ...]:
    """Without what all of them begin or end with, and without numbers that add nothing."""
    words = [words_of(name) for name in names]
    for end in (0, -1):
        while (
            min(map(len, words)) > 1
            and len({name[end] for name in words}) == 1
            and words[0][end] not in _SIDES
        ):
            words = [name[1:] if end == 0 else name[:-1] for name in words]
    unnumbered = ["_".join(word for word in name if not word.isdecimal()) for name in words]
    if all(unnumbered) and len(set(unnumbered)) == len(names):
        return tuple(unnumbered)
    return tuple("_".join(name) for name in words)


def numbers_of(names: Sequence[str]) -> list[int] | None:
    """Where names such as `kp_10` only count."""
    plain = plain_names(names)
    return list(map(int, plain)) if all(name.isdecimal() for name in plain) else None


def _in_any_order(name: Spelling) -> Hashable:
    return name.side, "".join(sorted(re.sub(r"\d", "", name.part))), re.sub(r"\D", "", name.part)


def _among(synonyms: list[str], name: Spelling) -> Hashable:
    return name.side if name.part in synonyms else name


def _matches(names: Sequence[str], layout: Layout) -> dict[int, int]:
    """For each joint of the layout that is named, its place among the names."""
    given, wanted = (dict(enumerate(map(spelling, plain_names(n)))) for n in (names, layout.joints))
    keys: list[Callable[[Spelling], Hashable]] = [tuple, _in_any_order]
    keys += [partial(_among, group.split()) for group in _SYNONYMS]
    found = {}
    for key in keys:
        counts = Counter(map(key, given.values())), Counter(map(key, wanted.values()))
        places = {key(name): place for place, name in given.items()}
        for joint, name in list(wanted.items()):
            if counts[0][key(name)] == counts[1][key(name)] == 1:
                found[joint] = places[key(name)]
                del wanted[joint], given[found[joint]]
    return found


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


@lru_cache(256)
def places_in(names: tuple[str, ...], layout: Layout, sparse: bool) -> list[int] | None:
    """Each joint's place among the names, or -1. None where the names say nothing either way."""
    count, numbers = len(layout.joints), numbers_of(names)
    found = _matches(names, layout)
    if numbers and len(found) < count and (0 in numbers or max(numbers) == count):
        found = {number - (0 not in numbers): place for place, number in enumerate(numbers)}
        found = found if max(found) < count else {}
    if len(found) == count or (sparse and len(found) == len(names)):
        return [found.get(joint, -1) for joint in range(count)]
    plain = plain_names(names)
    others = [place for place in range(len(names)) if place not in found.values()]
    if len(names) == count and all(joint == place for joint, place in found.items()):
        pairs = ((spelling(plain[n]), spelling(layout.joints[n])) for n in others)
        known = _body_parts()
        if not any(
            (mine.part in known and its.part in known) or {mine.side, its.side} == {"left", "right"}
            for mine, its in pairs
        ):
            return None
    lacking = [name for joint, name in enumerate(layout.joints) if joint not in found]
    instead = f", and has {_listed([plain[place] for place in others])}" if others else ""
    raise SimbaError(
        f"names joints that contradict the layout {layout}: it lacks {_listed(lacking)}{instead}"
    )


@lru_cache(256)
def built_in_named(names: tuple[str, ...]) -> Layout | None:
    """The layout with these joints. A few other points, such as a box or a ball, are left out."""
    plain = plain_names(names)
    for layout in sorted(LAYOUTS.values(), key=lambda layout: -len(layout.joints)):
        if len(layout.joints) <= len(names) < 2 * len(layout.joints):
            found = set(_matches(names, layout).values())
            others = [name for place, name in enumerate(plain) if place not in found]
            if len(found) == len(layout.joints) and not any(map(is_of_a_body, others)):
                return layout
    return None


def named_twice(names: Sequence[str]) -> tuple[str, str] | None:
    """Two names of one joint, where most come twice: in the image and in the world, say."""
    seen: dict[Spelling, list[str]] = {}
    for name, plain in zip(names, plain_names(names), strict=True):
        words = plain.split("_")
        shorter = ("_".join(words[:n] + words[n + 1 :]) for n in (0, len(words) - 1))
        for joint in map(spelling, (plain, *shorter)):
            if joint.part in _body_parts() and joint.side == spelling(plain).side:
                seen.setdefault(joint, []).append(name)
                break
    pairs = [(same[0], same[1]) for same in seen.values() if len(same) > 1]
    return pairs[0] if 3 * len(pairs) > len(names) or len(pairs) == len(seen) > 4 else None


def mirror_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    places = {spelling(name): place for place, name in enumerate(names)}
    return [
        (place, places[other])
        for name, place in places.items()
        if name.side == "left" and (other := Spelling("right", name.part)) in places
    ]
