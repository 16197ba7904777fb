"""Skeletons: their joints and how those connect."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from simba.errors import SimbaError, suggestion
from simba.schema import Record, read_yaml

MAX_JOINTS = 1000
DERIVED = "derived"  # The name of a layout whose bones were measured in the data.


class Layout(Record):
    name: str
    joints: tuple[str, ...] = Field(min_length=2, max_length=MAX_JOINTS)
    parents: tuple[NonNegativeInt, ...]
    """The root is its own parent."""
    parts: tuple[NonNegativeInt, ...] = ()
    """Each joint's body part, for the partition gate."""
    mirror: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] = ()
    """Pairs of left and right joints."""
    up: Literal["x", "y", "z", "-x", "-y", "-z"] = "y"
    origin: NonNegativeInt | None = None
    """The joint whose first position becomes a clip's origin; by default the root."""

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        count = len(self.joints)
        if len(self.parents) != count or len(self.parts) not in (0, count):
            raise ValueError(
                f"parents, and parts if given, need one entry for each of {count} joints"
            )
        if max(*self.parents, self.origin or 0, *(j for p in self.mirror for j in p)) >= count:
            raise ValueError(f"joints are numbered from 0 to {count - 1}")
        ancestors = self.parents
        for _ in range(count.bit_length()):
            ancestors = tuple(ancestors[joint] for joint in ancestors)
        if len(set(ancestors)) != 1:
            raise ValueError("parents must lead every joint to one root, which is its own parent")
        return self

    @property
    def origin_joint(self) -> int:
        root = next(joint for joint, parent in enumerate(self.parents) if joint == parent)
        return root if self.origin is None else self.origin

    def same_skeleton(self, other: "Layout") -> bool:
        # Other clips of the same joints would give other derived bones.
        bones = self.parents == other.parents or DERIVED in (self.name, other.name)
        return bones and (self.joints, self.up) == (other.joints, other.up)

    def __str__(self) -> str:
        return f"{self.name} ({len(self.joints)} joints)"


def _built_in(
    name: str, joints: Sequence[str], parents: str, parts: str, up: str, origin: int | None = None
) -> Layout:
    mirror = [
        (index, joints.index(joint.replace("left", "right")))
        for index, joint in enumerate(joints)
        if "left" in joint
    ]
    values = {"parents": parents.split(), "parts": list(parts), "mirror": mirror, "up": up}
    return Layout.model_validate({"name": name, "joints": joints, "origin": origin, **values})


def _limb(side: str, joints: str) -> list[str]:
    return [f"{side}_{joint}" for joint in joints.split()]


def _pairs(joints: str, sides: str = "left right") -> list[str]:
    return [f"{side}_{joint}" for joint in joints.split() for side in sides.split()]


_OPENPOSE_TOP = [
    *("nose", "neck"),
    *_limb("right", "shoulder elbow wrist"),
    *_limb("left", "shoulder elbow wrist"),
]
_OPENPOSE_LEGS_AND_FACE = [
    *_limb("right", "hip knee ankle"),
    *_limb("left", "hip knee ankle"),
    *_pairs("eye ear", "right left"),
]
_KINECT_LIMBS = [
    *_limb("left", "shoulder elbow wrist hand"),
    *_limb("right", "shoulder elbow wrist hand"),
    *_limb("left", "hip knee ankle foot"),
    *_limb("right", "hip knee ankle foot"),
]
_COCO = ["nose", *_pairs("eye ear shoulder elbow wrist hip knee ankle")]
_BLAZEPOSE = [
    "nose",
    *_limb("left", "eye_inner eye eye_outer"),
    *_limb("right", "eye_inner eye eye_outer"),
    *("left_ear", "right_ear", "mouth_left", "mouth_right"),
    *_pairs("shoulder elbow wrist pinky index thumb hip knee ankle heel foot_index"),
]
_BLAZEPOSE_PARENTS = (
    "0 0 1 2 0 4 5 3 6 0 0 0 0 11 12 13 14 15 16 15 16 15 16 11 12 23 24 25 26 27 28 27 28"
)
_BLAZEPOSE_PARTS = "000000000001212121212123434343434"
_HAND = [
    "wrist",
    *_limb("thumb", "cmc mcp ip tip"),
    *(
        j
        for finger in ("index", "middle", "ring", "pinky")
        for j in _limb(finger, "mcp pip dip tip")
    ),
]
_HAND_PARENTS = "0 0 1 2 3 0 5 6 7 0 9 10 11 0 13 14 15 0 17 18 19"
_AZURE_ARM = "clavicle shoulder elbow wrist hand hand_tip thumb"


