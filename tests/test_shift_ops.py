import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.agreement import TOLERANCE, output_and_gradients, relative_error
from simba.ops.conv import split_conv_silu
from simba.ops.dispatch import use_kernels, widened
from simba.ops.norm import BatchNorm
from simba.ops.products import linear, mix_channels
from simba.ops.shifts import cpu, reference

pytestmark = pytest.mark.usefixtures("unwritten_memory_is_nan")

# Each takes the ops, three activations, and the parameters below.
CASES = {
    "shift_joints": lambda ops, x, y, z, p: torch.add(
        *ops.shift_joints_mix(x, p["joint"].weight, p["joint"].bias @ p["joint"].weight.T / len(x))
    ),
    "norm_shift_frames": lambda ops, x, y, z, p: ops.norm_shift_frames(x, p["channel"]),
    "bias_shift": lambda ops, x, y, z, p: ops.bias_shift_frames_relu(x, p["channel"].bias[:, 0]),
    "identity_side": lambda ops, x, y, z, p: ops.norm_add_relu(x, p["channel"], y, None),
    "everything": lambda ops, x, y, z, p: ops.norm_add_relu(
        x, p["joint"], y, p["channel"], unshift=True, skip=z
    ),
}


def worst_error(case, shape, dtype, training, offset=0.0):
    norms = torch.nn.ModuleDict({"joint": BatchNorm(*shape[:2]), "channel": BatchNorm(shape[0])})
    norms.to(widened(torch.empty(0, dtype=dtype)).dtype).train(training)
    for tensor in norms.state_dict().values():
        tensor.uniform_(0.5, 1.5)
    *inputs, dy = [(torch.randn(shape) + shift).to(dtype) for shift in (offset, 0, 0, 0)]
    results = []
    for ops, parameters, kind in (
        (cpu, norms, dtype),
        (reference, copy.deepcopy(norms).double(), torch.float64),
    ):
        leaves = [x.to(kind, copy=True).requires_grad_() for x in inputs]
        y = CASES[case](ops, *leaves, parameters)
        assert y.dtype == kind
        y.backward(dy.to(kind))
        gradients = [x.grad for x in (*leaves, *parameters.parameters()) if x.grad is not None]
        results.append([y, *gradients, *parameters.buffers()])
    return max(relative_error(*pair) for pair in zip(*results, strict=True))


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
    assert CASES[case](cpu, x, ones, ones, norms)[:, :, 5].isnan().all()


def test_results_do_not_depend_on_the_threads():
    x, threads, results = torch.randn(31, 5, 13, 7), torch.get_num_threads(), []
    for count in (1, threads):
        torch.set_num_threads(count)
        norm = BatchNorm(31)
        results.append(output_and_gradients(lambda x, n=norm: cpu.norm_shift_frames(x, n), [x], x))
        assert torch.get_num_threads() == count
    assert all(map(torch.equal, *results))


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
