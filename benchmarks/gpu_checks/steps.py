"""Optimiser steps as a CUDA graph, against the same steps launched one kernel at a time."""

import gc
from dataclasses import replace
from unittest.mock import patch

import torch
from torch import distributed

from benchmarks.gpu_checks.setting import Setting
from benchmarks.shapes import NTU, TINY
from simba.ops.cuda_graph import CudaGraph
from simba.settings import TrainSettings
from simba.training.engine import Engine
from simba.training.ranks import Ranks

STEPS = 4
RECIPES = {
    "pieces of 16": {"batch_size": 32, "piece_size": 16},
    "unequal pieces, sharpness-aware": {"batch_size": 9, "accumulate": 2, "sharpness_radius": 1},
    "fp16": {"precision": "fp16", "optimizer": "adamw"},
}


def _weights_after(setting: Setting, ranks: Ranks, graph: bool, **settings: object) -> dict:
    """Each step has other clips, so a graph that kept its first would show."""
    torch.manual_seed(0)
    shape = replace(NTU, sizes=NTU.sizes.model_copy(update={"layers": 3})) if setting.real else TINY
    train, graph = TrainSettings(**settings), graph and setting.real
    engine = Engine(shape.ours("joint"), ranks, train)
    with patch("simba.training.engine.has_graphs", lambda _: graph):
        for _ in range(STEPS):
            labels = torch.randint(shape.classes, [train.batch_size]).to(ranks.device)
            result = engine.step(shape.clips(train.batch_size).to(ranks.device), labels, 1e-3)
    assert result.isfinite().all() and isinstance(engine._graph, CudaGraph) == graph
    return engine.tensors()


def graph_against_eager(setting: Setting) -> str:
    setting.require_kernels()
    ranks = Ranks(torch.device(setting.device))
    for recipe in RECIPES.values():
        both = (_weights_after(setting, ranks, graph, **recipe) for graph in (True, False))
        torch.testing.assert_close(*both, rtol=0, atol=0)
    return "bit-identical" if setting.real else "Both sides were eager, since a graph needs a GPU."


def shared_norms(setting: Setting) -> str:
    """A group of one rank, which still puts NCCL's collectives inside the graph."""
    backend, device = "nccl" if setting.real else "gloo", torch.device(setting.device)
    distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
    sharing = Ranks(device, distributed.group.WORLD, distributed.group.WORLD)
    found = _weights_after(setting, sharing, True, precision="fp64")
    expected = _weights_after(setting, Ranks(device), False, precision="fp64")
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-8)
    gc.collect()
    distributed.destroy_process_group()
    return backend
