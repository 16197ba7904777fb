"""Measures how far the fast paths are from their references, for the tests and the GPU check."""

from collections.abc import Callable, Sequence
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.baseline import Shape, to_baseline_layout, translate, without_cancelled_biases
from simba.ops import scan
from simba.ops.dispatch import widened

TOLERANCE = {torch.float64: 1e-9, torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def relative_error(found: Tensor, expected: Tensor) -> float:
    """Infinite where `found` has a NaN, so that `max` and `<` cannot overlook one."""
    assert found.shape == expected.shape
    found, expected = found.detach().double().cpu(), expected.detach().double().cpu()
    error = (found - expected).norm() / expected.norm().clamp(min=1e-30)
    return error.nan_to_num(torch.inf).item()


def output_and_gradients(function: Callable, inputs: Sequence[Tensor], dy: Tensor) -> list[Tensor]:
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    return [y, *torch.autograd.grad(y, inputs, dy.to(y.dtype))]


def scan_inputs(
    frames: int, batch: int, channels: int, dtype: torch.dtype, device: str = "cpu"
) -> list[Tensor]:
    def random(*shape: int) -> Tensor:
        return torch.randn(shape, device=device).to(dtype)

    sequences = [random(frames, batch, width) for width in (channels, channels, channels, 16, 16)]
    rates, skip, bias = (widened(random(*s)) for s in ((channels, 16), (channels,), (channels,)))
    return [*sequences, -rates.exp(), skip, 2 * bias - 3]


def scan_error(kernels: ModuleType, inputs: list[Tensor]) -> float:
    """The worst of the output and all gradients against fp64. Also checks repeatability."""
    dy = torch.randn_like(inputs[0])
    first, second = (
        [scan.run_forward(kernels, *inputs), *scan.run_backward(kernels, dy, *inputs)]
        for _ in range(2)
    )
    assert all(map(torch.equal, first, second)), "two runs of the scan differ"
    exact = output_and_gradients(scan.reference.selective_scan, [x.double() for x in inputs], dy)
    return max(relative_error(*pair) for pair in zip(first, exact, strict=True))


def network_errors(
    shape: Shape, dtype: torch.dtype, training: bool, device: str = "cpu"
) -> dict[str, float]:
    """Our network against the baseline: the largest relative error of each kind.

    The baseline runs in fp64, because in fp32 its own NTU logits are off by 3e-4 in training mode.
    """
    clips, labels = shape.clips(3).to(dtype), torch.arange(3)
    ours, baseline = shape.twins(clips)
    found = ours.to(device).train(training)(clips.to(device)).cpu()
    expected = baseline.double().train(training)(to_baseline_layout(clips).double())
    assert 0.1 < expected.std() < 1000, "these logits would make the comparison vacuous"
    for logits in (found, expected):
        F.cross_entropy(logits, labels).backward()
    gradients = translate({name: p.grad for name, p in baseline.named_parameters()}, shape)
    assert gradients.keys() == dict(ours.named_parameters()).keys()
    # Some gradients are zero but for rounding, so those count against the typical size.
    typical = torch.stack([gradient.norm() for gradient in gradients.values()]).median()
    errors = [
        (p.grad.cpu() - gradients[name]).norm() / gradients[name].norm().maximum(typical)
        for name, p in ours.named_parameters()
    ]
    state = translate(without_cancelled_biases(baseline.state_dict()), shape)
    return {
        "logits": relative_error(found, expected),
        "gradients": torch.stack(errors).max().item(),
        "statistics": max(relative_error(x, state[name]) for name, x in ours.state_dict().items()),
    }
