import pytest
import torch

from benchmarks.shapes import NTU, Shape
from simba.models.architecture import Architecture
from simba.models.shift_gcn import LearntShift
from simba.settings import TrainSettings
from simba.training.optimizer import build_optimizer
from tests.support import TINY, cli

PAPER = Shape(Architecture(kind="shift_gcn", channels=64), NTU.layout, 2, 64, 60)


def test_it_has_the_published_size():
    assert PAPER.ours().widths() == [64] * 4 + [128] * 3 + [256] * 3
    assert sum(p.numel() for p in PAPER.ours().parameters()) == pytest.approx(0.7e6, rel=0.05)


@pytest.mark.parametrize(
    ("stride", "expected"),
    [(1, [[12.5, 22.5, 32.5, 30], [0, 10, 20, 30]]), (2, [[17.5, 37.5], [5, 25]])],
)
def test_the_shift_interpolates_and_reads_zero_outside(stride, expected):
    shift = LearntShift(2, stride)
    shift.offset.data = torch.tensor([0.25, -1])
    x = torch.tensor([10.0, 20, 30, 40]).view(1, 1, 4, 1).expand(2, 3, 4, 2)
    assert shift(x)[:, 1, :, 1].tolist() == expected


def test_offsets_follow_their_gradients_sign_and_masks_do_not_decay():
    network = PAPER.ours()
    optimizer = build_optimizer(network, TrainSettings(lr=1, weight_decay=1e-4))
    for parameter in network.parameters():
        parameter.data.fill_(1)
        parameter.grad = torch.zeros_like(parameter)
    layer = network.layers[0]
    layer.shift_in.offset.grad[:] = -1234
    optimizer.step()
    moved = layer.shift_in.offset, layer.spatial.mask, layer.spatial.conv.weight, layer.conv.weight
    steps = [(1 - tensor.flatten()[0].item()) / 1.9 for tensor in moved]  # Nesterov's first step.
    assert steps == pytest.approx([1e-4 - 0.01, 0, 1e-3, 1e-4], abs=1e-6)


def test_a_config_selects_it_and_it_learns(tmp_path):
    arguments = [*TINY, "model.kind=shift_gcn", "streams=joint", "train.epochs=8", "train.lr=0.01"]
    fused = cli("train", *arguments, f"out={tmp_path}").stdout.split()[-1]
    assert float(fused.rstrip("%")) > 80
