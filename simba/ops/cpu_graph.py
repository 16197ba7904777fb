"""Replays a function's kernels on a CPU, as a CUDA graph does on a GPU.

Python takes a third of a small model's step, and half of the time of one clip. A replay calls the
same kernels on the same memory, so it gives the same bits, and runs none of that Python.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from simba.ops.dispatch import activation_dtype, recorder

CALLS_BEFORE_RECORDING = 8  # They fill the caches, and a recording costs what so many would save.
MOST_GRAPHS = 16

aten = torch.ops.aten
_ALLOCATING = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty}
_COPYING = {aten.clone, aten.contiguous, aten.to, aten._to_copy}


class _Blocks(threading.local):
    """The memory of a thread's graphs. They keep nothing between calls, so they share it."""

    def __init__(self) -> None:
        self.by_address = weakref.WeakValueDictionary[int, np.ndarray]()


_blocks = _Blocks()


def _storages(tree: Any) -> set[int]:
    tensors = (x for x in tree_leaves(tree) if isinstance(x, Tensor) and not x.is_mkldnn)
    return {x.untyped_storage().data_ptr() for x in tensors}


def _over(block: np.ndarray, like: Tensor) -> Tensor:
    storage = torch.from_numpy(block).untyped_storage()
    empty = torch.empty(0, dtype=like.dtype)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


def _copy_results(operator: Any, arguments: Any, options: Any, places: list[Any]) -> None:
    results = operator(*arguments, **options)
    for place, result in zip(places, [results] if len(places) == 1 else results, strict=True):
        if place is not None:
            place.copy_(result)


class _Recorder(TorchDispatchMode):
    """Moves each new tensor into a block, which the next may take once that tensor has gone."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []
        self._blocks = dict(_blocks.by_address)
        self._free = list(self._blocks)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or torch imports its compiler, which takes a second.

    def _lease(self, size: int) -> np.ndarray:
        """Of equally good blocks, the one freed last is still in the cache."""
        fitting = [a for a in reversed(self._free) if size <= len(self._blocks[a]) <= 4 * size]
        if fitting:
            self._free.remove(address := min(fitting, key=lambda a: len(self._blocks[a])))
        else:
            block = torch.empty(size, dtype=torch.uint8).numpy()
            address = block.ctypes.data
            self._blocks[address] = _blocks.by_address[address] = block
        weakref.finalize(lease := self._blocks[address][:size], self._free.append, address)
        return lease

    def moved(self, x: Tensor) -> Tensor:
        moved = _over(self._lease(max(1, x.untyped_storage().nbytes())), x)
        return moved if x.is_meta else moved.copy_(x)

    def fixed(self, x: Any) -> Any:
        """The same memory, without the hold on its block."""
        if isinstance(x, Tensor) and not x.is_mkldnn:
            block = self._blocks.get(x.untyped_storage().data_ptr())
            return x if block is None else _over(block, x)
        if isinstance(x, np.ndarray):
            address = x.ctypes.data
            for start, block in self._blocks.items():
                if 0 <= address - start < len(block):
                    return np.ndarray(x.shape, x.dtype, block, address - start, x.strides)
            return x if x.size else x.copy()
        return x

    def note(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        arguments, options = tree_map(self.fixed, (arguments, options))
        self.calls.append(partial(function, *arguments, **options))

    def __torch_dispatch__(
        self, operator: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if operator.namespace == "simba":  # Its kernels and their tensors are recorded instead.
            with self:
                return operator._op_dk(torch.DispatchKey.CPU, *arguments, **options)
        if torch.Tag.data_dependent_output in operator.tags:
            raise RuntimeError(f"A replay would repeat what Python did with {operator} this time.")
        # Passing tensors between the recording's small objects would fragment the heap.
        if operator.overloadpacket in _ALLOCATING:
            return self.moved(operator(*arguments, **options | {"device": "meta"}))
        if operator is aten.mm.default:
            left, right = arguments
            place = self.moved(left.new_empty(len(left), right.shape[1], device="meta"))
            self.note(torch.mm, left, right, out=place)
            return torch.mm(left, right, out=place)
        results = operator(*arguments, **options)
        if operator._schema.is_mutable:
            self.note(operator, *arguments, **options)
        elif _storages(results) - _storages((arguments, options)):  # A view needs no replaying.
            results = tree_map_only(Tensor, self.moved, results)
            if operator.overloadpacket in _COPYING:
                self.note(Tensor.copy_, results, arguments[0])
            elif operator is aten.zeros.default:
                self.note(Tensor.zero_, results)
            elif operator is aten.add.Tensor:
                self.note(torch.add, *arguments, **options, out=results)
            else:
                self.note(_copy_results, operator, arguments, options, tree_leaves(results))
        return results

    @contextmanager
    def recording(self) -> Iterator[None]:
        token = recorder.set(self)
        try:
            with self:
                yield
        finally:
            recorder.reset(token)


class _Graph:
    """Making it calls the function once, which leaves its results in `outputs`."""

    def __init__(self, function: Callable[..., Any], inputs: tuple[Tensor, ...]) -> None:
        record = _Recorder()
        given = [record.moved(x.clone()) for x in inputs]
        with record.recording():
            outputs = function(*given)
        self.inputs, self.outputs = tree_map(record.fixed, (given, outputs))
        self.calls = record.calls

    def replay(self, inputs: tuple[Tensor, ...]) -> None:
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            for fixed, given in zip(self.inputs, inputs, strict=True):
                fixed.copy_(given)
            for call in self.calls:
                call()


class Replaying(threading.local):
    """Calls a function of CPU tensors, and replays it for shapes that keep coming.

    Its Python must depend on nothing but those shapes, and other tensors must stay where they are.
    """

    def __init__(self) -> None:
        self._calls = Counter[Any]()
        self.graphs: dict[Any, _Graph] = {}

    def __call__(self, function: Callable[..., Any], *inputs: Tensor) -> Any:
        key = tuple((x.shape, activation_dtype(x)) for x in inputs)
        self._calls[key] += 1
        if key in self.graphs:
            self.graphs[key].replay(inputs)
        elif self._calls[key] > CALLS_BEFORE_RECORDING and len(self.graphs) < MOST_GRAPHS:
            self.graphs[key] = _Graph(function, inputs)
        else:
            return function(*inputs)
        return tree_map(Tensor.clone, self.graphs[key].outputs)
