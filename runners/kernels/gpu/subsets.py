"""Floyd's draw of a subset per row, in Triton."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from runners.kernels import subsets
from runners.kernels.gpu.dropout import keyed_hash
from runners.kernels.gpu.tiles import MAX_WIDTH, row_tiles, tile_at


def draw_subsets(sizes: Tensor, streams: Tensor, count: int) -> Tensor:
    """Compute `runners.kernels.subsets.draw_subsets`."""
    if not 0 < count <= MAX_WIDTH:
        return subsets.draw_subsets(sizes, streams, count)
    drawn = sizes.new_empty(len(sizes), count, dtype=torch.int64)
    num_tiles, constants = row_tiles(drawn)
    del constants["KIND"]
    _draw[(num_tiles,)](sizes.contiguous(), streams.contiguous(), drawn, len(sizes), **constants)
    return drawn


@triton.jit(do_not_specialize=["num_rows"])
def _draw(
    sizes, streams, result, num_rows, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    columns = tl.arange(0, COLUMNS)[None, :]
    rows, places, exists = tile_at(tl.program_id(0), columns, num_rows, WIDTH, ROWS)
    size = tl.load(sizes + rows, rows < num_rows, 0).to(tl.int32)
    stream = tl.load(streams + rows, rows < num_rows, 0).to(tl.uint32)
    lasts = tl.maximum(size, WIDTH) - WIDTH + columns
    hashes = keyed_hash(columns.to(tl.uint32), stream)
    drawn = ((hashes.to(tl.int64) * (lasts + 1)) >> 32).to(tl.int32)
    step = 1
    while step < WIDTH:
        wanted = tl.sum(tl.where(columns == step, drawn, 0), 1, keep_dims=True)
        num_equal = tl.sum(((columns < step) & (drawn == wanted)).to(tl.int32), 1, keep_dims=True)
        drawn = tl.where((columns == step) & (num_equal > 0), lasts, drawn)
        step += 1
    tl.store(result + places, tl.where(size > WIDTH, drawn, columns).to(tl.int64), exists)
