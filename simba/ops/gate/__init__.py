"""The partition gate's blend of each joint with its body part."""

from torch import Tensor

from simba.ops.dispatch import on_cpu_kernels, on_gpu_kernels, widened
from simba.ops.gate import reference


def blend_with_parts(x: Tensor, weight: Tensor, per_part: Tensor, members: Tensor) -> Tensor:
    """`weight * x`, plus for each joint its part's row of `per_part`.

    `x` is (channels, joints, length), `weight` (channels, 1), `per_part` (channels, parts, length),
    and `members` is (joints, parts), with a single 1 in each row.
    """
    if on_cpu_kernels(x):
        from simba.ops.gate import cpu

        return cpu.blend_with_parts(x, widened(weight), per_part, members)
    if on_gpu_kernels(x):
        from simba.ops.gate import gpu

        return gpu.blend_with_parts(x, widened(weight), per_part, members)
    return reference.blend_with_parts(x, weight, per_part, members)
