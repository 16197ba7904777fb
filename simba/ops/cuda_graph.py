"""Replays a function's kernels as one CUDA graph, which spares thousands of launches."""

import threading
from collections.abc import Callable

import torch
from torch import Tensor

WARM_UP_CALLS = 2  # They compile the kernels and set cuBLAS up, which a capture must not do.


class CudaGraph:
    """For a function of tensors of fixed shapes that never waits for the device.

    Making it calls the function a few times, so the caller must undo its side effects.
    """

    def __init__(self, function: Callable[..., Tensor], *inputs: Tensor) -> None:
        self._inputs, self._in_use = [x.clone() for x in inputs], threading.Lock()
        # cuBLAS keeps a workspace for each stream, which graphs that run at once must not share.
        device = inputs[0].device
        self._graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
        torch.cuda.synchronize(device)
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_CALLS):
                function(*self._inputs)
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._output = function(*self._inputs)
        torch.cuda.synchronize(device)

    def __call__(self, *inputs: Tensor) -> Tensor:
        with self._in_use:
            for fixed, given in zip(self._inputs, inputs, strict=True):
                fixed.copy_(given)
            self._graph.replay()
            return self._output.clone()
