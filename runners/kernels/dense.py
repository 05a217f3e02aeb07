"""Linear layers' products, and the choice between our CPU kernel and torch's."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from runners.kernels.base.host import is_compiled_for, new_rows
from runners.kernels.cpu.dense import correlate, multiply
from runners.kernels.sparse_rows import Inputs, SparseRows

_MAX_WEIGHT = 1 << 18  # Elements. Our kernel reads all of the weight for every six rows.
_MIN_WORK = 1 << 23  # Multiplications. With fewer, calling our kernel costs more than it saves.
_ALIGNMENT = 16  # Bytes.
_HAS_NATIVE_BFLOAT16 = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()


def linear(
    x: Inputs,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    scale: Tensor | None = None,
    onto: Tensor | None = None,
) -> Tensor:
    """Return `scale * (x @ weight.T) + bias` in the dtype of `x`, or add it to `onto` in place.

    `x` is [rows, in], `weight` [out, in], `onto` [rows, out], and `scale` a constant [rows, 1].
    """
    if x.shape[1] != weight.shape[1] or (onto is not None and onto.shape != (len(x), len(weight))):
        raise ValueError(f"Rows of {x.shape} do not fit a weight of {weight.shape}, or its result")
    if isinstance(x, SparseRows):
        product = (x if scale is None else x * scale).times_transpose(weight)
        product = product if bias is None else product.add_(bias.to(x.dtype))
    elif suits_our_kernel(x, len(x), weight) and (onto is None or onto.is_contiguous()):
        total: Tensor = _Linear.apply(onto, x, weight, bias, scale)
        return total
    elif not x.is_cpu and onto is not None and scale is None and bias is None:
        return onto.addmm_(x, _operand(weight, x).T)
    else:
        weight, bias = _operand(weight, x), None if bias is None else bias.to(x.dtype)
        product = functional.linear(x, weight, bias if scale is None else None)
        if scale is not None:  # On the result, so that backward keeps `x` itself on both paths.
            product = product.mul_(scale) if bias is None else torch.addcmul(bias, product, scale)
    return product if onto is None else onto.add_(product)


def _operand(weight: Tensor, x: Tensor) -> Tensor:
    """Return `weight` in the dtype of `x`. On a GPU it is also aligned, as cuBLAS's fastest kernels
    require; a weight in the optimizer's flat buffer may start anywhere."""
    is_misaligned = not x.is_cpu and weight.storage_offset() * weight.itemsize % _ALIGNMENT != 0
    return weight.to(x.dtype, copy=is_misaligned)


def suits_our_kernel(x: Tensor, num_rows: int, weight: Tensor) -> bool:
    """Whether it is the faster for `num_rows` rows like those of `x`."""
    is_native = x.dtype == torch.bfloat16 and _HAS_NATIVE_BFLOAT16
    is_tall = weight.numel() <= _MAX_WEIGHT and num_rows * weight.numel() >= _MIN_WORK
    return is_tall and is_compiled_for(x) and not is_native


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        onto: Tensor | None,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        scale: Tensor | None,
    ) -> Tensor:
        ctx.save_for_backward(x, weight, scale)
        if onto is not None:
            ctx.mark_dirty(onto)
        total = new_rows(x, len(x), len(weight)) if onto is None else onto
        multiply(x, weight.T, scale, bias, total, adds=onto is not None)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scale = ctx.saved_tensors
        for_onto, for_x, for_weight, for_bias, _ = ctx.needs_input_grad
        gradient, x_gradient = gradient.contiguous(), None
        if for_x:
            x_gradient = new_rows(x, *x.shape)
            multiply(gradient, weight, scale, None, x_gradient, adds=False)
        return (
            gradient if for_onto else None,
            x_gradient,
            correlate(x, gradient, scale).T if for_weight else None,
            gradient.sum(0) if for_bias else None,
            None,
        )
