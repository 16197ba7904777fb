"""Simba's log, on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def log_to_standard_error() -> Iterator[None]:
    log, handler = logging.getLogger("simba"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
