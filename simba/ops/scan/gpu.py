"""The selective scan in Triton: sequential in time, with the state in registers.

Arguments run inputs, sizes, outputs, which is the order TensorRT gives a plugin's kernel.
The backward keeps the state before each chunk of frames, and computes a chunk's states again.
"""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from simba.ops.triton_launch import OPTIONS, launch, read, sigmoid, silu_slope

BLOCK, WARPS, CHUNK = 32, 1, 8
PTX_VERSION = 80  # Every CUDA 12 and 13 driver reads it.


def forward(inputs: list[Tensor], y: Tensor) -> None:
    _launch(forward_kernel, inputs, [y])


def backward(inputs: list[Tensor], dy: Tensor, gradients: list[Tensor]) -> None:
    (frames, batch, channels), a = dy.shape, inputs[5]
    slots = CHUNK + triton.cdiv(frames, CHUNK)
    history = a.new_empty(batch, triton.cdiv(channels, BLOCK), slots, a.shape[1], BLOCK)
    _launch(backward_kernel, [*inputs, dy], [*gradients, history], CHUNK=CHUNK)


def grid(batch: Any, channels: Any) -> tuple[Any, Any]:
    return batch, (channels + (BLOCK - 1)) // BLOCK


def _launch(kernel: Any, inputs: list[Tensor], outputs: list[Tensor], **constants: int) -> None:
    (frames, batch, channels), states = inputs[0].shape, inputs[5].shape[1]
    launch(
        kernel, grid(batch, channels), *inputs, frames, batch, channels, *outputs,
        STATES=states, BLOCK=BLOCK, num_warps=WARPS, **constants,
    )  # fmt: skip


def compile_forward(capability: int, states: int = 16) -> Any:
    """Compiles the forward kernel without a GPU, in fp32 and for any sizes."""
    constants = {"STATES": states, "BLOCK": BLOCK}
    signature = {
        name: "*fp32" if name.endswith("_ptr") else "constexpr" if name in constants else "i32"
        for name in forward_kernel.arg_names
    }
    return triton.compile(
        ASTSource(forward_kernel, signature, constants),
        target=GPUTarget("cuda", capability, 32),
        options=OPTIONS | {"num_warps": WARPS, "ptx_version": PTX_VERSION},
    )


@triton.jit
def _softplus(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-tl.abs(x))
    # The series keeps the digits that 1 + small would round away.
    series = small * (1 - small * (0.5 - small * (1 / 3 - small * 0.25)))
    near_zero = (small < 0.02) & (x.dtype == tl.float32)
    return tl.where(x < 0, 0, x) + tl.where(near_zero, series, tl.log(1 + small))


@triton.jit
def _rates(a_ptr: tl.tensor, e: tl.tensor, inside: tl.tensor, STATES: tl.constexpr) -> tl.tensor:
    """As (states, channels). In one load Triton would spread a channel's states over threads."""
    a = read(a_ptr + e * STATES, inside)[None, :].broadcast_to(STATES, e.shape[0])
    for state in tl.static_range(1, STATES):
        row = read(a_ptr + e * STATES + state, inside)
        a = tl.where(tl.arange(0, STATES)[:, None] == state, row[None, :], a)
    return a


@triton.jit
def _advanced(
    state: tl.tensor, a: tl.tensor, step: tl.tensor, u: tl.tensor, b: tl.tensor
) -> tl.tensor:
    return tl.exp(step[None, :] * a) * state + (step * u)[None, :] * b[:, None]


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
    a = _rates(a_ptr, e, inside, STATES)
    d, bias = read(d_ptr + e, inside), read(bias_ptr + e, inside)
    state = tl.zeros_like(a)
    row = tl.program_id(0).to(tl.int64)  # frame * batch + sequence
    while row < frames * batch:
        at = row * channels + e
        u, gate = read(u_ptr + at, inside), read(gate_ptr + at, inside)
        step = _softplus(read(delta_ptr + at, inside) + bias)
        b = tl.load(b_ptr + row * STATES + s).to(a.dtype)
        c = tl.load(c_ptr + row * STATES + s).to(a.dtype)
        state = _advanced(state, a, step, u, b)
        total = tl.sum(state * c[:, None], axis=0) + d * u
        tl.store(y_ptr + at, total * gate * sigmoid(gate), mask=inside)
        row += batch


