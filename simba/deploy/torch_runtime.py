"""Scores with PyTorch."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from simba.card import Card, fused_card
from simba.deploy.runtime import Pending, clips_that_fit
from simba.errors import SimbaError
from simba.models.blocks import Pointwise, SpatialShift
from simba.models.mamba import Mamba
from simba.models.weights import load_network
from simba.ops import hardware
from simba.ops.cuda_graph import CudaGraph, has_graphs
from simba.ops.dispatch import use_kernels
from simba.ops.norm import BatchNorm
from simba.ops.products import cast_once, packed
from simba.ops.shifts.reference import scale_of
from simba.ops.teams import start_teams, team_count

TEAM_VALUES, GPU_VALUES = 2**21, 2**26  # In one activation; on a CPU it then stays in the cache.
KEPT_BYTES = 2**28  # Above what one batch needs on a CPU.
CALLS_BEFORE_A_GRAPH = 3

Scorer = Callable[[torch.Tensor], torch.Tensor]


def _device(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise SimbaError(f"Unknown device {name}. Use cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SimbaError(f"PyTorch sees no GPU {name}. Use the device cpu.")
    return device


def _freeze(network: torch.nn.Module, dtype: torch.dtype) -> None:
    """Does once what each call would otherwise do again, such as autocast's casts."""
    for name, module in network.named_modules():
        if isinstance(module, Pointwise):
            module.weight.data = cast_once(module.weight.data, dtype)
        elif isinstance(module, torch.nn.Linear) and name != "head":
            weight = module.weight if dtype == torch.float16 else cast_once(module.weight, dtype)
            module.weight = torch.nn.Parameter(packed(weight.data), requires_grad=False)
        elif isinstance(module, Mamba):
            module.frozen_rates = module.rates()
        elif isinstance(module, SpatialShift):
            vars(module.mask)["frozen_scale"] = scale_of(module.mask)
        elif isinstance(module, BatchNorm):
            module.frozen = True


class TorchRuntime:
    def __init__(self, cards: dict[Path, Card], precision: str, device: str | None) -> None:
        self.card = fused_card(cards.values())
        self.device = _device(device)
        self.dtype = hardware.resolve_precision(precision, self.device)
        hardware.keep_freed_memory(KEPT_BYTES)
        self.networks = [load_network(path, card) for path, card in cards.items()]
        for network in self.networks:
            _freeze(network.to(self.device, hardware.parameter_dtype(self.dtype)), self.dtype)
        self._calls: Counter[int] = Counter()
        self._graphs: dict[int, CudaGraph[torch.Tensor]] = {}
        self.depth, on_gpu = 2, self.device.type == "cuda"
        self._teams = 1 if on_gpu else team_count()
        values = GPU_VALUES if on_gpu else TEAM_VALUES
        self.batch_size = self._teams * clips_that_fit(self.card, values)

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return start_teams(self._teams)

    def _logits(self, clips: torch.Tensor) -> torch.Tensor:
        return torch.stack([network(clips) for network in self.networks], dim=1)

    def _function_for(self, clips: torch.Tensor) -> Scorer:
        """On a GPU, the first batch size that keeps coming gets a CUDA graph."""
        if has_graphs(self.device) and not self._graphs:
            self._calls[len(clips)] += 1
            if self._calls[len(clips)] > CALLS_BEFORE_A_GRAPH:
                self._graphs[len(clips)] = CudaGraph(self._logits, clips)
        return self._graphs.get(len(clips), self._logits)

    def _run(self, function: Scorer, clips: torch.Tensor, brief: bool) -> torch.Tensor:
        with (
            torch.inference_mode(),
            hardware.autocast(self.device, self.dtype),
            use_kernels(not brief),
        ):
            return function(clips).float()

    def submit(self, batch: np.ndarray, brief: bool = False) -> Pending:
        clips = hardware.send(batch, self.device)
        if self._teams == 1 or len(clips) * len(self.networks) < self._teams:
            logits = self._run(lambda x: self._function_for(x)(x), clips, brief)
            return lambda: logits.cpu().numpy()
        jobs = [
            [self._pool.submit(self._run, network, share, brief) for network in self.networks]
            for share in clips.tensor_split(min(self._teams, len(clips)))
        ]
        return lambda: np.concatenate([np.stack([j.result() for j in row], 1) for row in jobs])
