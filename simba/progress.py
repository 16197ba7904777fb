"""Progress bars, on standard error."""

import sys
from threading import RLock
from typing import Any

from tqdm import tqdm

SECONDS_BETWEEN_UPDATES_IN_A_LOG = 30


class _Bar(tqdm):
    _lock = RLock()  # tqdm's own would start a process, and leave it a semaphore to warn about.


def progress(
    title: str, total: int | None, shown: bool = True, line: int = 0, **options: Any
) -> tqdm:
    """By default it counts clips, appears only once a job is slow, and then vanishes."""
    interval = 0.2 if sys.stderr.isatty() else SECONDS_BETWEEN_UPDATES_IN_A_LOG
    settings: dict[str, Any] = {"unit": "clip", "delay": 1, "leave": False, "mininterval": interval}
    if line and sys.stderr.isatty():
        settings["position"] = line
    return _Bar(
        desc=title, total=total, disable=not shown, maxinterval=2 * interval, **settings | options
    )