@triton.jit
def _frame_inputs(
    u_ptr: tl.tensor, delta_ptr: tl.tensor, b_ptr: tl.tensor, bias: tl.tensor, row: tl.tensor,
    e: tl.tensor, channels: tl.tensor, STATES: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """`u`, the step before its softplus, and `b`."""
    at, inside = row * channels + e, e < channels
    b = tl.load(b_ptr + row * STATES + tl.arange(0, STATES)).to(bias.dtype)
    return read(u_ptr + at, inside), read(delta_ptr + at, inside) + bias, b


# Knowing of a single frame, Triton 3.6 would find a loop that never runs, and crash.
@triton.jit(do_not_specialize=["frames"])
def backward_kernel(
    u_ptr: tl.tensor, delta_ptr: tl.tensor, gate_ptr: tl.tensor, b_ptr: tl.tensor, c_ptr: tl.tensor,
    a_ptr: tl.tensor, d_ptr: tl.tensor, bias_ptr: tl.tensor, dy_ptr: tl.tensor,
    frames: tl.tensor, batch: tl.tensor, channels: tl.tensor,
    du_ptr: tl.tensor, ddelta_ptr: tl.tensor, dgate_ptr: tl.tensor, db_ptr: tl.tensor,
    dc_ptr: tl.tensor, da_ptr: tl.tensor, dd_ptr: tl.tensor, dbias_ptr: tl.tensor,
    history_ptr: tl.tensor, STATES: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    sequence, block = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    e, s = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.arange(0, STATES)
    inside, chunks = e < channels, (frames + CHUNK - 1) // CHUNK
    a = _rates(a_ptr, e, inside, STATES)
    d, bias = read(d_ptr + e, inside), read(bias_ptr + e, inside)
    # This program's slots: the states within one chunk, then the state before each chunk.
    slot, own = STATES * BLOCK, (sequence * tl.num_programs(1) + block) * (CHUNK + chunks)
    # Vector loads would give the history another layout than the state's, and cost barriers.
    places = tl.multiple_of(s[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :], [1, 1])
    history = history_ptr + own * slot + places

    state, t = tl.zeros_like(a), 0
    while t < (chunks - 1) * CHUNK:
        if t % CHUNK == 0:
            tl.store(history + (CHUNK + t // CHUNK) * slot, state)
        row = t * batch + sequence
        u, raw, b = _frame_inputs(u_ptr, delta_ptr, b_ptr, bias, row, e, channels, STATES)
        state = _advanced(state, a, _softplus(raw), u, b)
        t += 1
    tl.store(history + (CHUNK + chunks - 1) * slot, state)

    dstate, da = tl.zeros_like(a), tl.zeros_like(a)
    dd, dbias = tl.zeros_like(d), tl.zeros_like(d)
    first = t
    while first >= 0:
        tl.debug_barrier()  # Another thread may read back what this one stored.
        state, t = tl.load(history + (CHUNK + first // CHUNK) * slot), first
        while t < tl.minimum(first + CHUNK, frames):
            tl.store(history + (t - first) * slot, state)
            row = t * batch + sequence
            u, raw, b = _frame_inputs(u_ptr, delta_ptr, b_ptr, bias, row, e, channels, STATES)
            state = _advanced(state, a, _softplus(raw), u, b)
            t += 1
        tl.debug_barrier()
        while t > first:
            t -= 1
            row = t * batch + sequence
            at = row * channels + e
            u, raw, b = _frame_inputs(u_ptr, delta_ptr, b_ptr, bias, row, e, channels, STATES)
            gate, dy = read(gate_ptr + at, inside), read(dy_ptr + at, inside)
            c = tl.load(c_ptr + row * STATES + s).to(a.dtype)
            before, step = tl.load(history + (t - first) * slot), _softplus(raw)

            total = tl.sum(state * c[:, None], axis=0) + d * u
            dtotal = dy * gate * sigmoid(gate)
            dstate += dtotal[None, :] * c[:, None]
            partial = (block * frames * batch + row) * STATES + s
            tl.store(db_ptr + partial, tl.sum(dstate * (step * u)[None, :], axis=1))
            tl.store(dc_ptr + partial, tl.sum(state * dtotal[None, :], axis=1))
            ddrive = tl.sum(dstate * b[:, None], axis=0)
            dstate *= tl.exp(step[None, :] * a)
            dexponent = dstate * before
            draw = (tl.sum(dexponent * a, axis=0) + ddrive * u) * sigmoid(raw)
            tl.store(du_ptr + at, ddrive * step + dtotal * d, mask=inside)
            tl.store(ddelta_ptr + at, draw, mask=inside)
            tl.store(dgate_ptr + at, dy * total * silu_slope(gate), mask=inside)
            da += dexponent * step[None, :]
            dd += dtotal * u
            dbias += draw
            state = before
        first -= CHUNK

    at = sequence * channels + e
    tl.store(da_ptr + at[None, :] * STATES + s[:, None], da, mask=inside[None, :])
    tl.store(dd_ptr + at, dd, mask=inside)
    tl.store(dbias_ptr + at, dbias, mask=inside)
