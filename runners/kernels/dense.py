"""Dense products."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# On AMD processors torch's default BLAS runs at half the speed of the oneDNN that ships with it.
# oneDNN compiles a kernel per shape, which pays only for the wide products of an input layer.
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)
_MIN_WIDTH, _MIN_ROWS = 256, 512


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias` for [rows, in] `x`, in the type of `x`."""
    weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    is_large = x.shape[1] >= _MIN_WIDTH and len(x) >= _MIN_ROWS
    if not (_HAS_ONEDNN and is_large and x.is_cpu and x.dtype == torch.float32):
        return functional.linear(x, weight, bias)
    product: Tensor = _OneDnnProduct.apply(x, weight)
    return product if bias is None else product.add_(bias)


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _times_transpose(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        x, weight = ctx.saved_tensors
        x_gradient = _times_transpose(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return x_gradient, _times_transpose(gradient.T, x.T)


def _times_transpose(a: Tensor, b: Tensor) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(a.contiguous(), b, None, "none", [], "")
    return product