def _hand_on(wrist: int, first: int) -> str:
    return " ".join(map(str, [wrist, *(first + int(n) for n in _HAND_PARENTS.split()[1:])]))


LAYOUTS = {
    layout.name: layout
    for layout in (
        _built_in(
            "kinect_v1",
            ["hip_centre", "spine", "shoulder_centre", "head", *_KINECT_LIMBS],
            parents="1 2 2 2 2 4 5 6 2 8 9 10 0 12 13 14 0 16 17 18",
            parts="00001111111122222222",
            up="y",
            origin=1,
        ),
        _built_in(
            "kinect_v2",
            [
                *("spine_base", "spine_mid", "neck", "head", *_KINECT_LIMBS, "spine_shoulder"),
                *_limb("left", "hand_tip thumb"),
                *_limb("right", "hand_tip thumb"),
            ],
            parents="1 20 20 2 20 4 5 6 20 8 9 10 0 12 13 14 0 16 17 18 20 22 7 24 11",
            parts="0422221122112333233310101",
            up="y",
            origin=1,
        ),
        _built_in(
            "coco17",
            _COCO,
            parents="0 0 0 1 2 0 0 5 6 7 8 5 6 11 12 13 14",
            parts="00000121212343434",
            up="-y",
        ),
        _built_in(
            "openpose18",
            [*_OPENPOSE_TOP, *_OPENPOSE_LEGS_AND_FACE],
            parents="1 1 1 2 3 1 5 6 1 8 9 1 11 12 0 0 14 15",
            parts="002221114443330000",
            up="-y",
        ),
        _built_in(
            "body25",
            [
                *(*_OPENPOSE_TOP, "mid_hip", *_OPENPOSE_LEGS_AND_FACE),
                *_limb("left", "big_toe small_toe heel"),
                *_limb("right", "big_toe small_toe heel"),
            ],
            parents="1 1 1 2 3 1 5 6 1 8 9 10 8 12 13 0 0 15 16 14 19 14 11 22 11",
            parts="0022211104443330000333444",
            up="-y",
        ),
        _built_in("mediapipe33", _BLAZEPOSE, _BLAZEPOSE_PARENTS, _BLAZEPOSE_PARTS, up="-y"),
        _built_in("hand21", _HAND, _HAND_PARENTS, parts="011112222333344445555", up="-y"),
        _built_in(
            "holistic75",
            [*_BLAZEPOSE, *(f"{side}_hand_{j}" for side in ("left", "right") for j in _HAND)],
            parents=f"{_BLAZEPOSE_PARENTS} {_hand_on(15, 33)} {_hand_on(16, 54)}",
            parts=_BLAZEPOSE_PARTS + "5" * 21 + "6" * 21,
            up="-y",
        ),
        _built_in(
            "h36m17",
            [
                *("pelvis", *_limb("right", "hip knee ankle"), *_limb("left", "hip knee ankle")),
                *("spine", "thorax", "nose", "head"),
                *_limb("left", "shoulder elbow wrist"),
                *_limb("right", "shoulder elbow wrist"),
            ],
            parents="0 0 1 2 0 4 5 0 7 8 9 8 11 12 8 14 15",
            parts="04443330000111222",
            up="-y",
        ),
        _built_in(
            "halpe26",
            [*_COCO, "head", "neck", "hip", *_pairs("big_toe small_toe heel")],
            parents="18 0 0 1 2 18 18 5 6 7 8 19 19 11 12 13 14 0 18 18 15 16 20 21 15 16",
            parts="00000121212343434000343434",
            up="-y",
        ),
        _built_in(
            "azure_kinect32",
            [
                *("pelvis", "spine_navel", "spine_chest", "neck"),
                *(*_limb("left", _AZURE_ARM), *_limb("right", _AZURE_ARM), *_KINECT_LIMBS[8:]),
                *("head", "nose", *_limb("left", "eye ear"), *_limb("right", "eye ear")),
            ],
            parents="0 0 1 2 2 4 5 6 7 8 7 2 11 12 13 14 15 14 0 18 19 20 0 22 23 24 "
            "3 26 26 26 26 26",
            parts="00001111111222222233334444000000",
            up="-y",
        ),
    )
}


def find_layout(name_or_file: str | Path) -> Layout:
    if built_in := LAYOUTS.get(str(name_or_file).lower()):
        return built_in
    path = Path(name_or_file).expanduser()
    if not path.is_file():
        hint = suggestion(str(name_or_file), LAYOUTS)
        raise SimbaError(f"Layout {name_or_file} is neither built in nor a YAML file. {hint}")
    return Layout.parse({"name": path.stem, **read_yaml(path)}, path)
