"""A CSR matrix times dense rows, in Triton."""

import triton
import triton.language as tl
from torch import Tensor

from runners.kernels.base.host import computed_type
from runners.kernels.device_sparse import DeviceMatrix
from runners.kernels.gpu.pieces import entries_at, launch, spans
from runners.kernels.gpu.tiles import computed_in, gathering_tile, padded

_LEAST_READS_TO_PAD = 4
"""Padding copies the rows, which pays only if the mean row is read this often."""


def sum_rows(
    matrix: DeviceMatrix,
    x: Tensor,
    row_scale: Tensor | None,
    column_scale: Tensor | None,
    onto: Tensor | None,
) -> Tensor:
    """Compute `Matrix.multiply_scaled`: `x` is [columns, width], and the result [rows, width]."""
    width = x.shape[1]
    if len(matrix.indices) >= _LEAST_READS_TO_PAD * len(x):
        x = padded(x)
    stride = x.shape[1]
    tile = gathering_tile("aggregation", width)
    columns = min(triton.next_power_of_2(stride), tile.columns)
    constants = {"WIDTH": width, "STRIDE": stride, "KIND": computed_in(x), "ADDS": onto is not None}
    constants |= {"ROWS": tile.rows, "ENTRIES": tile.entries, "COLUMNS": columns}
    constants["num_warps"] = tile.num_warps

    total = x.new_empty(matrix.num_rows, width) if onto is None else onto
    pieces = None
    if matrix.may_have_hubs:
        pieces = x.new_empty(matrix.num_pieces, stride, dtype=computed_type(x))
    inputs = matrix.values, row_scale, column_scale, x
    launch(_sum_rows, matrix, inputs, (total,), (pieces,), triton.cdiv(stride, columns), constants)
    return total


@triton.jit(do_not_specialize=["num_items"])
def _sum_rows(
    indptr, indices, rows_of_pieces, num_items, values, row_scale, column_scale, x, pieces, total,
    ADDS: tl.constexpr, WIDTH: tl.constexpr, STRIDE: tl.constexpr, KIND: tl.constexpr,
    ROWS: tl.constexpr, ENTRIES: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Tiles are [ROWS, ENTRIES, COLUMNS]. The rows of `x` and `pieces` are STRIDE wide."""
    items, _, exists, first, count, first_piece, num_pieces = spans(
        indptr, rows_of_pieces, num_items, pieces, ROWS
    )
    first, count = first[:, None, None], count[:, None, None]
    first_piece, num_pieces = first_piece[:, None, None], num_pieces[:, None, None]
    offsets = tl.arange(0, ENTRIES)[None, :, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    is_column = columns[None, None, :] < STRIDE

    sums = tl.zeros((ROWS, ENTRIES, COLUMNS), KIND)
    done, longest = 0, tl.max(count)
    while done < longest:
        is_entry = done + offsets < count
        entries = entries_at(done + offsets, first, first_piece, num_pieces)
        sources = tl.load(indices + entries, is_entry, 0).to(tl.int64)
        places = sources * STRIDE + columns[None, None, :]
        terms = tl.load(x + places, is_entry & is_column, 0).to(KIND)
        if values is not None:
            terms *= tl.load(values + entries, is_entry, 0).to(KIND)
        if column_scale is not None:
            terms *= tl.load(column_scale + sources, is_entry, 0).to(KIND)
        sums += terms
        done += ENTRIES

    if rows_of_pieces is not None:
        is_stored = exists[:, None] & (columns[None, :] < STRIDE)
        tl.store(pieces + items[:, None] * STRIDE + columns[None, :], tl.sum(sums, 1), is_stored)
    else:
        if pieces is not None:
            done, most = 0, tl.max(num_pieces)
            while done < most:
                at = (first_piece + done + offsets) * STRIDE + columns[None, None, :]
                sums += tl.load(pieces + at, (done + offsets < num_pieces) & is_column, 0)
                done += ENTRIES
        result = tl.sum(sums, 1)
        if row_scale is not None:
            result *= tl.load(row_scale + items, exists, 0).to(KIND)[:, None]
        targets = total + items[:, None] * WIDTH + columns[None, :]
        is_stored = exists[:, None] & (columns[None, :] < WIDTH)
        if ADDS:
            result += tl.load(targets, is_stored, 0).to(KIND)
        tl.store(targets, result.to(total.dtype.element_ty), is_stored)
