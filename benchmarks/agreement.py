"""Measures how far the fast paths are from their references, for the tests and the GPU check."""

import copy
from collections.abc import Callable, Sequence
from importlib import import_module
from types import ModuleType

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.shapes import Shape
from simba.ops import conv, scan
from simba.ops.dispatch import widened
from simba.ops.norm import BatchNorm
from simba.ops.products import GpuProduct
from simba.ops.shifts import reference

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


def _coarse(x: Tensor) -> Tensor:
    """Sums of these are exact in bf16, so no rounding flips a later ReLU. Gradients pass."""
    return x + ((16 * x).round() / 16 - x).detach()


# Each takes the ops, three activations, and a norm by joint and one by channel.
SHIFT_CASES = {
    "shift_joints": lambda ops, x, y, z, p: torch.add(
        *ops.shift_joints_mix(x, p["joint"].weight, p["joint"].bias @ p["joint"].weight.T / len(x))
    ),
    "norm_shift_frames": lambda ops, x, y, z, p: ops.norm_shift_frames(x, p["channel"]),
    "bias_shift": lambda ops, x, y, z, p: ops.bias_shift_frames_relu(x, p["channel"].bias[:, 0]),
    "no_shift": lambda ops, x, y, z, p: torch.add(
        ops.norm_shift_frames(x, p["channel"], shift=False),
        ops.bias_shift_frames_relu(y, p["joint"].bias[:, 0].clone(), shift=False),
    ),
    "identity_side": lambda ops, x, y, z, p: ops.norm_add_relu(x, p["channel"], y, None),
    "lift": lambda ops, x, y, z, p: ops.norm_add_relu(x, p["joint"], y, None, unshift=True),
    "temporal": lambda ops, x, y, z, p: ops.norm_add_relu(
        _coarse(x), p["channel"], y, p["joint"], bias=_coarse(p["channel"].bias[:, 0] - 1)
    ),
    "everything": lambda ops, x, y, z, p: ops.norm_add_relu(
        x, p["joint"], y, p["channel"], unshift=True, skip=z
    ),
}


def shift_results(ops, case: str, norms, inputs: list[Tensor], dy: Tensor) -> list[Tensor]:
    """The output, every gradient and the running statistics."""
    leaves = [x.clone().requires_grad_() for x in inputs]
    y = SHIFT_CASES[case](ops, *leaves, norms)
    assert y.dtype == dy.dtype
    y.backward(dy)
    gradients = [x.grad for x in (*leaves, *norms.parameters()) if x.grad is not None]
    return [y, *gradients, *norms.buffers()]


def shift_operands(shape, dtype: torch.dtype, training: bool, device="cpu", offset=0.0) -> tuple:
    norms = torch.nn.ModuleDict({"joint": BatchNorm(*shape[:2]), "channel": BatchNorm(shape[0])})
    norms.to(device, torch.promote_types(dtype, torch.float32)).train(training)
    for tensor in norms.state_dict().values():
        tensor.uniform_(0.5, 1.5)
    *inputs, dy = [(torch.randn(shape) + shift).to(device, dtype) for shift in (offset, 0, 0, 0)]
    return norms, inputs, dy


def shift_error(ops, case: str, *arguments, **options) -> float:
    """The worst of an op's results against the reference in fp64."""
    norms, inputs, dy = shift_operands(*arguments, **options)
    exact = copy.deepcopy(norms).double(), [x.double() for x in inputs], dy.double()
    pairs = shift_results(ops, case, norms, inputs, dy), shift_results(reference, case, *exact)
    return max(relative_error(*pair) for pair in zip(*pairs, strict=True))


def _kernels(op: str) -> ModuleType:
    return import_module(f"simba.ops.{op}.gpu")


def _reference(op: str) -> ModuleType:
    return import_module(f"simba.ops.{op}.reference")


def _members(x: Tensor) -> Tensor:
    return F.one_hot(torch.arange(x.shape[1]) % 2, 2).to(x.device, widened(x).dtype)


