"""The selective scan in plain PyTorch; autograd gives its backward."""

import torch
import torch.nn.functional as F
from torch import Tensor


def selective_scan(
    u: Tensor, delta: Tensor, gate: Tensor, b: Tensor, c: Tensor,
    a: Tensor, d: Tensor, delta_bias: Tensor,
) -> Tensor:  # fmt: skip
    dtype = u.dtype
    u, delta, gate, b, c = (x.to(a.dtype) for x in (u, delta, gate, b, c))
    step = F.softplus(delta + delta_bias)
    state, outputs = u.new_zeros(u.shape[1], *a.shape), []
    for u_t, step_t, b_t, c_t in zip(u, step, b, c, strict=True):
        state = (step_t[..., None] * a).exp() * state + (step_t * u_t)[..., None] * b_t[:, None]
        outputs.append((state * c_t[:, None]).sum(-1))
    return ((torch.stack(outputs) + d * u) * F.silu(gate)).to(dtype)
