"""The selective scan in Triton: sequential in time, with the state in registers.

Arguments run inputs, sizes, outputs, which is the order TensorRT gives a plugin's kernel.
Loops use `while`, because Triton 3.6's interpreter cannot run a `for` of run-time length.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

BLOCK = 32
_OPTIONS = {"num_warps": 1, "enable_fp_fusion": True}
PTX_VERSION = 80  # Every CUDA 12 and 13 driver reads it.
_SEQUENCES = ("u", "delta", "gate", "b", "c", "y", "dy", "du", "ddelta", "dgate")


def forward(inputs: list[Tensor], y: Tensor) -> None:
    _launch(forward_kernel, inputs, [y])


def backward(inputs: list[Tensor], dy: Tensor, gradients: list[Tensor]) -> None:
    a = inputs[5]
    history = a.new_empty(*dy.shape[:2], a.shape[1], dy.shape[2])
    _launch(backward_kernel, [*inputs, dy], [*gradients, history])


def grid(batch: Any, channels: Any) -> tuple[Any, Any]:
    return batch, (channels + (BLOCK - 1)) // BLOCK


def _launch(kernel: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    (frames, batch, channels), states = inputs[0].shape, inputs[5].shape[1]
    with torch.cuda.device_of(inputs[0]):
        kernel[grid(batch, channels)](
            *inputs, frames, batch, channels, *outputs, STATES=states, BLOCK=BLOCK, **_OPTIONS
        )


def compile_ahead(kernel: Any, dtype: str, capability: int, states: int = 16) -> Any:
    """Compiles a kernel without a GPU, for sequences in `fp32`, `fp16` or `bf16`."""
    constants = {"STATES": states, "BLOCK": BLOCK}
    signature = {
        name: ("*" + (dtype if name.removesuffix("_ptr") in _SEQUENCES else "fp32"))
        if name.endswith("_ptr")
        else ("constexpr" if name in constants else "i32")
        for name in kernel.arg_names
    }
    return compile_for(capability, kernel, signature, constants, **_OPTIONS)


def compile_for(
    capability: int,
    kernel: Any,
    signature: dict[str, str],
    constants: dict[str, Any],
    **options: Any,
) -> Any:
    return triton.compile(
        ASTSource(kernel, signature, constants),
        target=GPUTarget("cuda", capability, 32),
        options=options | {"ptx_version": PTX_VERSION},
    )


@triton.jit
def _softplus(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-tl.abs(x))
    # The series keeps the digits that 1 + small would round away.
    series = small * (1 - small * (0.5 - small * (1 / 3 - small * 0.25)))
    near_zero = (small < 0.02) & (x.dtype == tl.float32)
    return tl.where(x < 0, 0, x) + tl.where(near_zero, series, tl.log(1 + small))


@triton.jit
def _sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def _read(pointers: tl.tensor, inside: tl.tensor, like: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask=inside, other=0).to(like.dtype)


@triton.jit
def forward_kernel(
    u_ptr: tl.tensor, delta_ptr: tl.tensor, gate_ptr: tl.tensor, b_ptr: tl.tensor, c_ptr: tl.tensor,
    a_ptr: tl.tensor, d_ptr: tl.tensor, bias_ptr: tl.tensor,
    frames: tl.tensor, batch: tl.tensor, channels: tl.tensor,
    y_ptr: tl.tensor,
    STATES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    e, s = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, STATES)
    inside = e < channels
    a = tl.load(a_ptr + e[None, :] * STATES + s[:, None], mask=inside[None, :], other=0)
    d, bias = _read(d_ptr + e, inside, a), _read(bias_ptr + e, inside, a)
    state = tl.zeros_like(a)
    row = tl.program_id(0).to(tl.int64)  # frame * batch + sequence
    while row < frames * batch:
        at = row * channels + e
        u, gate = _read(u_ptr + at, inside, a), _read(gate_ptr + at, inside, a)
        step = _softplus(_read(delta_ptr + at, inside, a) + bias)
        b = tl.load(b_ptr + row * STATES + s).to(a.dtype)
        c = tl.load(c_ptr + row * STATES + s).to(a.dtype)
        state = tl.exp(step[None, :] * a) * state + (step * u)[None, :] * b[:, None]
        total = tl.sum(state * c[:, None], axis=0) + d * u
        tl.store(y_ptr + at, total * gate * _sigmoid(gate), mask=inside)
        row += batch


@triton.jit
def backward_kernel(
    u_ptr: tl.tensor, delta_ptr: tl.tensor, gate_ptr: tl.tensor, b_ptr: tl.tensor, c_ptr: tl.tensor,
    a_ptr: tl.tensor, d_ptr: tl.tensor, bias_ptr: tl.tensor, dy_ptr: tl.tensor,
    frames: tl.tensor, batch: tl.tensor, channels: tl.tensor,
    du_ptr: tl.tensor, ddelta_ptr: tl.tensor, dgate_ptr: tl.tensor, db_ptr: tl.tensor,
    dc_ptr: tl.tensor, da_ptr: tl.tensor, dd_ptr: tl.tensor, dbias_ptr: tl.tensor,
    history_ptr: tl.tensor, STATES: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    sequence, block = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    e, s = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, STATES)
    inside = e < channels
    a = tl.load(a_ptr + e[None, :] * STATES + s[:, None], mask=inside[None, :], other=0)
    d, bias = _read(d_ptr + e, inside, a), _read(bias_ptr + e, inside, a)
    history = history_ptr + s[:, None] * channels + e[None, :]

    state, row = tl.zeros_like(a), sequence
    while row < frames * batch:
        tl.store(history + row * STATES * channels, state, mask=inside[None, :])
        at = row * channels + e
        u = _read(u_ptr + at, inside, a)
        step = _softplus(_read(delta_ptr + at, inside, a) + bias)
        b = tl.load(b_ptr + row * STATES + s).to(a.dtype)
        state = tl.exp(step[None, :] * a) * state + (step * u)[None, :] * b[:, None]
        row += batch
    tl.debug_barrier()  # Another thread may read back what this one stored.

    dstate, da = tl.zeros_like(a), tl.zeros_like(a)
    dd, dbias = tl.zeros_like(d), tl.zeros_like(d)
    while row > sequence:
        row -= batch
        at = row * channels + e
        u, gate = _read(u_ptr + at, inside, a), _read(gate_ptr + at, inside, a)
        raw, dy = _read(delta_ptr + at, inside, a) + bias, _read(dy_ptr + at, inside, a)
        b = tl.load(b_ptr + row * STATES + s).to(a.dtype)
        c = tl.load(c_ptr + row * STATES + s).to(a.dtype)
        before = _read(history + row * STATES * channels, inside[None, :], a)
        step, opening = _softplus(raw), _sigmoid(gate)

        total = tl.sum(state * c[:, None], axis=0) + d * u
        dgate = dy * total * opening * (1 + gate * (1 - opening))
        dtotal = dy * gate * opening
        dstate += dtotal[None, :] * c[:, None]
        partial = (block * frames * batch + row) * STATES + s
        tl.store(db_ptr + partial, tl.sum(dstate * (step * u)[None, :], axis=1))
        tl.store(dc_ptr + partial, tl.sum(state * dtotal[None, :], axis=1))
        ddrive = tl.sum(dstate * b[:, None], axis=0)
        dstate *= tl.exp(step[None, :] * a)
        dexponent = dstate * before
        draw = (tl.sum(dexponent * a, axis=0) + ddrive * u) * _sigmoid(raw)
        tl.store(du_ptr + at, ddrive * step + dtotal * d, mask=inside)
        tl.store(ddelta_ptr + at, draw, mask=inside)
        tl.store(dgate_ptr + at, dgate, mask=inside)
        da += dexponent * step[None, :]
        dd += dtotal * u
        dbias += draw
        state = before

    at = sequence * channels + e
    tl.store(da_ptr + at[None, :] * STATES + s[:, None], da, mask=inside[None, :])
    tl.store(dd_ptr + at, dd, mask=inside)
    tl.store(dbias_ptr + at, dbias, mask=inside)
