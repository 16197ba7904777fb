"""Stand-ins for a GPU and for TensorRT's runtime, which cannot run without one.

Every call is first checked against NVIDIA's real bindings. Work is queued and runs only when the
scorer waits for it, as late as a GPU may run it, so a buffer that is reused too early shows.
An "engine" is an ONNX model, which ONNX Runtime executes.
"""

import ctypes
import inspect
import re
from collections import deque
from functools import partial
from types import SimpleNamespace

import numpy as np
import onnxruntime
import tensorrt_rtx
from cuda.bindings import driver


class Driver:
    CUresult = driver.CUresult

    def __init__(self):
        self.memory, self.pinned, self.queue, self.calls, self.failing = (
            {},
            set(),
            deque(),
            [],
            None,
        )

    def __getattr__(self, name):
        def call(*arguments):
            inspect.signature(getattr(driver, name)).bind(*arguments)
            self.calls.append(name)
            if name == self.failing:
                return (driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
            action = vars(Driver).get(f"_{name}", lambda *_: None)
            return driver.CUresult.CUDA_SUCCESS, action(self, *arguments)

        return call

    def _allocate(self, size):
        block = np.full(size // 4, np.nan, np.float32)
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def _cuDeviceGetName(self, length, device):
        return b"Stand-in GPU".ljust(length, b"\0")

    def _cuMemAlloc(self, size):
        return driver.CUdeviceptr(self._allocate(size))

    def _cuMemAllocHost(self, size):
        self.pinned.add(address := self._allocate(size))
        return address

    def _cuMemFree(self, address):
        del self.memory[int(address)]
        self.pinned.discard(int(address))

    _cuMemFreeHost = _cuMemFree

    def _cuStreamCreate(self, flags):
        assert flags == driver.CUstream_flags.CU_STREAM_NON_BLOCKING
        return driver.CUstream(7)

    def _cuEventCreate(self, flags):
        return object()

    def _cuMemcpyHtoDAsync(self, device, host, size, stream):
        assert host in self.pinned and int(device) not in self.pinned
        self.queue.append(partial(ctypes.memmove, int(device), host, size))

    def _cuMemcpyDtoHAsync(self, host, device, size, stream):
        assert host in self.pinned and int(device) not in self.pinned
        self.queue.append(partial(ctypes.memmove, host, int(device), size))

    def _cuEventRecord(self, event, stream):
        self.queue.append(event)

    def _cuEventSynchronize(self, event):
        while event in self.queue:
            if callable(work := self.queue.popleft()):
                work()


def like(real, **methods):
    """Each method must exist on the real class, with an overload of as many parameters."""
    for name, method in methods.items():
        overloads = re.findall(rf"{name}\((.*)\) ->", getattr(real, name).__doc__)
        count = len(inspect.signature(method).parameters) + 1
        assert any(o.count(": ") - o.count(" = ") <= count <= o.count(": ") for o in overloads), (
            name
        )
    return SimpleNamespace(**methods)


class TensorRt:
    __version__ = "0.0"
    Logger = tensorrt_rtx.Logger

    def __init__(self, gpu):
        self.gpu, self.shapes, self.loads, self.runs = gpu, [], True, True

    def Runtime(self, logger):
        def deserialize(engine):
            context = partial(self._context, onnxruntime.InferenceSession(engine))
            return (
                like(tensorrt_rtx.ICudaEngine, create_execution_context=context)
                if self.loads
                else None
            )

        return like(tensorrt_rtx.Runtime, deserialize_cuda_engine=deserialize)

    def _context(self, session):
        addresses, outputs = {}, [output.name for output in session.get_outputs()]

        def compute(bound, shape):
            results = session.run(
                outputs, {"clips": self.gpu.memory[bound["clips"]].reshape(shape)}
            )
            for name, result in zip(outputs, results, strict=True):
                self.gpu.memory[bound[name]][:] = result.ravel()

        def execute(stream):
            assert stream == 7
            self.gpu.queue.append(partial(compute, dict(addresses), self.shapes[-1]))
            return self.runs

        return like(
            tensorrt_rtx.IExecutionContext,
            set_input_shape=lambda name, shape: not self.shapes.append(shape),
            set_tensor_address=lambda name, address: not addresses.update({name: address}),
            execute_async_v3=execute,
        )
