"""The processes that train one stream together."""

import logging
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from simba.errors import SimbaError

Result = TypeVar("Result")


def wants_cpu() -> bool:
    asked = os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")
    return asked or not torch.cuda.is_available()


def _check_launch(joined: int) -> None:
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


class Ranks:
    def __init__(self) -> None:
        if "WORLD_SIZE" in os.environ and "RANK" not in os.environ:
            _check_launch(1)  # Joining would wait for processes that nobody started.
        self._state = PartialState(cpu=wants_cpu())
        self.index: int = self._state.process_index
        self.count: int = self._state.num_processes
        self.device = torch.device("cpu") if wants_cpu() else self._state.device
        self.is_main = self.index == 0
        self.lone_gpu = self.count == 1 and self.device.type == "cuda"
        self.lone_cpu = self.device.type == "cpu" and not torch.distributed.is_initialized()
        _check_launch(self.count)
        if not self.is_main:
            logging.getLogger("simba").setLevel(logging.ERROR)

    def on_main(self, action: Callable[[], Result]) -> Result:
        """Runs `action` on the first rank, and gives every rank its result or its error."""
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = action()
            except SimbaError as error:
                outcome[1] = error
        result, failure = broadcast_object_list(outcome)
        if failure:
            raise failure
        return result

    def gather(self, mine: Result) -> list[Result]:
        return gather_object([mine])

    def sum(self, values: torch.Tensor) -> list[Any]:
        if self.count > 1:
            torch.distributed.all_reduce(values)
        return values.tolist()

    def close(self) -> None:
        self._state.wait_for_everyone()
        self._state.destroy_process_group()
