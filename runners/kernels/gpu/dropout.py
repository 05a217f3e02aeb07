"""Keyed dropout in Triton, with the masks of `runners.kernels.dropout`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from runners.kernels.dropout import PERIOD, Dropout
from runners.kernels.gpu.tiles import row_tiles, tile_at

_TILE_COLUMNS = 128
_LAST_WINDOW = tl.constexpr(PERIOD - 1)


def mask_arguments(x: Tensor, dropout: Dropout | None) -> tuple[Tensor | None, Tensor | None, int]:
    """Return the inputs of `multipliers`. The key is made signed, or half would compile again."""
    if dropout is None or dropout.probability == 0:
        return None, None, 0
    return dropout.ids.contiguous(), dropout.table(x), (dropout.key ^ 2**31) - 2**31


def mask_rows(x: Tensor, dropout: Dropout) -> Tensor:
    """Return `x` [rows, width] times its dropout mask, outside autograd."""
    x = x.contiguous()
    result = torch.empty_like(x)
    num_tiles, constants = row_tiles(x, _TILE_COLUMNS)
    grid = num_tiles, triton.cdiv(x.shape[1], _TILE_COLUMNS)
    _mask[grid](x, *mask_arguments(x, dropout), result, len(x), **constants)
    return result


@triton.jit
def keyed_hash(value, key):
    """Compute `runners.base.keys.keyed_hash` of uint32 values, whose products wrap around."""
    value = ((value ^ (value >> 16)) * 0x45D9F3B) ^ key.to(tl.uint32)
    value = (value ^ (value >> 16)) * 0x21F0AAAD
    value = (value ^ (value >> 15)) * 0x735A2D97
    return value ^ (value >> 15)


@triton.jit
def window_of(ids, key):
    """Return the index in the multipliers at which the mask of each uint32 id starts."""
    return (keyed_hash(ids, key) & _LAST_WINDOW).to(tl.int32)


@triton.jit
def multipliers(ids, table, key, rows, columns, num_rows, WIDTH: tl.constexpr):
    """Return a tile's mask."""
    windows = window_of(tl.load(ids + rows, rows < num_rows, 0).to(tl.uint32), key)
    return tl.load(table + windows + columns, (rows < num_rows) & (columns < WIDTH), 0)


@triton.jit(do_not_specialize=["key", "num_rows"])
def _mask(
    x, ids, table, key, result, num_rows,
    WIDTH: tl.constexpr, KIND: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    rows, places, exists = tile_at(tl.program_id(0), columns, num_rows, WIDTH, ROWS)
    mask = multipliers(ids, table, key, rows, columns, num_rows, WIDTH).to(KIND)
    masked = tl.load(x + places, exists, 0).to(KIND) * mask
    tl.store(result + places, masked.to(result.dtype.element_ty), exists)
