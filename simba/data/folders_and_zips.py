"""Lists the files of a folder or a zip alike."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from simba.errors import SimbaError

MAX_FILE_BYTES = 512 * 2**20


@dataclass(frozen=True, slots=True)
class File:
    root: Path
    """The folder or zip that was listed."""
    name: str
    """The path below `root`, with forward slashes."""
    archive: zipfile.ZipFile | None = None

    @property
    def base(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    @property
    def folder(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def size(self) -> int:
        archive = self.archive
        return archive.getinfo(self.name).file_size if archive else os.path.getsize(str(self))

    @contextmanager
    def opened(self, limit: int = MAX_FILE_BYTES) -> Iterator[IO[bytes]]:
        try:
            if (size := self.size) > limit:
                raise SimbaError(f"is over the limit of {limit >> 20:,} MB for its kind; split it")
            if size == 0:
                raise SimbaError("is empty")
            with self.archive.open(self.name) if self.archive else open(str(self), "rb") as file:
                yield file
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise SimbaError(f"cannot be read ({error})") from None

    def read(self, limit: int = MAX_FILE_BYTES) -> bytes:
        with self.opened(limit) as file:
            return file.read(self.size)

    def __str__(self) -> str:
        return os.path.join(self.root, self.name)


def open_zip(path: Path) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        raise SimbaError(f"{path} is cut off or is no zip archive; copy it again.") from None


def _hidden(name: str) -> bool:
    return any(part.startswith((".", "__MACOSX", "~$")) for part in name.split("/"))


def _walk(folder: Path) -> list[str]:
    names = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        # A link back to an enclosing folder would list every clip again and again.
        above = {path.resolve() for path in (here, *here.parents)}
        folders[:] = [f for f in folders if not _hidden(f) and (here / f).resolve() not in above]
        prefix = "" if here == folder else f"{here.relative_to(folder).as_posix()}/"
        names += [prefix + file for file in files]
    return names


def list_files(path: Path) -> list[File]:
    """In name order, without hidden files."""
    archive = None
    if path.is_dir():
        names = _walk(path)
    elif path.suffix.lower() in (".zip", ".npz"):
        archive = open_zip(path)
        names = [name for name in archive.namelist() if not name.endswith("/")]
    else:
        return [File(path.parent, path.name)]
    return [File(path, name, archive) for name in sorted(names) if not _hidden(name)]
