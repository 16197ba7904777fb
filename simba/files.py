"""Writing a file so that readers see all of it or none of it, and nothing else is lost."""

import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from simba.errors import SimbaError

PARTIAL_FILES = ".*.partial"
_LOCK = f".simba-{platform.node()}.lock"  # Another machine's locks may not reach this one.


def is_stream(path: Path) -> bool:
    """A pipe, a terminal or `/dev/stdout`, which is written to and never replaced."""
    names_one = path.absolute().as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return names_one or (path.exists() and not path.is_file() and not path.is_dir())


def _clear_leftovers(folder: Path) -> None:
    """Removes what a killed command was writing. One that is still at work holds its lock."""
    from filelock import FileLock

    for lock in folder.glob(f"{PARTIAL_FILES}/{_LOCK}"):
        with suppress(OSError):
            # Its writer takes the lock first, and only then adds a file.
            if len(os.listdir(lock.parent)) > 1:
                with FileLock(lock, timeout=0):
                    shutil.rmtree(lock.parent)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yields a path to write, which replaces `path` if the block succeeds."""
    from filelock import FileLock

    if is_stream(path):
        with TemporaryDirectory() as folder:
            yield (partial := Path(folder, path.name))
            with partial.open("rb") as whole, path.open("ab") as stream:
                shutil.copyfileobj(whole, stream)
        return
    path = Path(os.path.realpath(path))  # A link stays, and its target is replaced.
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_leftovers(path.parent)
    # A folder, so that a library's own temporary files are cleared away with ours.
    with (
        TemporaryDirectory(".partial", f".{path.name}.", path.parent) as folder,
        FileLock(Path(folder, _LOCK)),
    ):
        partial = Path(folder, path.name)
        partial.touch()
        usual_mode = partial.stat().st_mode
        yield partial
        partial.chmod(usual_mode)
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)


def begins_with(mark: bytes) -> Callable[[Path], bool]:
    """Recognises our files by a mark near their start."""

    def has_mark(path: Path) -> bool:
        with path.open("rb") as file:
            return mark in file.read(2048)

    return has_mark


def check_replaceable(path: Path, is_ours: Callable[[Path], bool], suffix: str = "") -> None:
    """Only a file that we wrote, or an empty one, may be written over."""
    if is_stream(path):
        return
    if path.is_dir():
        raise SimbaError(f"{path} is a folder. Give the name of a file.")
    if suffix and path.suffix.lower() != suffix:
        raise SimbaError(f"{path} must end in {suffix}.")
    if path.exists() and path.stat().st_size and not is_ours(path):
        raise SimbaError(
            f"{path} exists, and Simba did not write it as it is now. Choose another name."
        )


def write_atomically(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
