"""Divides a CPU's threads into groups that each do a job of their own.

Threads that share one small operation wait for the slowest, and pass its data between their caches.
"""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import torch

MOST_GROUPS = 4  # More would queue for Python's global lock.


def thread_group_count() -> int:
    return min(torch.get_num_threads(), MOST_GROUPS)


def start_thread_groups(count: int) -> ThreadPoolExecutor:
    """Each of the pool's workers leads an equal share of the calling thread's threads."""
    threads, pool, ready = torch.get_num_threads(), ThreadPoolExecutor(count), Barrier(count)

    def enlist(_: int) -> None:
        torch.get_num_threads()  # A thread's first use of torch would overwrite the setting.
        torch.set_num_threads(max(1, threads // count))
        ready.wait()

    list(pool.map(enlist, range(count)))
    torch.set_num_threads(threads)  # The last call is also the default for later threads.
    return pool
