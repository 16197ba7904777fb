"""Accounts for each column of a table by its name: a keypoint, a key to the rows, or unused."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from simba.data.description import Description, Role, needs_describing, picked
from simba.data.joint_names import is_of_a_body, named_twice, numbers_of, plain_names, words_of
from simba.data.readers.column_names import is_aside, role_of, snake_case
from simba.data.takes import COLUMNS, Form
from simba.errors import SimbaError

Kind = Literal["text", "whole", "number"]

_AXES = {"x": "x", "y": "y", "z": "z"} | dict.fromkeys(
    ("c", "v", "conf", "confidence", "score", "vis", "visibility", "likelihood", "prob"), "c"
)
_PERSON = re.compile(
    r"(?:^|_)(?:p|person|body|player|individual|subject|skeleton|user|actor|track|id)_(\d+)(?:_|$)"
)
_NOT_JOINTS = re.compile(r"^(\w+_\d+_)?(cent(er|re)|min|max|image|img|frame|offset|c)$")

Point = dict[str, int]  # The column of each axis.
Split = Callable[[str], tuple[str, str] | None]


class Columns(NamedTuple):
    keypoints: list[int]
    """In the order of `form`."""
    form: Form
    keys: dict[str, list[int]]
    """For each role, its columns."""
    unknown: list[int]
    """Only their values can show whether they matter."""
    unused: list[int]
    long: bool
    """Each row is one joint."""


def _axis_word(name: str) -> tuple[str, str] | None:
    """Reads `nose_x`, `X12`, `leftHipY` and the like."""
    words = words_of(name)
    # `c` and `v` may also be part of a joint's name.
    for wanted in ("xyz", "c"):
        for place in reversed(range(len(words))):
            if _AXES.get(words[place], "?") in wanted:
                return _AXES[words[place]], "_".join(words[:place] + words[place + 1 :])
    return None


def _glued(pattern: str, name: str) -> tuple[str, str] | None:
    match = re.fullmatch(pattern.format(f"(?P<axis>{'|'.join(_AXES)})"), snake_case(name))
    return match and (_AXES[match["axis"]], match["joint"] + (match.groupdict().get("end") or ""))


def _indexed(name: str) -> tuple[str, str] | None:
    """Reads `nose[0]` and `nose_0`, whose third value may be a depth or a confidence."""
    match = re.fullmatch(r"(.*[^\d_].*)_([0-3])", snake_case(name))
    return match and ("xyzc"[int(match[2])], match[1])


_SPLITS: tuple[Split, ...] = (
    _axis_word,
    lambda name: _glued(r"(?P<joint>.*?)_?{}(?P<end>_\d+)?", name),
    lambda name: _glued(r"{}_?(?P<joint>.*)", name),
    _indexed,
)


def _points(names: dict[int, str], split: Split) -> dict[tuple[str, int], Point]:
    """Gathers each joint's columns, in whatever order. A name that comes again is a new person."""
    points: dict[tuple[str, int], Point] = defaultdict(dict)
    repeats: Counter[tuple[str, str]] = Counter()
    again = {
        f"{name}.{n}": name for name in names.values() for n in range(1, 16)
    }  # As pandas does.
    for column, name in names.items():
        if (found := split(again.get(name, name))) and not is_aside(found[1]):
            points[found[1], repeats[found]][found[0]] = column
            repeats[found] += 1
    points = {joint: axes for joint, axes in points.items() if "x" in axes and "y" in axes}
    joints = {
        j: axes for j, axes in points.items() if is_of_a_body(j[0]) or not _NOT_JOINTS.search(j[0])
    }
    numbered = {
        j: axes for j, axes in joints.items() if is_of_a_body(j[0]) or re.search(r"\d", j[0])
    }
    few_others = len(joints) - len(numbered) <= 2 and len(numbered) > 8
    return numbered if few_others and numbers_of([joint for joint, _ in numbered]) else joints


def _by_person(points: dict[tuple[str, int], Point]) -> list[dict[str, Point]]:
    persons: dict[tuple[int, int], dict[str, Point]] = defaultdict(dict)
    for (joint, repeat), axes in points.items():
        match = _PERSON.search(joint)
        rest = _PERSON.sub("_", joint, count=1).strip("_")
        number, joint = (int(match[1]), rest) if match and rest else (0, joint)
        persons[number, repeat][joint] = axes
    found = [persons[person] for person in sorted(persons)]
    for other in found[1:]:
        if odd := sorted(other.keys() ^ found[0].keys()):
            raise SimbaError(f"has the joint {odd[0]} for some of its persons, but not for all")
    return found


