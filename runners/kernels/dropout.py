"""Dropout whose mask is a function of the key and the global vertex id.

Drawing a random number per element costs more than aggregation does. Instead, one random
sequence of multipliers is made per run, and a row's mask is a window into it that starts at a
hash of the vertex. The sequence is cyclic and holds the right share of zeros, so every element
is dropped with the stated probability.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numba import types
from torch import Tensor

from runners.jit import INT, array, compiled, compiled_hash, output
from runners.keys import keyed_hash, make_key, shuffled

_PERIOD = 1 << 16


def keyed_dropout(x: Tensor, ids: Tensor, probability: float, key: int) -> Tensor:
    """`x` is [rows, width], and `ids` holds each row's global vertex id as int64."""
    if probability == 0:
        return x
    table = _multipliers(probability, x.shape[1], x.dtype, x.device)
    dropped: Tensor = _Dropout.apply(x, ids, table, key)
    return dropped


@lru_cache(maxsize=16)
def _multipliers(
    probability: float, width: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    num_kept = max(round((1 - probability) * _PERIOD), 1)
    kept = shuffled(np.arange(_PERIOD), make_key("dropout table")) < num_kept
    cyclic = np.resize(kept * (_PERIOD / num_kept), _PERIOD + width)
    return torch.from_numpy(cyclic).to(device, dtype)


class _Dropout(torch.autograd.Function):
    """Keeps no mask: backward finds the same windows again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, ids: Tensor, table: Tensor, key: int) -> Tensor:
        ctx.mask = (ids, table, key)
        return _apply_mask(x, ids, table, key)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _apply_mask(gradient, *ctx.mask), None, None, None


def _apply_mask(x: Tensor, ids: Tensor, table: Tensor, key: int) -> Tensor:
    if x.device.type != "cpu" or x.dtype == torch.bfloat16:
        return mask_with_tensor_ops(x, ids, table, key)
    result = x.new_empty(x.shape)
    _mask_rows(x.detach().contiguous().numpy(), ids.numpy(), table.numpy(), key, result.numpy())
    return result


def mask_with_tensor_ops(x: Tensor, ids: Tensor, table: Tensor, key: int) -> Tensor:
    windows = table.unfold(0, x.shape[1], 1)
    return windows[keyed_hash(ids, key) % _PERIOD].mul_(x)


@compiled(
    *[
        (array(real, 2), array(types.int64), array(real), INT, output(real, 2))
        for real in (types.float32, types.float64)
    ]
)
def _mask_rows(x: Any, ids: Any, table: Any, key: int, result: Any) -> None:
    for row in range(x.shape[0]):
        window = table[compiled_hash(ids[row], key) % _PERIOD :]
        source, target = x[row], result[row]
        for column in range(x.shape[1]):
            target[column] = source[column] * window[column]
