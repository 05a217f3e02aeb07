"""Sharing a CSR matrix's entries among programs, without atomics, so every run adds in one order.

The entries are cut into pieces of `PIECE` at fixed places. A kernel is launched twice: first for
each piece that lies within one row, and then for each row, whose other entries are fewer than
2·`PIECE`, and whose pieces' results it adds. A hub is thus shared by many programs, and no size
depends on the data, so the host never waits.
"""

from typing import Any

import triton
import triton.language as tl

from runners.kernels.device_sparse import PIECE, DeviceMatrix

_PIECE = tl.constexpr(PIECE)


def launch(
    kernel: Any,
    matrix: DeviceMatrix,
    inputs: tuple[Any, ...],
    outputs: tuple[Any, ...],
    of_pieces: tuple[Any, ...],
    num_column_tiles: int,
    constants: dict[str, Any],
) -> None:
    """Run `kernel(indptr, indices, rows_of_pieces, num_items, *inputs, *of_pieces, *outputs)`.

    `of_pieces` are buffers with a row per piece, or Nones if the matrix has no hubs.
    """

    def run(rows_of_pieces: Any, num_items: int) -> None:
        grid = triton.cdiv(num_items, constants["ROWS"]), num_column_tiles
        edges = matrix.indptr, matrix.indices, rows_of_pieces, num_items
        kernel[grid](*edges, *inputs, *of_pieces, *outputs, **constants)

    if matrix.may_have_hubs:
        run(matrix.rows_of_pieces, matrix.num_pieces)
    run(None, matrix.num_rows)


@triton.jit
def spans(indptr, rows_of_pieces, num_items, pieces, ROWS: tl.constexpr):
    """Return this program's items, which are pieces if `rows_of_pieces` is given, and else rows.

    Each result is [ROWS]: the items, their rows, whether they exist, their first entries, their
    numbers of entries, and the first and the number of the pieces that they leave out.
    """
    items = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    exists = items < num_items
    first_piece, num_pieces = tl.zeros_like(items), tl.zeros_like(items)
    if rows_of_pieces is not None:
        rows = tl.load(rows_of_pieces + items, exists, 0).to(tl.int64)
        first = items * _PIECE
        exists = tl.load(indptr + rows + 1, exists, 0) >= first + _PIECE
        count = tl.where(exists, _PIECE, 0)
    else:
        rows = items
        first = tl.load(indptr + rows, exists, 0).to(tl.int64)
        last = tl.load(indptr + rows + 1, exists, 0).to(tl.int64)
        if pieces is not None:
            first_piece = (first + _PIECE - 1) // _PIECE
            num_pieces = tl.maximum(last // _PIECE - first_piece, 0)
        count = (last - first - num_pieces * _PIECE).to(tl.int32)
    return items, rows, exists, first, count, first_piece, num_pieces


@triton.jit
def entries_at(steps, first, first_piece, num_pieces):
    """Return the entries that are `steps` after `first`, not counting the pieces left out."""
    entries = first + steps
    return entries + tl.where(entries >= first_piece * _PIECE, num_pieces * _PIECE, 0)
