from importlib.util import find_spec

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.agreement import (
    OTHER_OPS,
    TOLERANCE,
    other_op_error,
    output_and_gradients,
    relative_error,
    shift_error,
)
from benchmarks.agreement import SHIFT_CASES as CASES
from simba.ops.conv import split_conv_silu
from simba.ops.dispatch import use_kernels, widened
from simba.ops.norm import BatchNorm
from simba.ops.products import linear, mix_channels
from simba.ops.shifts import cpu
from tests.support import require

pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")


def worst_error(case, shape, dtype, training, offset=0.0):
    return shift_error(cpu.OPS, case, shape, dtype, training, offset=offset)


@pytest.mark.parametrize(
    ("dtype", "training"), [(torch.float64, True), (torch.float32, False), (torch.bfloat16, True)]
)
@pytest.mark.parametrize("case", CASES)
def test_triton_kernels_match_the_reference(case, dtype, training, monkeypatch):
    """Without a GPU, Triton's interpreter runs them."""
    require(find_spec("triton"), "Triton is not installed")
    from simba.ops.shifts import gpu

    monkeypatch.setattr(gpu, "BLOCK", 16)  # So that a row takes several.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    assert shift_error(gpu.OPS, case, (10, 3, 7, 3), dtype, training, device) < TOLERANCE[dtype]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("shape", [(5, 3, 1, 1), (45, 3, 7, 3)], ids=str)
@pytest.mark.parametrize("name", OTHER_OPS)
def test_the_other_gpu_ops_match_their_references(name, shape, dtype, monkeypatch):
    require(find_spec("triton"), "Triton is not installed")
    monkeypatch.setattr("simba.ops.gate.gpu.BLOCK", 16)
    if not torch.cuda.is_available():  # Only a GPU has this product; a stand-in widens first.
        monkeypatch.setattr(torch, "mm", lambda a, b, out_dtype: a.to(out_dtype) @ b.to(out_dtype))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    assert other_op_error(name, shape, dtype, device) < TOLERANCE[dtype]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_kernels_match_the_reference(case, dtype, training):
    assert worst_error(case, (29, 7, 13, 11), dtype, training) < TOLERANCE[dtype]


@given(
    case=st.sampled_from(list(CASES)),
    shape=st.tuples(st.integers(1, 40), st.integers(1, 6), st.integers(1, 9), st.integers(3, 20)),
    training=st.booleans(),
)
def test_kernels_match_at_any_size(case, shape, training):
    torch.manual_seed(sum(shape))
    assert worst_error(case, shape, torch.float64, training) < 1e-8


def test_a_large_mean_does_not_swamp_the_variance():
    assert worst_error("norm_shift_frames", (9, 3, 50, 16), torch.float32, True, offset=1000) < 1e-3


@pytest.mark.parametrize("case", CASES)
def test_nan_is_not_hidden(case):
    x = torch.full((9, 2, 12, 16), torch.nan, dtype=torch.bfloat16)
    norms = {"joint": BatchNorm(9, 2), "channel": BatchNorm(9)}
    ones = torch.ones_like(x)
    assert CASES[case](cpu.OPS, x, ones, ones, norms)[:, :, 5].isnan().all()


def test_results_do_not_depend_on_the_threads():
    x, threads, results = torch.randn(31, 5, 13, 7), torch.get_num_threads(), []
    for count in (2, 1, threads):
        torch.set_num_threads(count)
        norm = BatchNorm(31)
        results.append(
            output_and_gradients(lambda x, n=norm: cpu.OPS.norm_shift_frames(x, n), [x], x)
        )
        assert torch.get_num_threads() == count
    assert all(map(torch.equal, *results[:2]))


def against_plain(function, inputs):
    with use_kernels(False):
        dy = torch.randn_like(function(*inputs))
        expected = output_and_gradients(function, [x.double() for x in inputs], dy)
    found = output_and_gradients(function, inputs, dy)
    return max(relative_error(*pair) for pair in zip(found, expected, strict=True))


@pytest.mark.parametrize("frames", [1, 3, 13])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_causal_convolution(frames, dtype):
    x, weight, bias = (torch.randn(s).to(dtype) for s in ((frames, 3, 2 * 77), (77, 1, 4), (77,)))
    inputs = [x, widened(weight), widened(bias)]
    assert against_plain(lambda *a: torch.cat(split_conv_silu(*a)), inputs) < TOLERANCE[dtype]


def test_products():
    weight = torch.randn(5, 7)
    assert against_plain(mix_channels, [weight, torch.randn(7, 3, 4, 2)]) < 1e-6
    assert against_plain(lambda x, w: linear(x[..., :7], w), [torch.randn(3, 2, 9), weight]) < 1e-6
