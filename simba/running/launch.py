"""Joins the processes of a launch, and keeps them in touch while they train different streams."""

import logging
import math
import os
import time
from collections.abc import Callable
from itertools import count

import torch
from torch.distributed import PrefixStore, Store, distributed_c10d

from simba.errors import SimbaError
from simba.training.ranks import Ranks

log = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKS = 0.1
SECONDS_TO_WAIT_IN_TROUBLE = 15  # Launchers kill 30 s after their SIGTERM.

_SET_BY_LAUNCHERS = ("LOCAL_RANK", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_runs = count()


def _wants_cpu() -> bool:
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true"):
        return True
    if not torch.cuda.is_available() and os.environ.get("SLURM_GPUS_ON_NODE"):
        log.warning("SLURM gave this job GPUs, but PyTorch %s sees none.", torch.__version__)
    return not torch.cuda.is_available()


def _check_joined(joined: int) -> None:
    """Launchers can start unrelated copies, or fewer processes than asked, without a word."""
    env = os.environ
    if "ACCELERATE_USE_CPU" in env and "MASTER_ADDR" in env and "WORLD_SIZE" not in env:
        raise SimbaError(
            "Accelerate was asked for several processes but started one. "
            "Use `accelerate launch --config_file launch/ddp.yaml --num_processes N`."
        )
    for variable in ("WORLD_SIZE", "SIMBA_RANKS", "SLURM_STEP_NUM_TASKS"):
        expected = int(env.get(variable, joined))
        # A SLURM task may be a launcher that starts several ranks.
        if joined < expected or (joined > expected and not variable.startswith("SLURM")):
            raise SimbaError(
                f"{variable} is {expected}, but {joined} process(es) joined this run. Start "
                "launch/train.py with `accelerate launch`, `deepspeed` or a script in slurm/."
            )


def _check_gpus() -> None:
    """Accelerate would put two ranks on one GPU, which NCCL refuses much later."""
    env, gpus = os.environ, torch.cuda.device_count()
    if (ranks := int(env.get("LOCAL_WORLD_SIZE") or env.get("LOCAL_SIZE") or 1)) > gpus:
        raise SimbaError(
            f"{ranks} ranks were started on a machine with {gpus} visible GPU(s). Start one for "
            f"each GPU, with --num_processes {gpus}, or set ACCELERATE_USE_CPU=true."
        )


def join_launch() -> Ranks:
    """All the processes that a launcher started, or this one alone."""
    if "WORLD_SIZE" in os.environ and "RANK" not in os.environ:
        _check_joined(1)  # Joining would wait for processes that nobody started.
    if not (cpu := _wants_cpu()):
        _check_gpus()
    if any(variable in os.environ for variable in _SET_BY_LAUNCHERS):
        from accelerate import PartialState

        PartialState(cpu=cpu)  # It joins the others, and picks this rank's GPU.
    device = torch.device("cpu") if cpu else torch.device("cuda", torch.cuda.current_device())
    everyone = Ranks(device, torch.distributed.group.WORLD)
    _check_joined(everyone.count)
    return everyone


def leave_launch() -> None:
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


class Noticeboard:
    """Streams end hours apart and a collective would time out, so ranks leave each other notes."""

    def __init__(self, everyone: Ranks) -> None:
        self._ranks = everyone.count
        self._notes: Store = torch.distributed.HashStore()
        if everyone.count > 1:
            self._notes = PrefixStore(f"simba/{next(_runs)}", distributed_c10d._get_default_store())

    def ask_all_to_stop(self) -> None:
        self._notes.set("stop", "")

    def asked_to_stop(self) -> bool:
        return self._notes.check(["stop"])

    def wait_for_all(self, in_trouble: Callable[[], bool]) -> bool:
        """False if it gave up, since another rank may have died, or be waiting for this one."""
        self._notes.add("arrived", 1)
        deadline = math.inf
        while self._notes.add("arrived", 0) < self._ranks:
            if in_trouble():
                self.ask_all_to_stop()
                deadline = min(deadline, time.monotonic() + SECONDS_TO_WAIT_IN_TROUBLE)
            if time.monotonic() > deadline:
                return False
            time.sleep(SECONDS_BETWEEN_CHECKS)
        return True
