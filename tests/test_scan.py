import sys
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.agreement import TOLERANCE, scan_error, scan_inputs
from simba.ops.scan import cpu, selective_scan
from tests.support import require, run


@pytest.fixture(params=["cpu", "gpu"])
def kernels(request):
    """Without a GPU, Triton's interpreter runs the GPU kernels."""
    require(request.param == "cpu" or find_spec("triton"), "Triton is not installed")
    device = "cuda" if request.param == "gpu" and torch.cuda.is_available() else "cpu"
    return import_module(f"simba.ops.scan.{request.param}"), device


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("size", [(1, 1, 1), (13, 2, 70)], ids=str)
@pytest.mark.usefixtures("unwritten_memory_is_nan")
def test_kernels_match_the_reference_and_repeat(kernels, size, dtype):
    module, device = kernels
    assert scan_error(module, scan_inputs(*size, dtype, device)) < TOLERANCE[dtype]


@pytest.mark.parametrize("bias", [-15, 40])
def test_extreme_steps(kernels, bias):
    module, device = kernels
    inputs = scan_inputs(5, 1, 8, torch.float32, device)
    inputs[7][:4] = bias
    assert scan_error(module, inputs) < TOLERANCE[torch.float32]


@given(frames=st.integers(1, 70), batch=st.integers(1, 4), channels=st.integers(2, 200))
def test_cpu_kernel_at_any_size(frames, batch, channels):
    torch.manual_seed(channels)
    assert scan_error(cpu, scan_inputs(frames, batch, channels, torch.float32)) < 2e-5


def test_is_a_well_formed_operator():
    inputs = [x.requires_grad_() for x in scan_inputs(4, 2, 5, torch.float64)]
    report = torch.library.opcheck(torch.ops.simba.selective_scan.default, inputs)
    assert set(report.values()) == {"SUCCESS"}
    assert torch.autograd.gradcheck(selective_scan, inputs, fast_mode=True)


def test_triton_kernels_assemble_for_ampere_and_hopper():
    require(find_spec("triton"), "Triton is not installed")
    lines = run(sys.executable, "-m", "benchmarks.assemble").stdout.splitlines()
    assert len({line.partition(":")[0] for line in lines}) == 14 * 2  # Kernels and architectures.
    assert all(": 0 bytes spill stores" in line for line in lines), lines
