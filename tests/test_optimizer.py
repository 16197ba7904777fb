"""What one step does to the weights: decay, and the sharpness-aware gradient."""

import copy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils import parameters_to_vector

from simba import create_model
from simba.layouts import Layout
from simba.models.blocks import Pointwise
from simba.settings import TrainSettings
from simba.training.engine import Engine
from simba.training.optimizer import build_optimizer
from simba.training.ranks import Ranks
from simba.training.sharpness import LEAST_SIZE, uphill
from tests.support import assert_same_weights


def small_network(kind="simba"):
    torch.manual_seed(0)
    layout = Layout(name="three", joints=list("abc"), parents=[0, 0, 1], parts=[0, 1, 1])
    sizes = {"channels": 9, "bottleneck": 2, "layers": 2, "gate": True}
    return create_model(kind, layout=layout, classes=2, stream="joint", **sizes).double()


@pytest.mark.parametrize("kind", ["simba", "shift_gcn"])
def test_decay_can_spare_all_but_the_matrices(kind):
    network = small_network(kind)
    optimizer = build_optimizer(network, TrainSettings(optimizer="adamw", decayed="matrices"))
    decayed = {
        p for group in optimizer.param_groups if group["weight_decay"] for p in group["params"]
    }
    matrices = {m.weight for m in network.modules() if isinstance(m, Pointwise | torch.nn.Linear)}
    gates = {layer.gate.projection for layer in network.layers if kind == "simba"}
    assert decayed == matrices | gates


@given(seed=st.integers(0, 99), radius=st.floats(0.01, 5), scale=st.sampled_from([1e-6, 1, 65536]))
def test_the_move_uphill_has_its_radius_and_is_undone(seed, radius, scale):
    torch.manual_seed(seed)
    network = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    before, start = copy.deepcopy(network.state_dict()), parameters_to_vector(network.parameters())
    gradient = scale * torch.randn_like(start)
    with uphill(list(network.parameters()), gradient, radius):
        move = parameters_to_vector(network.parameters()) - start
    assert (move / (start.abs() + LEAST_SIZE)).norm().item() == pytest.approx(radius, rel=1e-3)
    assert (move * gradient >= 0).all()
    assert_same_weights(network.state_dict(), before)


@pytest.mark.parametrize("overflow", [torch.inf, torch.nan])
def test_a_gradient_that_overflowed_moves_nothing(overflow):
    network = torch.nn.Linear(2, 1)
    before = copy.deepcopy(network.state_dict())
    with uphill(list(network.parameters()), torch.tensor([1, overflow, 1]), 1):
        assert_same_weights(network.state_dict(), before)


def test_a_sharpness_aware_step_applies_the_uphill_gradient_to_the_unmoved_weights():
    network, rate, radius = small_network(), 0.1, 0.5
    clips, labels = torch.randn(4, 6, 1, 3, 3).double(), torch.tensor([0, 1, 1, 0])

    def loss_of(model):
        pieces = zip(clips.chunk(2), labels.chunk(2), strict=True)
        loss = sum(F.cross_entropy(model(x), y) for x, y in pieces) / 2
        loss.backward()
        return loss.item()

    expected, moved = copy.deepcopy(network), copy.deepcopy(network)
    loss = loss_of(expected)
    gradient = torch.cat([p.grad.flatten() for p in expected.parameters()])
    with uphill(list(moved.parameters()), gradient, radius):
        assert loss_of(moved) > loss
    for weight, other in zip(expected.parameters(), moved.parameters(), strict=True):
        weight.grad = other.grad
    train = TrainSettings(
        batch_size=4, lr=rate, sharpness_radius=radius, accumulate=2, precision="fp64"
    )
    build_optimizer(expected, train).step()

    engine = Engine(network, Ranks(torch.device("cpu")), train)
    assert engine.step(clips, labels, rate)[0].item() == pytest.approx(loss)
    assert_same_weights(network.state_dict(), expected.state_dict(), 1e-10)


def test_unequal_pieces_count_by_their_clips_and_move_the_statistics_in_turn():
    network, expected = small_network(), small_network()
    clips, labels = torch.randn(5, 6, 1, 3, 3).double(), torch.tensor([0, 1, 1, 0, 1])
    train = TrainSettings(batch_size=5, piece_size=3, precision="fp64")
    loss = F.cross_entropy(torch.cat([expected(clips[:3]), expected(clips[3:])]), labels)
    loss.backward()
    build_optimizer(expected, train).step()
    found = Engine(network, Ranks(torch.device("cpu")), train).step(clips, labels, train.lr)
    assert found[0].item() == pytest.approx(loss.item())
    assert_same_weights(network.state_dict(), expected.state_dict(), 1e-10)
