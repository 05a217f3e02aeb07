"""What the Triton kernels share: the shape of their tiles, and the type that they compute in."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional

TILE_NUMBERS = 2048
MAX_WIDTH = 4096
"""The widest row for the kernels that hold a whole row in registers."""

_LOAD_BYTES, _MOST_WARPS = 16, 16


class Tile(NamedTuple):
    """What a program of a gathering kernel holds: some entries of some rows, in some columns."""

    rows: int
    entries: int
    columns: int
    num_warps: int

    def widened(self, columns: int) -> "Tile":
        """Return a tile of at least `columns`, with as many numbers per warp if that can be."""
        tile = self
        while tile.columns < columns:
            tile = tile._replace(columns=2 * tile.columns)
            if tile.rows > 1:
                tile = tile._replace(rows=tile.rows // 2)
            elif tile.entries > 1:
                tile = tile._replace(entries=tile.entries // 2)
            else:
                tile = tile._replace(num_warps=min(2 * tile.num_warps, _MOST_WARPS))
        return tile


GATHERING_TILES = {
    "aggregation": {64: Tile(2, 8, 64, 1), 256: Tile(2, 8, 64, 1)},
    "attention": {64: Tile(1, 4, 64, 1), 256: Tile(1, 4, 64, 1)},
}
"""By kernel, the tile for rows of up to each width. Wider rows take the last.

A tile sets the order of the additions, so it is fixed here and never timed in a run. These are not
tuned: `python -m benchmarks.gpu` prints a table to replace them. They have one warp, since a larger
program would wait at a barrier for its longest row.
"""


def gathering_tile(kernel: str, width: int) -> Tile:
    tiles = GATHERING_TILES[kernel]
    return tiles[min((widest for widest in tiles if width <= widest), default=max(tiles))]


def padded(x: Tensor, width: int | None = None) -> Tensor:
    """Return `x` contiguous, with zeros that make its last dimension `width` long.

    By default that is a multiple of the widest load, without which a thread loads single numbers.
    """
    step = _LOAD_BYTES // x.itemsize
    width = width or triton.cdiv(x.shape[-1], step) * step
    return (x if width == x.shape[-1] else functional.pad(x, (0, width - x.shape[-1]))).contiguous()


def computed_in(x: Tensor) -> Any:
    return tl.float64 if x.dtype == torch.float64 else tl.float32


def row_tiles(x: Tensor, most_columns: int | None = None) -> tuple[int, dict[str, Any]]:
    """Return the number of tiles that cover the rows of `x`, and the constants of a tile.

    A tile holds whole rows, unless `most_columns` cuts them.
    """
    columns = triton.next_power_of_2(min(x.shape[1], most_columns or x.shape[1]))
    if columns > MAX_WIDTH:
        raise ValueError(f"it takes rows of up to {MAX_WIDTH} numbers, not {x.shape[1]}")
    rows = max(TILE_NUMBERS // columns, 1)
    constants = {"WIDTH": x.shape[1], "KIND": computed_in(x), "ROWS": rows, "COLUMNS": columns}
    return triton.cdiv(len(x), rows), constants


@triton.jit
def tile_at(tile, columns, num_rows, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    """Return a tile's rows as [ROWS, 1], its offsets in the matrix, and which are in bounds."""
    rows = tile.to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    return rows, rows * WIDTH + columns, (rows < num_rows) & (columns < WIDTH)
