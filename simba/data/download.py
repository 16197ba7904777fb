"""Fetches NW-UCLA once, and keeps it in the user's cache."""

import hashlib
import logging
import os
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from filelock import FileLock
from platformdirs import user_cache_path
from tqdm import tqdm

from simba.data.folders_and_zips import File, open_zip
from simba.errors import SimbaError
from simba.files import atomic_path

log = logging.getLogger(__name__)

URLS = (
    "https://raw.githubusercontent.com/Soumyabrata2003/Simba/"
    "4a376c450cc4bdb97f5863a0b30d1040ebc962b2/data/NW-UCLA/all_sqe.zip",
    "https://www.dropbox.com/s/10pcm4pksjy6mkq/all_sqe.zip?dl=1",
)
# Of the JSON files joined in name order, because the copies are packed differently.
CONTENT_SHA256 = "9e76489501f961f2643edb24ad962b9e6e8f313185e1bf9699f0ccbb634e2397"
TIMEOUT_SECONDS = 30


def _is_nw_ucla(path: Path) -> bool:
    digest = hashlib.sha256()
    try:
        with open_zip(path) as archive:
            files = [File(path, name, archive) for name in archive.namelist()]
            for file in sorted(files, key=lambda file: file.base):
                if file.suffix == ".json" and not file.base.startswith("."):
                    digest.update(file.read())
    except SimbaError:
        return False
    return digest.hexdigest() == CONTENT_SHA256


def _download(url: str, path: Path) -> None:
    log.info("Downloading NW-UCLA from %s", url)
    with atomic_path(path) as partial:
        with (
            urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            tqdm.wrapattr(response, "read", total=response.length, leave=False) as stream,
            partial.open("wb") as file,
        ):
            shutil.copyfileobj(stream, file)
        if not _is_nw_ucla(partial):
            raise SimbaError("its content is not NW-UCLA's")


def cached_nw_ucla() -> Path:
    path = Path(os.environ.get("SIMBA_CACHE") or user_cache_path("simba")) / "all_sqe.zip"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if path.exists():
            if not _is_nw_ucla(path):
                raise SimbaError(
                    f"{path} is not an intact NW-UCLA. Delete it to download it again."
                )
            return path
        failures = ""
        for url in URLS:
            try:
                _download(url, path)
                return path
            except (OSError, HTTPException, SimbaError) as error:
                failures += f"\n  {url} ({error})"
    raise SimbaError(
        f"NW-UCLA could not be downloaded. Fetch all_sqe.zip from one of{failures}\n"
        f"and save it as {path}, or give its place with data.path=..."
    )
