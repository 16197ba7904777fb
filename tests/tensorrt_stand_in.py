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
    CUresult, CUstreamCaptureMode = driver.CUresult, driver.CUstreamCaptureMode

    def __init__(self):
        self.memory, self.pinned, self.queue, self.calls, self.failing = (
            {},
            set(),
            deque(),
            [],
            None,
        )
        self.version, self.capturing, self.can_capture = 13000, None, True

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

    def _cuDriverGetVersion(self):
        return self.version

    def _cuStreamBeginCapture(self, stream, mode):
        self.capturing = []

    def _cuStreamEndCapture(self, stream):
        graph, self.capturing = self.capturing, None
        return graph

    def _cuGraphInstantiate(self, graph, flags):
        return graph

    def _cuGraphLaunch(self, graph, stream):
        self.queue.extend(graph)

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
        self.gpu, self.rows, self.loads, self.runs, self.profiles = gpu, [], True, True, 2
        self.spoil = lambda results: None

    def Runtime(self, logger):
        def deserialize(engine):
            context = partial(self._context, onnxruntime.InferenceSession(engine))
            loaded = like(tensorrt_rtx.ICudaEngine, create_execution_context=context)
            assert tensorrt_rtx.ICudaEngine.num_optimization_profiles
            loaded.num_optimization_profiles = self.profiles
            return loaded if self.loads else None

        assert self.gpu.version >= 13000, "This would end the process."
        return like(tensorrt_rtx.Runtime, deserialize_cuda_engine=deserialize)

    def _context(self, session):
        addresses, shapes, outputs = {}, {}, [output.name for output in session.get_outputs()]

        def compute():
            inputs = {
                n: self.gpu.memory[addresses[n]].reshape(shape) for n, shape in shapes.items()
            }
            self.spoil(results := dict(zip(outputs, session.run(outputs, inputs), strict=True)))
            self.rows.append(len(results[outputs[0]]))
            for name, result in results.items():
                self.gpu.memory[addresses[name]][:] = result.ravel()

        def execute(stream):
            assert stream == 7
            if self.gpu.capturing is None:
                self.gpu.queue.append(compute)
                return self.runs
            self.gpu.capturing.append(compute)
            return self.gpu.can_capture

        def set_once(values, name, value):
            assert values.setdefault(name, value) == value  # A graph or a plugin would mind.
            return True

        return like(
            tensorrt_rtx.IExecutionContext,
            set_optimization_profile_async=lambda profile, stream: 0 < profile < self.profiles,
            set_input_shape=partial(set_once, shapes),
            set_tensor_address=partial(set_once, addresses),
            execute_async_v3=execute,
        )
