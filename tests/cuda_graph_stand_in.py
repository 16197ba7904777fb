"""A stand-in for CUDA graphs, which need a GPU. It records operators and replays them in place.

Like the real thing, a replay runs no Python of the function, keeps every tensor at its address,
and a capture refuses to read a value back to the host.
"""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

WAITING = {torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default}


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator not in WAITING, f"{operator} would wait for the device"
        result = operator(*args, **kwargs or {})
        if not operator.is_view and operator.namespace != "profiler":
            self.calls.append((operator, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for operator, args, kwargs, result in self.calls:
            fresh = operator(*args, **kwargs)
            if operator.namespace == "c10d":
                fresh[-1].wait()
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def install(monkeypatch):
    monkeypatch.setattr("simba.training.engine.has_graphs", lambda device: True)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, stream, capture_error_mode: graph)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
