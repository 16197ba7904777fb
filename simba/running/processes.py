"""Where no launcher did, starts processes for the streams of a small model on a CPU.

Half of such a model's step is Python, which more threads do not speed up. Loky starts them,
because it does not run the user's script again, and can send a class that a notebook defined.
"""

import os
import signal
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.synchronize import Event
from pickle import PicklingError
from threading import Thread

import loky
import torch
from loky.backend.reduction import dumps

from simba.errors import SimbaError
from simba.models.architecture import BUILT_IN, Stream
from simba.models.registry import Factory, find_architecture, register
from simba.process import keep_freed_memory, log_to_standard_error, noting_sigterm
from simba.running.launch import SECONDS_BETWEEN_CHECKS
from simba.running.scheduler import Assignment
from simba.running.streams import Run, train_streams
from simba.training.pieces import pieces_of
from simba.training.ranks import Ranks
from simba.training.schedule import Schedule
from simba.training.stopping import SigtermWatch, StoppedError, raise_the_cause

BYTES_PER_VALUE = 100  # A generous bound on what a layer keeps for each value of its input.
MOST_BYTES = 2**29  # Of a process's activations and its copy of the clips.
FEWEST_STEPS = 200  # Fewer would not repay a process's start.

_stop: Event


def _can_be_sent(architecture: Factory) -> bool:
    try:
        dumps(architecture)
    except (TypeError, PicklingError):
        return False
    return True


def processes_worth_starting(run: Run, schedule: Schedule) -> int:
    """It counts finished streams too: a resumed run must round as the first did."""
    card = run.card
    values = card.activation_values * card.model.layers * len(pieces_of(run.config.train)[0])
    if BYTES_PER_VALUE * values + run.dataset.table.nbytes > MOST_BYTES:
        return 1
    if schedule.steps < FEWEST_STEPS or not _can_be_sent(find_architecture(card.model.kind)):
        return 1
    return min(torch.get_num_threads(), len(set(run.config.streams)))


def _end_with(parent: int) -> None:
    """The parent holds the run's locks, so nothing may be written after it has gone."""
    while os.getppid() == parent:
        time.sleep(SECONDS_BETWEEN_CHECKS / 10)
    os._exit(1)


def _begin(parent: int, threads: int, stop: Event) -> None:
    global _stop
    _stop = stop
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C with a stop.
    Thread(target=_end_with, args=[parent], daemon=True).start()
    torch.set_num_threads(threads)
    keep_freed_memory()


def _train(run: Run, architecture: Factory, streams: Sequence[Stream], line: int) -> None:
    if run.card.model.kind not in BUILT_IN:
        register(run.card.model.kind)(architecture)
    with log_to_standard_error(), noting_sigterm() as terminated:
        alone = Ranks(torch.device("cpu"))
        train_streams(run, streams, alone, lambda: terminated() or _stop.is_set(), line)


def train_in_processes(
    run: Run, assignments: Sequence[Assignment], processes: int, watch: SigtermWatch
) -> None:
    context, architecture = loky.backend.get_context("loky"), find_architecture(run.card.model.kind)
    stop = context.Event()
    start = os.getpid(), torch.get_num_threads() // processes, stop
    pool = loky.ProcessPoolExecutor(processes, context=context, initializer=_begin, initargs=start)
    with watch() as terminated, pool:
        try:
            jobs = [
                pool.submit(_train, run, architecture, own, ranks[0]) for own, ranks in assignments
            ]
            while not terminated():
                done, running = wait(jobs, SECONDS_BETWEEN_CHECKS, FIRST_EXCEPTION)
                if not running or any(job.exception() for job in done):
                    break
        finally:
            stop.set()
    killed = SimbaError(
        "A training process was killed, perhaps for lack of memory. The same command resumes "
        "the run; with OMP_NUM_THREADS=1 it trains one stream at a time."
    )
    broken = StoppedError("Stopped.") if terminated() else killed
    problems = (job.exception() for job in jobs)
    raise_the_cause(broken if isinstance(p, BrokenProcessPool) else p for p in problems)
