"""Replays on a CPU give the bits that plain calls do."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from torch import nn

from benchmarks.shapes import TINY
from simba.ops import cpu_graph, hardware, products
from simba.scoring.torch_runtime import _freeze
from simba.settings import TrainSettings
from simba.training.engine import Engine
from simba.training.ranks import Ranks

CPU = torch.device("cpu")
PAIRS = replace(
    TINY, sizes=TINY.sizes.model_copy(update={"gate": True}), layout="kinect_v2", persons=2
)
SHIFT_GCN = replace(TINY, sizes=TINY.sizes.model_copy(update={"kind": "shift_gcn"}))


@pytest.fixture(autouse=True)
def early(monkeypatch):
    monkeypatch.setattr(cpu_graph, "CALLS_BEFORE_RECORDING", 1)


@pytest.fixture
def both_libraries(monkeypatch):
    """Larger products go to oneDNN, as with AVX-512."""
    monkeypatch.setattr(products, "_HAS_WIDE_VECTORS", torch.backends.mkl.is_available())
    monkeypatch.setattr(products, "_LEAST_FOR_ONEDNN", 2**16)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        (TINY, {"precision": "fp32", "optimizer": "adamw", "label_smoothing": 0.1}),
        (PAIRS, {"precision": "bf16", "accumulate": 2, "sharpness_radius": 1}),
        (PAIRS, {"precision": "fp64"}),
        (SHIFT_GCN, {"precision": "fp32"}),
    ],
)
@pytest.mark.usefixtures("both_libraries")
def test_training(shape, settings):
    network, train = shape.ours("all"), TrainSettings(batch_size=5, **settings)
    replayed, plain = (Engine(copy.deepcopy(network), Ranks(CPU), train) for _ in range(2))
    plain._replaying = None
    for step in range(6):
        clips, labels = shape.clips(5), torch.randint(shape.classes, [5])
        clips[: 3 * (step == 4), :, 1:] = 0
        assert torch.equal(*(engine.step(clips, labels, 0.01) for engine in (replayed, plain)))
    assert len(replayed._replaying.graphs) == 1
    torch.testing.assert_close(replayed.tensors(), plain.tensors(), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_scoring_by_several_networks_shapes_and_threads(dtype):
    networks = [PAIRS.ours(stream).eval().requires_grad_(False) for stream in ("joint", "bone")]
    for network in networks:
        _freeze(network, dtype)
    batches = [replace(PAIRS, mostly_alone=n % 2).clips(1 + n % 3) for n in range(24)]

    def logits(clips):
        with torch.inference_mode(), hardware.autocast(CPU, dtype):
            return torch.stack([network(clips) for network in networks])

    with ThreadPoolExecutor(2) as pool:
        found = [list(map(logits, batches)), list(pool.map(logits, batches))]
    assert len(networks[0]._scoring.graphs) == 4
    for network in networks:
        network._scoring = lambda function, x: function(x)
    torch.testing.assert_close(found, [list(map(logits, batches))] * 2, rtol=0, atol=0)


def test_a_replay_reuses_the_memory_of_tensors_that_have_gone():
    def chain(x):
        for _ in range(50):
            x = x + 1
        return x

    replaying, before = cpu_graph.Replaying(), set(cpu_graph._blocks.by_address)
    results = [replaying(chain, torch.full([12345], float(n))) for n in range(4)]
    assert [result.unique().item() for result in results] == [50, 51, 52, 53]
    assert len(set(cpu_graph._blocks.by_address) - before) <= 3


def test_what_python_decides_from_the_data_is_never_replayed():
    network, replaying = TINY.ours(), cpu_graph.Replaying()
    network.head = nn.Sequential(nn.Dropout(), network.head)
    assert Engine(network, Ranks(CPU), TrainSettings())._replaying is None
    with pytest.raises(RuntimeError, match="A replay would"):
        for _ in range(2):
            replaying(lambda x: x if x.sum() > 0 else -x, torch.ones(2))
