"""A checksum that a file carries of all its own bytes, as text where its format has room."""

import zlib
from mmap import ACCESS_READ, mmap
from pathlib import Path

from simba.errors import SimbaError

_MARK, _DIGITS = b"simba-crc32:", 8
PLACEHOLDER = (_MARK + b"0" * _DIGITS).decode()
"""A writer puts this anywhere in the file, and sealing fills it in."""


def damaged(origin: object) -> SimbaError:
    return SimbaError(
        f"{origin} is damaged, or was changed after Simba wrote it. Use another copy."
    )


def _digits(content: bytes | mmap) -> tuple[slice, bytes]:
    """Where they stand, and what they should be."""
    start = content.find(_MARK) + len(_MARK)
    with memoryview(content) as view:
        total = zlib.crc32(view[start + _DIGITS :], zlib.crc32(view[:start]))
    return slice(start, start + _DIGITS), b"%08x" % total


def sealed(content: bytes) -> bytes:
    place, digits = _digits(content)
    return content[: place.start] + digits + content[place.stop :]


def seal(path: Path) -> None:
    """In place, so that a large file is never copied."""
    with path.open("r+b") as file:
        with mmap(file.fileno(), 0, access=ACCESS_READ) as content:
            place, digits = _digits(content)
        file.seek(place.start)
        file.write(digits)


def verify(content: bytes, origin: object) -> bool:
    """Raises if the checksum is wrong. False if there is none, as in the earlier formats."""
    if _MARK not in content:
        return False
    place, digits = _digits(content)
    if content[place] != digits:
        raise damaged(origin)
    return True
