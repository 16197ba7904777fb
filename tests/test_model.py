from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.agreement import network_errors, relative_error
from benchmarks.shapes import NTU, NW_UCLA, TINY
from simba import create_model
from simba.layouts import Layout
from simba.models.architecture import Architecture
from simba.models.mamba import IntermediateMamba
from simba.models.streams import DeriveStream
from simba.ops.dispatch import use_kernels

PAPER = {"nw_ucla": NW_UCLA, "ntu": NTU}
OTHERS = {
    "u_shift_gcn": replace(
        TINY, sizes=Architecture(channels=20, bottleneck=5, layers=3, mamba=False)
    ),
    "odd_ntu": replace(
        NTU, frames=7, sizes=Architecture(channels=7, bottleneck=3, layers=3, gate=True)
    ),
}


@pytest.mark.parametrize("training", [True, False], ids=["training", "evaluation"])
class TestAgainstThePlainModel:
    @pytest.mark.parametrize("name", PAPER)
    def test_fp64(self, name, training):
        errors = network_errors(PAPER[name], torch.float64, training)
        assert all(error < 1e-8 for error in errors.values()), errors

    @pytest.mark.parametrize("name", PAPER)
    def test_fp32_logits(self, name, training):
        assert network_errors(PAPER[name], torch.float32, training)["logits"] < 1e-4

    @pytest.mark.parametrize("kernels", [True, False], ids=["kernels", "plain"])
    @pytest.mark.parametrize("name", OTHERS)
    def test_other_shapes(self, name, training, kernels):
        with use_kernels(kernels):
            errors = network_errors(OTHERS[name], torch.float64, training)
        assert all(error < 1e-8 for error in errors.values()), errors


@pytest.mark.parametrize(
    ("shape", "published"),
    [
        (NW_UCLA, 18_901_902),
        (NTU, 19_436_979),
        (replace(NW_UCLA, sizes=Architecture(mamba=False)), 2_706_902),
    ],
)
def test_parameter_counts(shape, published):
    sizes = shape.sizes
    spatial = 216 + 108 + 54 + sizes.bottleneck_for(shape.joints) + 54 + 108 + 216
    cancelled_biases = 10 * (2 * spatial - 216) + 216 + 3 * 216
    assert sum(p.numel() for p in shape.ours().parameters()) == published - cancelled_biases


@pytest.mark.parametrize(("layers", "strided"), [(10, [5, 8]), (6, [3, 5]), (12, [6, 10]), (1, [])])
def test_default_strides(layers, strided):
    strides = Architecture(layers=layers).strides()
    assert [n + 1 for n, stride in enumerate(strides) if stride == 2] == strided


def test_streams():
    x = torch.tensor([[1.0, 10, 100], [2, 30, 500]]).view(1, 2, 1, 3, 1)
    expected = {
        "joint": [[1, 9, 99], [2, 28, 498]],
        "bone": [[1, 9, 90], [2, 28, 470]],
        "joint_motion": [[1, 19, 399], [0, 0, 0]],
        "bone_motion": [[1, 19, 380], [0, 0, 0]],
    }
    assert {s: DeriveStream(s, [0, 0, 1])(x).view(2, 3).tolist() for s in expected} == expected


@settings(max_examples=15)
@given(
    channels=st.integers(4, 30), layers=st.integers(1, 4), joints=st.integers(2, 9),
    persons=st.integers(1, 3), coordinates=st.integers(2, 3), frames=st.integers(2, 11),
    gate=st.booleans(),
)  # fmt: skip
def test_a_clip_scores_the_same_alone_and_in_a_batch(
    channels, layers, joints, persons, coordinates, frames, gate
):
    layout = Layout(
        name="chain", joints=range(joints), parents=[0, *range(joints - 1)],
        parts=[2 * (joint % 2) for joint in range(joints)],
    )  # fmt: skip
    network = create_model(
        layout=layout, stream="bone_motion", persons=persons, coordinates=coordinates, classes=3,
        channels=channels, bottleneck=2, layers=layers, gate=gate,
    )  # fmt: skip
    clips = torch.randn(3, frames, persons, joints, coordinates)
    together = network.double().eval()(clips)
    with use_kernels(False):
        assert relative_error(network(clips[1:2]), together[1:2]) < 1e-9


def test_mamba_may_outgrow_fp16():
    block, x = IntermediateMamba(3, 4), torch.randn(3, 4, 6, 2)
    with torch.no_grad():
        block.mamba.in_proj.weight *= 100
        assert block.mamba(x.flatten(0, 1).permute(1, 2, 0)).abs().max() > 65504
        with torch.autocast("cpu", torch.float16):
            found = block(x.half())
        torch.testing.assert_close(found.float(), block(x), atol=0.05, rtol=0)