# The GPU's other ops. Each has its fast form, its plain form, and for an activation's shape
# (channels, joints, frames, batch) the shapes of its activations and of its parameters.
OTHER_OPS = {
    "convolution": (
        lambda *inputs: torch.cat(conv.SplitConvSilu.run(_kernels("conv"), *inputs)),
        lambda *inputs: torch.cat(conv.reference.split_conv_silu(*inputs)),
        lambda c, v, t, n: ([(t, n, 2 * c * v)], [(4, c * v), (c * v,)]),
    ),
    "gate": (
        lambda x, parts, w: _kernels("gate").blend_with_parts(x, w, parts, _members(x)),
        lambda x, parts, w: _reference("gate").blend_with_parts(x, w, parts, _members(x)),
        lambda c, v, t, n: ([(c, v, t * n), (c, 2, t * n)], [(c, 1)]),
    ),
    "residual": (
        lambda *inputs: _kernels("residual").add_rms_norm(*inputs, 1e-5),
        lambda *inputs: _reference("residual").add_rms_norm(*inputs, 1e-5),
        lambda c, v, t, n: ([(c, v, t, n), (t, n, v * c)], [(v * c,)]),
    ),
    "products": (
        lambda x, a, b: GpuProduct.run(GpuProduct.run(a, x, x.dtype).T, b.T, x.dtype),
        lambda x, a, b: (a @ x).T @ b.T,
        lambda c, v, t, n: ([(c, v * t * n)], [(c + 1, c), (v, c + 1)]),
    ),
}


def other_op_results(name: str, shape, dtype: torch.dtype, device: str = "cpu") -> tuple:
    """The fast form's output and gradients, and the inputs and the gradient that gave them."""
    fast, _, shapes = OTHER_OPS[name]
    activations, parameters = (
        [torch.randn(size).to(device, dtype) for size in sizes] for sizes in shapes(*shape)
    )
    inputs = [*activations, *map(widened, parameters)]
    dy = torch.randn_like(fast(*inputs))
    return output_and_gradients(fast, inputs, dy), inputs, dy


def other_op_error(name: str, *arguments) -> float:
    found, inputs, dy = other_op_results(name, *arguments)
    exact = output_and_gradients(OTHER_OPS[name][1], [x.double() for x in inputs], dy)
    return max(relative_error(*pair) for pair in zip(found, exact, strict=True))


def network_errors(
    shape: Shape, dtype: torch.dtype, training: bool, device: str = "cpu", count: int = 3
) -> dict[str, float]:
    """Our network against the plain one: the largest relative error of each kind.

    The baseline runs in fp64, because in fp32 its own NTU logits are off by 3e-4 in training mode.
    Only fp64 gives more than the logits, since other gradients are chaotic.
    """
    clips, labels = shape.clips(count).to(dtype), torch.arange(count) % shape.classes
    ours, baseline = shape.twins(clips)
    clips, labels = clips.to(device), labels.to(device)
    found = ours.to(device).train(training)(clips)
    expected = baseline.to(device, torch.float64).train(training)(clips.double())
    assert 0.1 < expected.std() < 1000, "these logits would make the comparison vacuous"
    if dtype != torch.float64:
        return {"logits": relative_error(found, expected)}
    for logits in (found, expected):
        F.cross_entropy(logits, labels).backward()
    gradients = {name: p.grad for name, p in baseline.named_parameters()}
    assert gradients.keys() == dict(ours.named_parameters()).keys()
    # Some gradients are zero but for rounding, so those count against the typical size.
    typical = torch.stack([gradient.norm() for gradient in gradients.values()]).median()
    errors = [
        (p.grad - gradients[name]).norm() / gradients[name].norm().maximum(typical)
        for name, p in ours.named_parameters()
    ]
    state = baseline.state_dict()
    return {
        "logits": relative_error(found, expected),
        "gradients": torch.stack(errors).max().item(),
        "statistics": max(relative_error(x, state[name]) for name, x in ours.state_dict().items()),
    }
