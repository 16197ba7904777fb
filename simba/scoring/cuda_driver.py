"""The few calls to the CUDA driver that scoring needs, through NVIDIA's `cuda-bindings`."""

import ctypes
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from simba.errors import SimbaError, require


class NoGpuError(SimbaError):
    pass


def _call(driver: Any, function: str, *arguments: Any) -> Any:
    status, *results = getattr(driver, function)(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise SimbaError(f"CUDA's {function} failed with {status.name}.")
    return results[0] if results else None


def _release(driver: Any, context: Any, owned: list[tuple[str, Any]]) -> None:
    driver.cuCtxSetCurrent(context)
    driver.cuCtxSynchronize()
    for function, handle in reversed(owned):
        getattr(driver, function)(handle)


class Gpu:
    """Owns what it allocates, and frees that when it is collected."""

    def __init__(self, index: int = 0) -> None:
        self._driver = require("cuda.bindings.driver", extra="tensorrt")
        try:
            self.call("cuInit", 0)
            device = self.call("cuDeviceGet", index)
        except (RuntimeError, SimbaError) as error:
            raise NoGpuError(f"TensorRT needs an NVIDIA GPU and its driver, but: {error}") from None
        self.name: str = self.call("cuDeviceGetName", 128, device).partition(b"\0")[0].decode()
        self._context = self.call("cuDevicePrimaryCtxRetain", device)
        self._owned: list[tuple[str, Any]] = []
        weakref.finalize(self, _release, self._driver, self._context, self._owned).atexit = False
        self.make_current()
        version = self.call("cuDriverGetVersion")
        self.cuda_version: tuple[int, int] = version // 1000, version % 1000 // 10
        self.stream = self.own("cuStreamCreate", "cuStreamDestroy", 1)  # 1: non-blocking.

    def call(self, function: str, *arguments: Any) -> Any:
        return _call(self._driver, function, *arguments)

    def make_current(self) -> None:
        self.call("cuCtxSetCurrent", self._context)

    def own(self, create: str, destroy: str, *arguments: Any) -> Any:
        handle = self.call(create, *arguments)
        self._owned.append((destroy, handle))
        return handle

    def captured(self, enqueue: Callable[[], None]) -> Any:
        """What `enqueue` puts on the stream, as a graph that can be launched."""
        mode = self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self.call("cuStreamBeginCapture", self.stream, mode)
        try:
            enqueue()
        finally:
            graph = self.own("cuStreamEndCapture", "cuGraphDestroy", self.stream)
        return self.own("cuGraphInstantiate", "cuGraphExecDestroy", graph, 0)


class Pinned:
    """A float32 array in pinned host memory."""

    def __init__(self, gpu: Gpu, shape: tuple[int, ...]) -> None:
        memory_type = ctypes.c_float * math.prod(shape)
        self._gpu, self._bytes = gpu, ctypes.sizeof(memory_type)
        self._address = int(gpu.own("cuMemAllocHost", "cuMemFreeHost", self._bytes))
        self.array = np.ctypeslib.as_array(memory_type.from_address(self._address)).reshape(shape)

    def upload(self, target: Any) -> None:
        self._gpu.call("cuMemcpyHtoDAsync", target, self._address, self._bytes, self._gpu.stream)

    def download(self, source: Any) -> None:
        self._gpu.call("cuMemcpyDtoHAsync", self._address, source, self._bytes, self._gpu.stream)
