"""The selective scan in Triton: sequential in time, with the state in registers.

Arguments run inputs, sizes, outputs, which is the order TensorRT gives a plugin's kernel.
Frames come in chunks, whose loads all start at once, since a warp has little else to do while it
waits. The backward keeps the state before each chunk, and computes a chunk's states again.
"""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from simba.ops.triton_launch import OPTIONS, launch, read, sigmoid, silu_slope

BLOCK, CHUNK = 32, 3  # A warp's channels, and the frames whose states fit in its registers.
LOG2_E = tl.constexpr(math.log2(math.e))
PTX_VERSION = 80  # Every CUDA 12 and 13 driver reads it.


def forward(inputs: list[Tensor], y: Tensor) -> None:
    _launch(forward_kernel, inputs, [y])


def backward(inputs: list[Tensor], dy: Tensor, gradients: list[Tensor]) -> None:
    (frames, batch, channels), a = dy.shape, inputs[5]
    chunks, blocks = triton.cdiv(frames, CHUNK), triton.cdiv(channels, BLOCK)
    history = a.new_empty(batch, blocks, chunks, a.shape[1], BLOCK)
    _launch(backward_kernel, [*inputs, dy], [*gradients, history])


def grid(batch: Any, channels: Any) -> tuple[Any, Any]:
    return batch, (channels + (BLOCK - 1)) // BLOCK


