"""Matrix products, which stand in for every 1x1 convolution and linear layer."""

from typing import Any

import torch
from torch import Tensor

from simba.ops.dispatch import KernelFunction, activation_dtype, on_cpu_kernels, on_gpu_kernels
from simba.ops.hardware import resolve_precision
from simba.ops.tracing import is_traced, node

_USUAL_ROWS = 64  # A hint; any number of rows works.
_ALIGNMENT = 8  # cuBLAS's fastest half-precision kernels need each row to start on a multiple.
# Torch sends fp32 products to MKL, which leaves AMD's AVX-512 unused. oneDNN is slower to call.
_HAS_WIDE_VECTORS = torch.backends.mkl.is_available() and torch.cpu._is_avx512_supported()
_LEAST_FOR_ONEDNN = 2**20  # Multiplications.


def cpu_product(left: Tensor, right: Tensor) -> Tensor:
    """For two matrices of one type, outside autograd."""
    large = len(left) * right.numel() >= _LEAST_FOR_ONEDNN
    if _HAS_WIDE_VECTORS and large and right.dtype == torch.float32:
        if not right.T.is_contiguous():
            right = right.contiguous()  # With gaps between its rows it would be 1000 times slower.
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return torch.mm(left, right)


def cpu_product_gradients(left: Tensor, right: Tensor, grad: Tensor) -> tuple[Tensor, Tensor]:
    """Each comes out in its operand's memory order, so nothing is transposed later."""
    grad = grad.contiguous()
    if right.is_contiguous():
        return cpu_product(grad, right.T), cpu_product(left.T.contiguous(), grad)
    return cpu_product(grad, right.T), cpu_product(grad.T, left).T


class _CpuProduct(KernelFunction):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
        left, right = left.to(dtype), right.to(dtype)
        ctx.save_for_backward(left, right)
        return cpu_product(left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        left, right = ctx.saved_tensors
        return *cpu_product_gradients(left, right, grad), None


def _aligned_copy(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    if matrix.stride(1) != 1 and matrix.stride(0) == 1:
        return _aligned_copy(matrix.T, dtype).T
    rows, columns = matrix.shape
    padded = matrix.new_empty(rows, columns + -columns % _ALIGNMENT, dtype=dtype)
    return padded[:, :columns].copy_(matrix)


def _gpu_gradient(left: Tensor, right: Tensor, of: Tensor, dtype: torch.dtype) -> Tensor:
    """`left @ right` in the memory order of `of`. A weight's is summed and written in fp32."""
    if of.stride(1) != 1 and of.stride(0) == 1:
        return _gpu_gradient(right.T, left.T, of.T, dtype).T
    widens = dtype.itemsize > left.itemsize
    return torch.mm(left, right, out_dtype=dtype) if widens else left @ right


class GpuProduct(KernelFunction):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
        ctx.dtypes = left.dtype, right.dtype
        left, right = (x if x.dtype == dtype else _aligned_copy(x, dtype) for x in (left, right))
        ctx.save_for_backward(left, right)
        return left @ right

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        left, right = ctx.saved_tensors
        dleft = _gpu_gradient(grad, right.T, left, ctx.dtypes[0])
        return dleft, _gpu_gradient(left.T, grad, right, ctx.dtypes[1]), None


def product(left: Tensor, right: Tensor, activation: Tensor) -> Tensor:
    """`left @ right` for two matrices, in the type that `activation` gets."""
    if left.dtype == right.dtype == torch.bfloat16 and not torch.is_grad_enabled():
        return torch.mm(left, right)  # Scoring's usual case, which one clip would feel.
    dtype = activation_dtype(activation)
    if on_cpu_kernels(activation):
        return _CpuProduct.run(left, right, dtype)
    if on_gpu_kernels(activation):
        return GpuProduct.run(left, right, dtype)
    return left.to(dtype) @ right.to(dtype)


def mix_channels(weight: Tensor, x: Tensor) -> Tensor:
    """A 1x1 convolution over the first axis of `x`."""
    if is_traced():
        return node("MixChannels", x, weight, shape=(len(weight), *x.shape[1:]))
    return product(weight, x.flatten(1), x).view(-1, *x.shape[1:])


def every_nth_frame(x: Tensor, stride: int) -> Tensor:
    """What a 1x1 convolution with this stride reads, of (channels, joints, frames, batch)."""
    return x if stride == 1 else x[:, :, ::stride].contiguous()


def cast_once(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """A weight that will not change, as each product would cast it anew."""
    return _aligned_copy(weight, dtype) if weight.is_cuda else weight.to(dtype)


def packed(weight: Tensor) -> Tensor:
    """A weight for `linear` that will not change, in the order that oneDNN would give it anew."""
    native = torch.float32, resolve_precision("auto", weight.device)
    if weight.is_cpu and weight.dtype in native and torch.backends.mkl.is_available():
        return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
    return weight


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """A linear map over the last axis of `x`."""
    if is_traced():
        return x @ weight.T
    if weight.is_mkldnn:
        x = x if x.dtype == weight.dtype else x.to(weight.dtype)
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, None, "none", [], "")
    return product(x.flatten(0, -2), weight.T, x).view(*x.shape[:-1], weight.shape[0])
