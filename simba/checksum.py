"""A checksum that a file carries of all its own bytes, as text where its format has room."""

import zlib
from pathlib import Path

from simba.errors import SimbaError
from simba.files import atomic_path

_MARK, _DIGITS = b"simba-crc32:", 8
PLACEHOLDER = (_MARK + b"0" * _DIGITS).decode()
"""A writer puts this anywhere in the file, and sealing fills it in."""


def damaged(origin: object) -> SimbaError:
    return SimbaError(
        f"{origin} is damaged, or was changed after Simba wrote it. Use another copy."
    )


def _parts(content: bytes) -> tuple[memoryview, bytes, memoryview]:
    """What precedes the digits, what they should be, and what follows."""
    start, view = content.index(_MARK) + len(_MARK), memoryview(content)
    before, after = view[:start], view[start + _DIGITS :]
    return before, b"%08x" % zlib.crc32(after, zlib.crc32(before)), after


def sealed(content: bytes) -> bytes:
    return b"".join(_parts(content))


def write_sealed(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial, partial.open("wb") as file:
        file.writelines(_parts(content))


def verify(content: bytes, origin: object) -> bool:
    """Raises if the checksum is wrong. False if there is none, as in the earlier formats."""
    if _MARK not in content:
        return False
    before, digits, _ = _parts(content)
    if not content.startswith(digits, len(before)):
        raise damaged(origin)
    return True