def _launch(kernel: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
    (frames, batch, channels), states = inputs[0].shape, inputs[5].shape[1]
    launch(
        kernel, grid(batch, channels), *inputs, frames, batch, channels, *outputs,
        STATES=states, BLOCK=BLOCK, CHUNK=CHUNK, num_warps=1,
    )  # fmt: skip


def compile_forward(capability: int, states: int = 16) -> Any:
    """Compiles the forward kernel without a GPU, in fp32 and for any sizes."""
    constants = {"STATES": states, "BLOCK": BLOCK, "CHUNK": CHUNK}
    signature = {
        name: "*fp32" if name.endswith("_ptr") else "constexpr" if name in constants else "i32"
        for name in forward_kernel.arg_names
    }
    return triton.compile(
        ASTSource(forward_kernel, signature, constants),
        target=GPUTarget("cuda", capability, 32),
        options=OPTIONS | {"num_warps": 1, "ptx_version": PTX_VERSION},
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
    """As (states, channels), and for `exp2`, which is one instruction.

    In one load Triton would spread a channel's states over threads.
    """
    a = read(a_ptr + e * STATES, inside)[None, :].broadcast_to(STATES, e.shape[0])
    for state in tl.static_range(1, STATES):
        row = read(a_ptr + e * STATES + state, inside)
        a = tl.where(tl.arange(0, STATES)[:, None] == state, row[None, :], a)
    return a * LOG2_E


@triton.jit
def _row(t: tl.tensor, frames: tl.tensor, batch: tl.tensor) -> tl.tensor:
    """Of this program's sequence. Past the end it stays at the last frame."""
    return tl.minimum(t, frames - 1) * batch + tl.program_id(0).to(tl.int64)


@triton.jit
def _exists(t: tl.tensor, e: tl.tensor, frames: tl.tensor, width: tl.tensor) -> tl.tensor:
    return e < tl.where(t < frames, width, 0)


@triton.jit
def _chunk(
    x_ptr: tl.tensor, first: tl.tensor, e: tl.tensor, frames: tl.tensor, batch: tl.tensor,
    width: tl.tensor, CHUNK: tl.constexpr,
) -> tl.tuple:  # fmt: skip
    """Columns `e` of each frame, and zeros past the end."""
    values: tl.tuple = ()
    for k in tl.static_range(CHUNK):
        at = _row(first + k, frames, batch) * width + e
        values += (read(x_ptr + at, _exists(first + k, e, frames, width)),)
    return values


@triton.jit
def _by_state(
    x_ptr: tl.tensor, t: tl.tensor, frames: tl.tensor, batch: tl.tensor, a: tl.tensor
) -> tl.tensor:
    at = _row(t, frames, batch) * a.shape[0] + tl.arange(0, a.shape[0])
    return tl.load(x_ptr + at).to(a.dtype)[:, None]


@triton.jit
def _advanced(
    state: tl.tensor, a: tl.tensor, step: tl.tensor, u: tl.tensor, b: tl.tensor
) -> tl.tensor:
    return tl.exp2(step * a) * state + step * u * b


@triton.jit
def forward_kernel(
    u_ptr: tl.tensor, delta_ptr: tl.tensor, gate_ptr: tl.tensor, b_ptr: tl.tensor, c_ptr: tl.tensor,
    a_ptr: tl.tensor, d_ptr: tl.tensor, bias_ptr: tl.tensor,
    frames: tl.tensor, batch: tl.tensor, channels: tl.tensor,
    y_ptr: tl.tensor,
    STATES: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    e = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = e < channels
    a = _rates(a_ptr, e, inside, STATES)
    d, bias = read(d_ptr + e, inside), read(bias_ptr + e, inside)
    state = tl.zeros_like(a)
    for first in range(0, frames, CHUNK):
        us = _chunk(u_ptr, first, e, frames, batch, channels, CHUNK)
        deltas = _chunk(delta_ptr, first, e, frames, batch, channels, CHUNK)
        gates = _chunk(gate_ptr, first, e, frames, batch, channels, CHUNK)
        ys: tl.tuple = ()
        for k in tl.static_range(CHUNK):
            b = _by_state(b_ptr, first + k, frames, batch, a)
            c = _by_state(c_ptr, first + k, frames, batch, a)
            state = _advanced(state, a, _softplus(deltas[k] + bias), us[k], b)
            ys += ((tl.sum(state * c, 0) + d * us[k]) * gates[k] * sigmoid(gates[k]),)
        for k in tl.static_range(CHUNK):
            at = _row(first + k, frames, batch) * channels + e
            tl.store(y_ptr + at, ys[k], mask=_exists(first + k, e, frames, channels))


@triton.jit
def _exchanged(even: tl.tensor, odd: tl.tensor, BIT: tl.constexpr) -> tl.tensor:
    """Of two lanes that differ in this bit, one sums their `even` and the other their `odd`."""
    lane = tl.arange(0, even.shape[1])[None, :].broadcast_to(even.shape)
    is_odd = lane & BIT != 0
    return tl.where(is_odd, odd, even) + tl.gather(tl.where(is_odd, even, odd), lane ^ BIT, 1)


@triton.jit
def _sums_by_state(first: tl.tensor, second: tl.tensor) -> tl.tensor:
    """Over 32 channels. Lane 2s gets state s of `first`, and the next lane that of `second`.

    A row holds 16 states. `tl.sum` would give every lane every sum, in five times the shuffles.
    """
    x = _exchanged(first, second, 1)
    for level in tl.static_range(1, 5):
        even, odd = x, x
        if x.shape[0] > 1:
            even, odd = x.reshape(x.shape[0] // 2, 2, 32).permute(0, 2, 1).split()
        x = _exchanged(even, odd, 1 << level)
    return x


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
    lane, s = tl.arange(0, BLOCK), tl.arange(0, STATES)
    e = tl.program_id(1) * BLOCK + lane
    inside, chunks = e < channels, tl.cdiv(frames, CHUNK)
    a = _rates(a_ptr, e, inside, STATES)
    d, bias = read(d_ptr + e, inside), read(bias_ptr + e, inside)
    # Vector loads would give the history another layout than the state's, and cost barriers.
    slot, places = STATES * BLOCK, tl.multiple_of(s[:, None] * BLOCK + lane, [1, 1])
    history = history_ptr + (sequence * tl.num_programs(1) + block) * chunks * slot + places

    state = tl.zeros_like(a)
    tl.store(history, state)
    for chunk in range(1, chunks):
        first = (chunk - 1) * CHUNK
        us = _chunk(u_ptr, first, e, frames, batch, channels, CHUNK)
        deltas = _chunk(delta_ptr, first, e, frames, batch, channels, CHUNK)
        for k in tl.static_range(CHUNK):
            b = _by_state(b_ptr, first + k, frames, batch, a)
            state = _advanced(state, a, _softplus(deltas[k] + bias), us[k], b)
        tl.store(history + chunk * slot, state)
    tl.debug_barrier()  # Another thread may read back what this one stored.

    dstate, da = tl.zeros_like(a), tl.zeros_like(a)
    dd, dbias = tl.zeros_like(d), tl.zeros_like(d)
    summed = 16 * tl.arange(0, (STATES + 15) // 16)[:, None] + lane // 2
    by_state = tl.where(lane % 2 == 0, db_ptr, dc_ptr) + block * frames * batch * STATES + summed
    for chunk in range(chunks - 1, -1, -1):
        first = chunk * CHUNK
        states: tl.tuple = (tl.load(history + chunk * slot),)
        steps: tl.tuple = ()
        us = _chunk(u_ptr, first, e, frames, batch, channels, CHUNK)
        deltas = _chunk(delta_ptr, first, e, frames, batch, channels, CHUNK)
        gates = _chunk(gate_ptr, first, e, frames, batch, channels, CHUNK)
        dys = _chunk(dy_ptr, first, e, frames, batch, channels, CHUNK)
        for k in tl.static_range(CHUNK):
            b = _by_state(b_ptr, first + k, frames, batch, a)
            steps += (_softplus(deltas[k] + bias),)
            states += (_advanced(states[k], a, steps[k], us[k], b),)
        # Past the last frame dy is zero, and so is every gradient.
        for k in tl.static_range(CHUNK - 1, -1, -1):
            u, step, gate, dy, t = us[k], steps[k], gates[k], dys[k], first + k
            b, c = _by_state(b_ptr, t, frames, batch, a), _by_state(c_ptr, t, frames, batch, a)
            total = tl.sum(states[k + 1] * c, 0) + d * u
            dtotal = dy * gate * sigmoid(gate)
            dstate += dtotal * c
            sums = _sums_by_state(dstate * (step * u), states[k + 1] * dtotal)
            ddrive = tl.sum(dstate * b, 0)
            dstate *= tl.exp2(step * a)
            dexponent = dstate * states[k]
            dstep = tl.sum(dexponent * a, 0) * (1 / LOG2_E) + ddrive * u
            ddelta = dstep * sigmoid(deltas[k] + bias)
            row, kept = _row(t, frames, batch), _exists(t, e, frames, channels)
            tl.store(by_state + row * STATES, sums, mask=_exists(t, summed, frames, STATES))
            tl.store(du_ptr + row * channels + e, ddrive * step + dtotal * d, mask=kept)
            tl.store(ddelta_ptr + row * channels + e, ddelta, mask=kept)
            tl.store(dgate_ptr + row * channels + e, dy * total * silu_slope(gate), mask=kept)
            da += dexponent * step
            dd += dtotal * u
            dbias += ddelta

    at = sequence * channels + e
    tl.store(da_ptr + at[None, :] * STATES + s[:, None], da, mask=inside[None, :])
    tl.store(dd_ptr + at, dd, mask=inside)
    tl.store(dbias_ptr + at, dbias, mask=inside)
