"""Processes that work together: all those of a launch, or those that train one stream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor
from torch.distributed import ProcessGroup

from simba.errors import SimbaError

_last_barrier: list[distributed.Work] = []


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    group: ProcessGroup | None = None
    """None for a process that no launcher started."""
    norm_group: ProcessGroup | None = None
    """Those that share this rank's piece of a batch, and pool their norm statistics."""

    @property
    def index(self) -> int:
        return 0 if self.group is None else self.group.rank()

    @property
    def count(self) -> int:
        return 1 if self.group is None else self.group.size()

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def on_main[Result](self, action: Callable[[], Result]) -> Result:
        """Runs `action` on the first rank, and gives every rank its result or its error."""
        if self.count == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = action()
            except (SimbaError, OSError) as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome, group=self.group, group_src=0)
        self._settle()
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    def gather[Result](self, mine: Result) -> list[Result]:
        results = [mine] * self.count
        if self.count > 1:
            distributed.all_gather_object(results, mine, self.group)
            self._settle()
        return results

    def sum(self, values: Tensor) -> Tensor:
        """In place, and without waiting for a GPU."""
        if self.group is not None:
            distributed.all_reduce(values, group=self.group)
        return values

    def from_main(self, values: Tensor) -> Tensor:
        distributed.broadcast(values, group=self.group, group_src=0)
        return values

    def _settle(self) -> None:
        """Python may end next, and a thread of Gloo's that then frees a tensor aborts the process.

        A barrier takes over whatever those threads still hold, so this thread keeps the barrier.
        """
        if self.device.type == "cpu":
            _last_barrier[:] = [distributed.barrier(self.group, async_op=True)]
            _last_barrier[0].wait()

    def group_among(self, candidates: Sequence[range]) -> ProcessGroup | None:
        """The one that has this rank. All the ranks of a launch must ask, for the same ones."""
        if self.group is None:
            return None
        groups = [distributed.new_group(list(ranks)) for ranks in dict.fromkeys(candidates)]
        return next((group for group in groups if isinstance(group, ProcessGroup)), None)
