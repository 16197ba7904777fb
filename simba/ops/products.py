"""Matrix products, which stand in for every 1x1 convolution and linear layer."""

from typing import Any

import torch
from torch import Tensor

from simba.ops.dispatch import activation_dtype, on_cpu_kernels


def _onednn_product(left: Tensor, right: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        ctx.save_for_backward(left, right)
        return _onednn_product(left, right)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        left, right = ctx.saved_tensors
        grad = grad.contiguous()
        return _onednn_product(grad, right.T), _onednn_product(left.T, grad)


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right` for two matrices."""
    # torch sends fp32 products to MKL, which on AMD is less than half as fast as oneDNN.
    if (
        on_cpu_kernels(left)
        and activation_dtype(left) == torch.float32
        and torch.backends.mkl.is_available()
    ):
        return _OneDnnProduct.apply(left, right)
    return left @ right


def mix_channels(weight: Tensor, x: Tensor) -> Tensor:
    """A 1x1 convolution over the first axis of `x`."""
    return product(weight, x.flatten(1)).view(-1, *x.shape[1:])


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """A linear map over the last axis of `x`."""
    return product(x.flatten(0, -2), weight.T).view(*x.shape[:-1], weight.shape[0])
