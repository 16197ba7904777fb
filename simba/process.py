"""Changes to the whole process. The command line makes them; the library only when it is asked."""

import atexit
import ctypes
import gc
import io
import logging
import os
import platform
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

FOR_SCORING, FOR_TRAINING = 2**28, 2**31 - 1  # Bytes; the first is above what one batch needs.
_THREAD_HEAP_BYTES = 2**26  # With less padding, other threads' heaps are given back regardless.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
_LARGEST_OLD_THRESHOLD = 2**25  # Before 2.35, glibc refuses more.
_FAILED_FLUSH = 120  # Python's own status for it.

_kept_bytes = 0


def keep_freed_memory(up_to: int = FOR_TRAINING) -> None:
    """Stops glibc from giving each step's activations back, only to fault them in anew.

    It lasts for the life of the process, and does nothing with another C library.
    """
    global _kept_bytes
    if up_to <= _kept_bytes or platform.libc_ver()[0] != "glibc":
        return
    import numpy as np

    mallopt = ctypes.CDLL(None).mallopt
    # The other two would pin the threshold at its small first value, so they wait for this one.
    if mallopt(_MMAP_THRESHOLD, up_to) or mallopt(_MMAP_THRESHOLD, _LARGEST_OLD_THRESHOLD):
        _kept_bytes = up_to
        mallopt(_TRIM_THRESHOLD, up_to)
        mallopt(_TOP_PAD, _THREAD_HEAP_BYTES)
        # NumPy asks for huge pages for a large array. Untouched and freed, it leaves them to torch.
        with suppress(MemoryError):
            np.empty(max(0, up_to - 2 * _THREAD_HEAP_BYTES), np.uint8)


def spare_old_objects() -> None:
    """Searching torch's modules for garbage, again and again as they load, takes a second."""
    gc.set_threshold(2000, 10, 1000)


def _flush_and_end(status: int) -> None:
    buffered = {io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom}
    for file in [found for found in gc.get_objects() if type(found) in buffered]:
        try:
            with suppress(ValueError):  # It is closed.
                file.flush()
        except OSError:
            status = status or _FAILED_FLUSH
    os._exit(status)


def skip_teardown(status: Callable[[], int] = int) -> None:
    """Taking torch's modules apart takes over a second. Threads and later exit handlers run."""
    atexit.register(lambda: _flush_and_end(status()))


def run_as_the_program(command: Callable[[], object]) -> None:
    """Ends the process with the command's status."""
    status = 1
    skip_teardown(lambda: status)
    try:
        command()
        status = 0
    except SystemExit as ending:
        status = ending.code if isinstance(ending.code, int) else int(ending.code is not None)
        raise


@contextmanager
def log_to_standard_error() -> Iterator[None]:
    log, handler = logging.getLogger("simba"), logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)


def log_once_for_all_ranks(is_main: bool) -> None:
    """The other ranks speak only of the streams that they lead."""
    logging.getLogger("DeepSpeed").addFilter(lambda record: record.levelno >= logging.ERROR)
    if not is_main:
        logging.getLogger("simba").setLevel(logging.ERROR)
        logging.getLogger("simba.training.reporting").setLevel(logging.INFO)


@contextmanager
def noting_sigterm() -> Iterator[Callable[[], bool]]:
    received: list[int] = []
    previous = signal.signal(signal.SIGTERM, lambda number, _: received.append(number))
    try:
        yield lambda: bool(received)
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """SIGTERM then ends a command as Ctrl-C does, which clears half-written files away."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
