"""Trains the streams of a small model at once on a CPU, each in a process of its own.

Half of such a model's step is Python, which more threads do not speed up.
"""

import multiprocessing
import os
import signal
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.synchronize import Event
from threading import Thread

import torch

from simba.errors import SimbaError
from simba.logs import log_to_standard_error
from simba.models.architecture import Stream
from simba.ops.hardware import keep_freed_memory
from simba.training.ranks import Ranks
from simba.training.schedule import Schedule
from simba.training.stopping import StoppedError, stop_requests
from simba.training.trainers import Trainers
from simba.training.turns import activation_bytes

MOST_BYTES = 2**29  # Of a worker's activations and its copy of the clips.
FEWEST_STEPS = 200  # Fewer would not repay a worker's start.
SECONDS_BETWEEN_CHECKS = 0.1

_stop: Event


def worker_count(trainers: Trainers, schedule: Schedule) -> int:
    """It counts finished streams too: a resumed run must round as the first did."""
    needed = activation_bytes(trainers.card) + trainers.dataset.table.nbytes
    if needed > MOST_BYTES or schedule.steps < FEWEST_STEPS:
        return 1
    return min(torch.get_num_threads(), len(set(trainers.config.streams)))


def _end_with(parent: multiprocessing.process.BaseProcess) -> None:
    """The parent holds the run's locks, so nothing may be written after it has gone."""
    parent.join()
    os._exit(1)


def _begin(threads: int, stop: Event) -> None:
    global _stop
    _stop = stop
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C with a stop.
    Thread(target=_end_with, args=[multiprocessing.parent_process()], daemon=True).start()
    torch.set_num_threads(threads)
    keep_freed_memory()


def _train(trainers: Trainers, stream: Stream, line: int) -> None:
    ranks = Ranks()
    with log_to_standard_error(), stop_requests() as signalled:
        trainer = trainers.of(stream, ranks, trainers.batches(ranks))
        for _ in trainer.steps(lambda: signalled() or _stop.is_set(), line):
            pass


def train_apart(trainers: Trainers, streams: Sequence[Stream], workers: int) -> None:
    """When one stream stops or fails, the others write their checkpoints and stop too."""
    spawn, threads = multiprocessing.get_context("spawn"), torch.get_num_threads() // workers
    stop = spawn.Event()
    with (
        stop_requests() as stop_requested,
        ProcessPoolExecutor(workers, spawn, _begin, (threads, stop)) as pool,
    ):
        try:
            jobs = [pool.submit(_train, trainers, s, n % workers) for n, s in enumerate(streams)]
            while not stop_requested():
                done, running = wait(jobs, SECONDS_BETWEEN_CHECKS, FIRST_EXCEPTION)
                if not running or any(job.exception() for job in done):
                    break
        finally:
            stop.set()
    problems = [problem for job in jobs if (problem := job.exception())]
    for problem in problems:
        if not isinstance(problem, StoppedError | BrokenProcessPool):
            raise problem
    if not stop_requested() and any(isinstance(p, BrokenProcessPool) for p in problems):
        raise SimbaError(
            "A training process was killed, perhaps for lack of memory. The same command resumes "
            "the run; with OMP_NUM_THREADS=1 it trains one stream at a time."
        )
    if problems:
        stops = [str(problem) for problem in problems if isinstance(problem, StoppedError)]
        raise StoppedError(" ".join(stops) or "Stopped.")
