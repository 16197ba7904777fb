"""Runs an engine at one shape. Ahead-of-time plugins leak memory whenever a shape changes."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from simba.errors import SimbaError
from simba.scoring.cuda_driver import Gpu, Pinned
from simba.scoring.runtime import Pending

Shapes = Mapping[str, tuple[int, ...]]


def _check(succeeded: bool) -> None:
    if not succeeded:
        raise SimbaError("TensorRT could not run the engine; its own message is above.")


class Context:
    """Its buffers on the GPU never move, so its launches can be replayed as a CUDA graph.

    Copies wait their turn on the stream; only the host needs buffers for each batch under way.
    """

    def __init__(
        self, gpu: Gpu, context: Any, profile: int, inputs: Shapes, outputs: Shapes
    ) -> None:
        self._gpu, self._context, self._inputs = gpu, context, list(inputs)
        self._shapes, self._stream = {**inputs, **outputs}, gpu.stream
        if profile:
            _check(context.set_optimization_profile_async(profile, int(self._stream)))
        for name, shape in inputs.items():
            _check(context.set_input_shape(name, shape))
        self._addresses = {
            name: gpu.own("cuMemAlloc", "cuMemFree", 4 * math.prod(shape))
            for name, shape in self._shapes.items()
        }
        for name, address in self._addresses.items():
            _check(context.set_tensor_address(name, int(address)))
        self._free: list[tuple[dict[str, Pinned], Any]] = []
        self._calls, self.graph = 0, None

    def _enqueue(self) -> None:
        _check(self._context.execute_async_v3(int(self._stream)))

    def _execute(self) -> None:
        self._calls += 1
        if self._calls == 2:  # The first call sets things up, which a capture cannot hold.
            with suppress(SimbaError):  # Nor can it hold the loop of a scan without the plugin.
                self.graph = self._gpu.captured(self._enqueue)
        if self.graph is None:
            self._enqueue()
        else:
            self._gpu.call("cuGraphLaunch", self.graph, self._stream)

    def submit(self, inputs: Mapping[str, np.ndarray], output: str) -> Pending:
        """Inputs with too few rows are padded with their last."""
        gpu = self._gpu
        if not self._free:
            pinned = {name: Pinned(gpu, self._shapes[name]) for name in (*self._inputs, output)}
            self._free.append((pinned, gpu.own("cuEventCreate", "cuEventDestroy", 0)))
        pinned, done = slot = self._free.pop()
        for name, values in inputs.items():
            count = len(values)
            pinned[name].array[:count], pinned[name].array[count:] = values, values[-1]
            pinned[name].upload(self._addresses[name])
        self._execute()
        pinned[output].download(self._addresses[output])
        gpu.call("cuEventRecord", done, self._stream)

        def wait() -> np.ndarray:
            gpu.call("cuEventSynchronize", done)
            result = pinned[output].array[:count].copy()
            self._free.append(slot)
            return result

        return wait
