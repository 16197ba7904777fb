"""The selective scan on mamba-ssm's CUDA kernel. Its backward adds atomically, so it varies."""

from torch import Tensor

from simba.errors import require


def selective_scan(
    u: Tensor, delta: Tensor, gate: Tensor, b: Tensor, c: Tensor,
    a: Tensor, d: Tensor, delta_bias: Tensor,
) -> Tensor:  # fmt: skip
    scan = require("mamba_ssm.ops.selective_scan_interface", extra="mamba-ssm").selective_scan_fn
    u, delta, gate, b, c = (x.permute(1, 2, 0) for x in (u, delta, gate, b, c))
    y = scan(u, delta, a, b, c, d, z=gate, delta_bias=delta_bias, delta_softplus=True)
    return y.permute(2, 0, 1)
