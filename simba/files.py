"""Writing a file so that readers see all of it or none of it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from simba.errors import SimbaError

PARTIAL_FILES = ".*.partial"


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A folder, so that a library's own temporary files are cleared away with ours.
    with TemporaryDirectory(".partial", f".{path.name}.", path.parent) as folder:
        partial = Path(folder, path.name)
        partial.touch()
        usual_mode = partial.stat().st_mode
        yield partial
        partial.chmod(usual_mode)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)


def check_replaceable(path: Path, suffix: str, mark: bytes) -> None:
    """Only a file that we wrote, which has `mark` near its start, may be written over."""
    if path.suffix.lower() != suffix:
        raise SimbaError(f"{path} must end in {suffix}.")
    if path.exists():
        with path.open("rb") as file:
            if mark not in file.read(2048):
                raise SimbaError(f"{path} exists, and Simba did not write it. Choose another name.")


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
