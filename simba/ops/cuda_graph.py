"""Replays a function's kernels as one CUDA graph, which spares thousands of launches."""

import gc
import threading
from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

WARM_UP_CALLS = 2  # They compile the kernels and set cuBLAS up, which a capture must not do.


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class CudaGraph[Output: (Tensor, tuple[Tensor, Tensor])]:
    """For a function of tensors of fixed shapes that never waits for the device.

    Making it calls the function a few times, so the caller must undo its side effects.
    """

    def __init__(self, function: Callable[..., Output], *inputs: Tensor) -> None:
        self._inputs, self._in_use = [x.clone() for x in inputs], threading.Lock()
        # cuBLAS keeps a workspace for each stream, which graphs that run at once must not share.
        device = inputs[0].device
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
        torch.cuda.synchronize(device)
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                function(*self._inputs)
            gc.collect()  # Freeing an old graph during the capture would break it.
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._output: Output = function(*self._inputs)
        torch.cuda.synchronize(device)

    def replay(self, *inputs: Tensor) -> Output:
        """Gives the same tensors each time, which the next replay overwrites."""
        for fixed, given in zip(self._inputs, inputs, strict=True):
            fixed.copy_(given)
        self._graph.replay()
        return self._output

    def __call__(self, *inputs: Tensor) -> Output:
        with self._in_use:
            return tree_map(Tensor.clone, self.replay(*inputs))
