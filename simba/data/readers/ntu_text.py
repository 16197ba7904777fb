"""Parses the text of an NTU `.skeleton` file.

`scan` is plain Python that Numba can compile: a few files are parsed without waiting for the
compiler, and an archive is parsed at full speed, on several threads.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from simba.errors import SimbaError

JOINTS = 25
MAX_BODIES = 64
MAX_BYTES = 64 * 2**20
_SHORTEST_POSE = JOINTS * len("0 0 0\n")
_POWERS_OF_TEN = 10.0 ** np.arange(64)

_FRAME_COUNT, _BODY_COUNT, _BODY, _JOINT_COUNT, _JOINT, _END = range(6)
_EXPECTED = (
    "the number of frames",
    f"the number of bodies (at most {MAX_BODIES})",
    "a body's id",
    f"the number of joints ({JOINTS})",
    "a joint's x, y and z",
    "the end of the file",
)
_LF, _SPACE, _PLUS, _MINUS, _POINT, _ZERO, _NINE, _E, _SMALL_E = b"\n +-.09Ee"


class Poses(NamedTuple):
    """One entry for each body of each frame."""

    points: np.ndarray  # (poses, joints, 3)
    frames: np.ndarray  # Counts only the frames that have a body.
    ids: np.ndarray


def scan(text: Any, points: Any, frames: Any, ids: Any) -> tuple[int, int, int]:
    """`text` ends in a newline. Gives the poses found, what was due next, and a bad line or 0."""
    at = line = poses = frame = frames_left = bodies_left = joint = 0
    due = _FRAME_COUNT
    while at < len(text):
        line += 1
        while text[at] != _LF and text[at] <= _SPACE:
            at += 1
        if text[at] == _LF:
            at += 1
            continue
        whole = 0
        for axis in range(3 if due == _JOINT else 1):
            while text[at] != _LF and text[at] <= _SPACE:
                at += 1
            negative = text[at] == _MINUS
            at += negative
            first, whole, exponent = at, 0, 0
            while _ZERO <= text[at] <= _NINE:
                if whole < 10**17:
                    whole = whole * 10 + (text[at] - _ZERO)
                else:
                    exponent += 1
                at += 1
            if due == _JOINT and text[at] == _POINT:
                at, first = at + 1, first + 1
                while _ZERO <= text[at] <= _NINE:
                    if whole < 10**17:
                        whole, exponent = whole * 10 + (text[at] - _ZERO), exponent - 1
                    at += 1
            if at == first or (due != _JOINT and (negative or exponent)):
                return poses, due, line
            if due == _JOINT and (text[at] == _E or text[at] == _SMALL_E):
                sign, power = -1 if text[at + 1] == _MINUS else 1, 0
                at += 2 if text[at + 1] == _MINUS or text[at + 1] == _PLUS else 1
                while _ZERO <= text[at] <= _NINE:
                    power = min(power * 10 + (text[at] - _ZERO), 999)
                    at += 1
                exponent += sign * power
            if text[at] > _SPACE:
                return poses, due, line
            if due == _JOINT:
                scale = _POWERS_OF_TEN[min(abs(exponent), 63)]
                value = whole / scale if exponent < 0 else whole * scale
                points[poses, joint, axis] = -value if negative else value
        while text[at] != _LF:
            at += 1
        at += 1

        if due == _JOINT and joint < JOINTS - 1:
            joint += 1
            continue
        if due == _BODY:
            frames[poses], ids[poses], due = frame, whole, _JOINT_COUNT
            continue
        if due == _JOINT_COUNT and whole == JOINTS:
            due, joint = _JOINT, 0
            continue
        if due == _FRAME_COUNT:
            frames_left = whole
        elif due == _BODY_COUNT and whole <= MAX_BODIES:
            frames_left, bodies_left = frames_left - 1, whole
        elif due == _JOINT:
            poses, bodies_left = poses + 1, bodies_left - 1
            frame += bodies_left == 0
        else:
            return poses, due, line
        due = _BODY if bodies_left else _BODY_COUNT if frames_left else _END
    return poses, due, 0


@cache
def compiled_scan() -> Callable[..., tuple[int, int, int]]:
    import numba

    return numba.njit(nogil=True, cache=True)(scan)


def parse(text: bytes, scanner: Callable[..., tuple[int, int, int]] = scan) -> Poses:
    text = text.removeprefix(b"\xef\xbb\xbf")
    if not text.endswith(b"\n"):
        text += b"\n"
    # Sized by the file, never by what its header claims.
    room = len(text) // _SHORTEST_POSE + 1
    poses = Poses(np.empty((room, JOINTS, 3), np.float32), *np.empty((2, room), np.int64))
    found, due, bad_line = scanner(text, *poses)
    if due == _END and not bad_line:
        return Poses(*(array[:found] for array in poses))
    lines = text.count(b"\n")
    if bad_line in (0, lines) and due != _END:
        raise SimbaError(f"is cut off at line {lines}, before {_EXPECTED[due]}")
    raise SimbaError(f"is malformed at line {bad_line}: expected {_EXPECTED[due]}")