def _named_keypoints(names: dict[int, str]) -> tuple[list[int], Form] | None:
    splits = ((split, _points(names, split)) for split in _SPLITS)
    split, points = max(splits, key=lambda pair: len(pair[1]))
    used = sum(map(len, points.values()))
    if not points or (len(points) == 1 and (split is _indexed or len(names) > 3 * used)):
        return None
    if split is _indexed and any(snake_case(name).endswith("_4") for name in names.values()):
        return None
    flat = [joint for (joint, _), axes in points.items() if "z" not in axes]
    if 0 < len(flat) < len(points):
        if any(map(is_of_a_body, flat)) or 2 * len(flat) > len(points) or numbers_of(flat):
            raise SimbaError(f"has a z column for some joints, but none for {flat[0]}")
        points = {joint: axes for joint, axes in points.items() if "z" in axes}
    columns = "".join(axis for axis in "xyzc" if all(axis in axes for axes in points.values()))
    persons = _by_person(points)
    joints = list(persons[0])
    if len(joints) == 1 and len(persons) > 1:  # x, y, x, y and so on.
        order = [person[joints[0]][axis] for person in persons for axis in columns]
        return order, Form(len(order), (columns,))
    if len(joints) > 1 and (numbers := numbers_of(joints)):
        joints = [joint for _, joint in sorted(zip(numbers, joints, strict=True))]
    elif twice := named_twice(joints):
        start = {"keypoints": f"*{words_of(max(twice, key=len))[0]}*"}
        raise needs_describing(f"has each joint twice, as in {' and '.join(twice)}", start)
    order = [person[joint][axis] for person in persons for joint in joints for axis in columns]
    kinds = ("xyc", "xyz") if split is _indexed and columns == "xyz" else (columns,)
    return order, named_form(joints, kinds, len(persons))


def named_form(joints: Sequence[str], columns: tuple[str, ...], persons: int = 1) -> Form:
    """Names that only count from 0 or 1 say no more than the order, and perhaps not the persons."""
    width, numbers = persons * len(joints) * len(columns[0]), numbers_of(joints)
    if len(joints) == 1:
        return Form(width, columns)
    if numbers in (list(range(len(joints))), list(range(1, len(joints) + 1))):
        return Form(width, columns, len(joints) if persons > 1 else None, counted=len(joints))
    return Form(width, columns, len(joints), plain_names(joints))


def _unnamed_keypoints(names: dict[int, str]) -> list[int]:
    """Where most names differ only in a number, such as f0 to f131, the others are no keypoints."""
    stems = {column: re.sub(r"\d+", "0", name) for column, name in names.items()}
    for usual, count in Counter(stems.values()).most_common(1):
        if "0" in usual and 2 * count > len(names):
            return [column for column, stem in stems.items() if stem == usual]
    return [column for column, name in names.items() if not is_aside(name)]


@lru_cache(64)
def columns_of(names: tuple[str, ...], kinds: tuple[Kind, ...], given: Description) -> Columns:
    """A table without a header has an empty name for each column."""
    keys = {role: picked(getattr(given, role), names) for role in get_args(Role)}
    chosen, ignored = picked(given.keypoints, names), picked(given.ignore, names)
    taken = {*ignored, *(column for own in keys.values() for column in own)}
    keys["counter"] = []
    for column, name in enumerate(names):
        role = role_of(name) if any(names) and column not in {*taken, *chosen} else None
        if role and not getattr(given, role, ()):
            keys[role].append(column)
            taken.add(column)
    free = {
        n: names[n] for n in chosen or range(len(names)) if n not in taken and kinds[n] != "text"
    }
    if named := _named_keypoints(free):
        keypoints, form = named
    else:
        keypoints = list(free) if chosen or not any(names) else _unnamed_keypoints(free)
        form = Form(len(keypoints), COLUMNS, bare=not chosen)
    if not keypoints:
        raise needs_describing(
            "has no columns of numbers that could be keypoints", {"keypoints": []}
        )
    if given.columns and len(given.columns) == len(form.columns[0]):
        form = replace(form, columns=(given.columns,))
    others = [column for column in range(len(names)) if column not in {*taken, *keypoints}]
    of_joints = tuple(f"{name}_" for name in form.names)
    unknown = [
        column
        for column in others
        if kinds[column] != "number" and not chosen and not is_aside(names[column])
        and not snake_case(names[column]).startswith(of_joints)
    ]  # fmt: skip
    unused = [*ignored, *(column for column in others if column not in unknown)]
    long = len(keypoints) <= len(COLUMNS[-1]) and not form.names and not form.counted
    return Columns(keypoints, form, keys, unknown, unused, long)
