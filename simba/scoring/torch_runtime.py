"""Scores with PyTorch."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import torch

from simba.errors import SimbaError
from simba.models.creating import is_capturable
from simba.models.streams import DeriveStream, features_of
from simba.ops import hardware
from simba.ops.cuda_graph import CudaGraph, has_graphs
from simba.ops.dispatch import limit_threads_after_a_fork, use_kernels
from simba.scoring.runtime import Pending, clips_that_fit
from simba.scoring.thread_groups import start_thread_groups, thread_group_count
from simba.storage.reading import StoredFile, fused_card
from simba.storage.weights import network_of

GROUP_VALUES, GPU_VALUES = 2**21, 2**26  # In one activation; on a CPU it then stays in the cache.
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
    for module in list(network.modules()):
        if callable(freeze := getattr(module, "freeze_for_scoring", None)):
            freeze(dtype)


class TorchRuntime:
    def __init__(self, files: Sequence[StoredFile], precision: str, device: str | None) -> None:
        limit_threads_after_a_fork()
        self.card = fused_card(files)
        self.device = _device(device)
        self.dtype = hardware.resolve_precision(precision, self.device)
        self.networks = [network_of(file).requires_grad_(False) for file in files]
        for network in self.networks:
            _freeze(network.to(self.device, hardware.parameter_dtype(self.dtype)), self.dtype)
        self._replays = has_graphs(self.device) and all(map(is_capturable, self.networks))
        self._calls: Counter[int] = Counter()
        self._graphs: dict[int, CudaGraph[torch.Tensor]] = {}
        self.depth, on_gpu = 2, self.device.type == "cuda"
        self._groups = 1 if on_gpu else thread_group_count()
        values = GPU_VALUES if on_gpu else GROUP_VALUES
        self.batch_size = self._groups * clips_that_fit(self.card, values)

    @cached_property
    def _pool(self) -> ThreadPoolExecutor:
        return start_thread_groups(self._groups)

    def _logits(self, clips: torch.Tensor) -> torch.Tensor:
        return torch.stack([network(clips) for network in self.networks], dim=1)

    def _function_for(self, clips: torch.Tensor) -> Scorer:
        """On a GPU, the first batch size that keeps coming gets a CUDA graph."""
        if self._replays and not self._graphs:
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

    def _features(self, clips: torch.Tensor) -> torch.Tensor:
        parents = self.card.signature.layout.parents
        streams = (DeriveStream(stream, parents) for stream in self.card.streams)
        pairs = zip(self.networks, streams, strict=True)
        return torch.cat([features_of(*pair, clips) for pair in pairs], dim=1)

    def embed(self, batch: np.ndarray) -> np.ndarray:
        if not all(hasattr(network, "forward_features") for network in self.networks):
            raise SimbaError(f"To embed clips, give {self.card.model.kind} a `forward_features`.")
        limit_threads_after_a_fork()
        return self._run(self._features, hardware.send(batch, self.device), False).cpu().numpy()

    def submit(self, batch: np.ndarray, brief: bool = False) -> Pending:
        clips = hardware.send(batch, self.device)
        alone = limit_threads_after_a_fork() or self._groups == 1
        if alone or len(clips) * len(self.networks) < self._groups:
            logits = self._run(lambda x: self._function_for(x)(x), clips, brief)
            return lambda: logits.cpu().numpy()
        jobs = [
            [self._pool.submit(self._run, network, share, brief) for network in self.networks]
            for share in clips.tensor_split(min(self._groups, len(clips)))
        ]
        return lambda: np.concatenate([np.stack([j.result() for j in row], 1) for row in jobs])
