"""Graph attention's weighted means in Triton, in three passes that store nothing per edge.

Per head, the edge from u to v has the score a·LeakyReLU(s_u + t_v), and the weight w, its softmax
among v's edges. In GAT, s and t are numbers and a is 1. In GATv2 they are vectors, and s is z.
Let m be the edge's dropout multiplier, c the LeakyReLU's slope, and g the result's gradient. Then:

    forward, for each v:      result = Σ w·m·z_u,  by a running softmax
    backward, for each edge:  e = w·(m·g_v·z_u - g_v·result_v),  the gradient of its score
    by targets, for each v:   T = Σ e·c,  and t's gradient is a·T
    by sources, for each u:   S = Σ e·c,  and s's gradient is a·S;  z's gradient is Σ w·m·g_v

LeakyReLU(x) is c·x, so a's gradient is Σ s·S + Σ t·T, and needs no pass of its own.
Tiles are [ROWS, ENTRIES, HEADS, COLUMNS], and hold whole heads.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from runners.kernels import device_attention
from runners.kernels.adjacency import device_matrix
from runners.kernels.base.host import computed_type
from runners.kernels.base.matrix import Matrix
from runners.kernels.device_sparse import DeviceMatrix
from runners.kernels.dropout import Dropout
from runners.kernels.gpu.dropout import keyed_hash, mask_arguments, window_of
from runners.kernels.gpu.pieces import entries_at, launch, spans
from runners.kernels.gpu.tiles import MAX_WIDTH, computed_in, gathering_tile, padded


def gat_means(
    matrix: Matrix,
    z: Tensor,
    of_sources: Tensor,
    of_targets: Tensor,
    slope: float,
    dropout: Dropout | None,
) -> Tensor:
    """Compute `runners.kernels.device_attention.gat_means`."""
    if z.shape[2] > MAX_WIDTH:
        return device_attention.gat_means(matrix, z, of_sources, of_targets, slope, dropout)
    scores = (part.to(computed_type(z)).contiguous() for part in (of_sources, of_targets))
    means: Tensor = _Attention.apply(padded(z), *scores, None, matrix, slope, dropout)
    return means[:, :, : z.shape[2]]


def gatv2_means(
    matrix: Matrix,
    z: Tensor,
    of_targets: Tensor,
    vector: Tensor,
    slope: float,
    dropout: Dropout | None,
) -> Tensor:
    """Compute `runners.kernels.device_attention.gatv2_means`."""
    if z.shape[2] > MAX_WIDTH:
        return device_attention.gatv2_means(matrix, z, of_targets, vector, slope, dropout)
    rows = padded(z)
    of_targets, vector = (padded(part, rows.shape[2]) for part in (of_targets, vector))
    means: Tensor = _Attention.apply(rows, None, of_targets, vector, matrix, slope, dropout)
    return means[:, :, : z.shape[2]]


class _Attention(torch.autograd.Function):
    """Saves its inputs, its result, and each softmax's largest score and denominator."""

    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        of_sources: Tensor | None,
        of_targets: Tensor,
        vector: Tensor | None,
        matrix: Matrix,
        slope: float,
        dropout: Dropout | None,
    ) -> Tensor:
        num_heads, size = z.shape[1:]
        ctx.matrix, ctx.tiling = matrix, _tiling(z, slope, is_v2=vector is not None)
        ctx.mask = mask_arguments(z.new_empty(0, num_heads, dtype=computed_type(z)), dropout)
        edges = device_matrix(matrix)
        (means, softmax), of_pieces = _buffers(edges, z, size, 2)
        inputs = z, of_sources, of_targets, vector, *ctx.mask
        launch(_attend, edges, inputs, (means, softmax), of_pieces, *ctx.tiling)
        ctx.save_for_backward(z, of_sources, of_targets, vector, means, softmax)
        return means

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        z, of_sources, of_targets, vector, means, softmax = ctx.saved_tensors
        gradient = gradient.contiguous()
        softmax = torch.cat([softmax, (gradient * means).sum(2, keepdim=True)], 2)
        inputs = z, of_sources, of_targets, vector, *ctx.mask, gradient, softmax
        size, score_size = z.shape[2], 1 if vector is None else z.shape[2]

        edges, transposed = device_matrix(ctx.matrix), device_matrix(ctx.matrix.transposed)
        (by_targets,), of_pieces = _buffers(edges, z, score_size)
        launch(_slopes, edges, inputs, (by_targets, None), (*of_pieces, None), *ctx.tiling)
        (by_sources, for_z), of_pieces = _buffers(transposed, z, score_size, size)
        launch(_slopes, transposed, inputs, (by_sources, for_z), of_pieces, *ctx.tiling)

        if vector is None:
            return for_z, by_sources[:, :, 0], by_targets[:, :, 0], None, None, None, None
        for_vector = (z * by_sources).sum(0) + (of_targets * by_targets).sum(0)
        for_z.addcmul_(by_sources, vector)
        return for_z, None, by_targets * vector, for_vector, None, None, None


def _buffers(
    matrix: DeviceMatrix, z: Tensor, *sizes: int
) -> tuple[tuple[Tensor, ...], tuple[Tensor | None, ...]]:
    """Return a tensor [rows, heads, size] for each of `sizes`, and the same for the pieces."""

    def for_each(count: int) -> tuple[Tensor, ...]:
        return tuple(z.new_empty(count, z.shape[1], n, dtype=computed_type(z)) for n in sizes)

    of_pieces = for_each(matrix.num_pieces) if matrix.may_have_hubs else (None,) * len(sizes)
    return for_each(matrix.num_rows), of_pieces


def _tiling(z: Tensor, slope: float, is_v2: bool) -> tuple[int, dict[str, Any]]:
    """Return the number of tiles that cover a row's heads, and the kernels' constants."""
    num_heads, size = z.shape[1:]
    columns = triton.next_power_of_2(size)
    tile = gathering_tile("attention", num_heads * size).widened(columns)
    heads = min(tile.columns // columns, triton.next_power_of_2(num_heads))
    constants = {"NUM_HEADS": num_heads, "SIZE": size, "SLOPE": slope, "KIND": computed_in(z)}
    constants |= {"ROWS": tile.rows, "ENTRIES": tile.entries, "HEADS": heads, "COLUMNS": columns}
    constants |= {"SCORE_COLUMNS": columns if is_v2 else 1, "num_warps": tile.num_warps}
    return triton.cdiv(num_heads, heads), constants


@triton.jit
def _places(rows, is_row, NUM_HEADS: tl.constexpr, HEADS: tl.constexpr):
    """Return the index of this program's heads of `rows` among all heads, and which exist."""
    heads = tl.program_id(1) * HEADS + tl.arange(0, HEADS)[None, None, :, None]
    return rows * NUM_HEADS + heads, is_row & (heads < NUM_HEADS)


@triton.jit
def _load(tensor, places, exists, SIZE: tl.constexpr, COLUMNS: tl.constexpr, KIND: tl.constexpr):
    """Load heads from a tensor [rows, heads, SIZE]; with COLUMNS of 1, from one [rows, heads]."""
    if COLUMNS == 1:
        values = tl.load(tensor + places, exists, 0)
    else:
        columns = tl.arange(0, COLUMNS)[None, None, None, :]
        values = tl.load(tensor + places * SIZE + columns, exists & (columns < SIZE), 0)
    return values.to(KIND)


@triton.jit
def _store(tensor, places, exists, values, SIZE: tl.constexpr, COLUMNS: tl.constexpr):
    if COLUMNS == 1:
        tl.store(tensor + places, values, exists)
    else:
        columns = tl.arange(0, COLUMNS)[None, None, None, :]
        tl.store(tensor + places * SIZE + columns, values, exists & (columns < SIZE))


@triton.jit
def _scores(summed, vector, SLOPE: tl.constexpr, KIND: tl.constexpr):
    """Return the scores of edges whose s + t is `summed`, and the LeakyReLU's slopes."""
    slope = tl.full((), SLOPE, KIND)
    scores = tl.where(summed > 0, summed, summed * slope)
    if vector is not None:
        scores = tl.sum(scores * vector, 3, keep_dims=True)
    return scores, tl.where(summed > 0, 1, slope)


@triton.jit
def _multipliers(
    ids, table, key, sources, targets, is_entry, NUM_HEADS: tl.constexpr, HEADS: tl.constexpr
):
    """Return the edges' dropout mask, as `device_attention.edge_ids` keys it."""
    source_ids = tl.load(ids + sources, is_entry, 0).to(tl.uint32)
    target_ids = tl.load(ids + targets + tl.zeros_like(sources), is_entry, 0).to(tl.uint32)
    windows = window_of(keyed_hash(source_ids, tl.zeros_like(key)) ^ target_ids, key)
    heads, exists = _places(0, is_entry, NUM_HEADS, HEADS)
    return tl.load(table + windows + heads, exists, 0)


@triton.jit
def _finite(largest):
    """Return what to subtract from scores. Where there is none yet, -inf would give NaN."""
    return tl.where(largest == -float("inf"), 0, largest)


@triton.jit
def _merged(largest, denominator, sums, scores, other_denominator, other_sums):
    """Join two running softmaxes. Each has its sums in units of exp(its largest score)."""
    new_largest = tl.maximum(largest, scores)
    kept = tl.exp(largest - _finite(new_largest))
    added = tl.exp(scores - _finite(new_largest))
    denominator = denominator * kept + other_denominator * added
    return new_largest, denominator, sums * kept + other_sums * added


@triton.jit(do_not_specialize=["num_items", "key"])
def _attend(
    indptr, indices, rows_of_pieces, num_items, z, of_sources, of_targets, vector, ids, table, key,
    sums_of_pieces, softmax_of_pieces, means, softmax,
    NUM_HEADS: tl.constexpr, SIZE: tl.constexpr, SLOPE: tl.constexpr, KIND: tl.constexpr,
    ROWS: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr, COLUMNS: tl.constexpr,
    SCORE_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Fill `means`, and `softmax` with each row's largest score and 1 over its denominator."""
    items, rows, exists, first, count, first_piece, num_pieces = _tile_spans(
        indptr, rows_of_pieces, num_items, sums_of_pieces, ROWS
    )
    offsets = tl.arange(0, ENTRIES)[None, :, None, None]
    heads, is_head = _places(rows, exists, NUM_HEADS, HEADS)
    t = _load(of_targets, heads, is_head, SIZE, SCORE_COLUMNS, KIND)
    a = None
    if vector is not None:
        vector_heads, is_vector_head = _places(0, True, NUM_HEADS, HEADS)
        a = _load(vector, vector_heads, is_vector_head, SIZE, COLUMNS, KIND)

    largest = tl.full((ROWS, ENTRIES, HEADS, 1), -float("inf"), KIND)
    denominator = tl.zeros((ROWS, ENTRIES, HEADS, 1), KIND)
    sums = tl.zeros((ROWS, ENTRIES, HEADS, COLUMNS), KIND)
    done, longest = 0, tl.max(count)
    while done < longest:
        is_entry = done + offsets < count
        entries = entries_at(done + offsets, first, first_piece, num_pieces)
        sources = tl.load(indices + entries, is_entry, 0).to(tl.int64)
        places, is_read = _places(sources, is_entry, NUM_HEADS, HEADS)
        terms, s = _source(z, of_sources, places, is_read, SIZE, COLUMNS, KIND)
        scores, _ = _scores(s + t, a, SLOPE, KIND)
        scores = tl.where(is_read, scores, -float("inf"))
        if table is not None:
            terms *= _multipliers(ids, table, key, sources, rows, is_entry, NUM_HEADS, HEADS)
        largest, denominator, sums = _merged(largest, denominator, sums, scores, 1, terms)
        done += ENTRIES

    if rows_of_pieces is None and sums_of_pieces is not None:
        done, most = 0, tl.max(num_pieces)
        while done < most:
            is_piece = done + offsets < num_pieces
            at, is_stored = _places(first_piece + done + offsets, is_piece, NUM_HEADS, HEADS)
            largest, denominator, sums = _merged(
                largest,
                denominator,
                sums,
                tl.load(softmax_of_pieces + 2 * at, is_stored, -float("inf")),
                tl.load(softmax_of_pieces + 2 * at + 1, is_stored, 0),
                _load(sums_of_pieces, at, is_stored, SIZE, COLUMNS, KIND),
            )
            done += ENTRIES

    top = tl.max(largest, 1, keep_dims=True)
    shares = tl.exp(largest - _finite(top))
    total = tl.sum(denominator * shares, 1, keep_dims=True)
    summed = tl.sum(sums * shares, 1, keep_dims=True)
    results, is_result = _places(items, exists, NUM_HEADS, HEADS)
    if rows_of_pieces is not None:
        _store(sums_of_pieces, results, is_result, summed, SIZE, COLUMNS)
        tl.store(softmax_of_pieces + 2 * results, top, is_result)
        tl.store(softmax_of_pieces + 2 * results + 1, total, is_result)
    else:
        inverse = tl.where(total == 0, 0, 1 / total)
        _store(means, results, is_result, summed * inverse, SIZE, COLUMNS)
        tl.store(softmax + 2 * results, _finite(top), is_result)
        tl.store(softmax + 2 * results + 1, inverse, is_result)


@triton.jit(do_not_specialize=["num_items", "key"])
def _slopes(
    indptr, indices, rows_of_pieces, num_items, z, of_sources, of_targets, vector, ids, table, key,
    gradient, softmax, scores_of_pieces, z_of_pieces, for_scores, for_z,
    NUM_HEADS: tl.constexpr, SIZE: tl.constexpr, SLOPE: tl.constexpr, KIND: tl.constexpr,
    ROWS: tl.constexpr, ENTRIES: tl.constexpr, HEADS: tl.constexpr, COLUMNS: tl.constexpr,
    SCORE_COLUMNS: tl.constexpr,
):  # fmt: skip
    """Fill `for_scores` with T. With `for_z`, the matrix is the transpose, and it gets S.

    `softmax` has three numbers per head: forward's two, and g·result.
    """
    items, rows, exists, first, count, first_piece, num_pieces = _tile_spans(
        indptr, rows_of_pieces, num_items, scores_of_pieces, ROWS
    )
    offsets = tl.arange(0, ENTRIES)[None, :, None, None]
    heads, is_head = _places(rows, exists, NUM_HEADS, HEADS)
    a = None
    if vector is not None:
        vector_heads, is_vector_head = _places(0, True, NUM_HEADS, HEADS)
        a = _load(vector, vector_heads, is_vector_head, SIZE, COLUMNS, KIND)
    if for_z is None:
        of_rows = _target(
            of_targets, gradient, softmax, heads, is_head, SIZE, COLUMNS, SCORE_COLUMNS, KIND
        )
    else:
        of_rows = _source(z, of_sources, heads, is_head, SIZE, COLUMNS, KIND)

    score_sums = tl.zeros((ROWS, ENTRIES, HEADS, SCORE_COLUMNS), KIND)
    z_sums = tl.zeros((ROWS, ENTRIES, HEADS, COLUMNS), KIND)
    done, longest = 0, tl.max(count)
    while done < longest:
        is_entry = done + offsets < count
        entries = entries_at(done + offsets, first, first_piece, num_pieces)
        others = tl.load(indices + entries, is_entry, 0).to(tl.int64)
        places, is_read = _places(others, is_entry, NUM_HEADS, HEADS)
        if for_z is None:
            sources, targets = others, rows
            terms, s = _source(z, of_sources, places, is_read, SIZE, COLUMNS, KIND)
            t, g, largest, inverse, expected = of_rows
        else:
            sources, targets = rows + tl.zeros_like(others), others
            terms, s = of_rows
            t, g, largest, inverse, expected = _target(
                of_targets, gradient, softmax, places, is_read, SIZE, COLUMNS, SCORE_COLUMNS, KIND
            )
        scores, slopes = _scores(s + t, a, SLOPE, KIND)
        weights = tl.exp(scores - largest) * inverse
        kept = weights
        if table is not None:
            kept *= _multipliers(ids, table, key, sources, targets, is_entry, NUM_HEADS, HEADS)
        of_edges = kept * tl.sum(g * terms, 3, keep_dims=True) - weights * expected
        score_sums += tl.where(is_read, of_edges, 0) * slopes
        if for_z is not None:
            z_sums += tl.where(is_read, kept, 0) * g
        done += ENTRIES

    if rows_of_pieces is None and scores_of_pieces is not None:
        done, most = 0, tl.max(num_pieces)
        while done < most:
            is_piece = done + offsets < num_pieces
            at, is_stored = _places(first_piece + done + offsets, is_piece, NUM_HEADS, HEADS)
            score_sums += _load(scores_of_pieces, at, is_stored, SIZE, SCORE_COLUMNS, KIND)
            if for_z is not None:
                z_sums += _load(z_of_pieces, at, is_stored, SIZE, COLUMNS, KIND)
            done += ENTRIES

    results, is_result = _places(items, exists, NUM_HEADS, HEADS)
    if rows_of_pieces is not None:
        for_scores = scores_of_pieces
        for_z = z_of_pieces
    _store(
        for_scores, results, is_result, tl.sum(score_sums, 1, keep_dims=True), SIZE, SCORE_COLUMNS
    )
    if for_z is not None:
        _store(for_z, results, is_result, tl.sum(z_sums, 1, keep_dims=True), SIZE, COLUMNS)


@triton.jit
def _source(
    z, of_sources, places, exists, SIZE: tl.constexpr, COLUMNS: tl.constexpr, KIND: tl.constexpr
):
    """Return z and s of edges' sources."""
    terms = _load(z, places, exists, SIZE, COLUMNS, KIND)
    s = terms
    if of_sources is not None:
        s = _load(of_sources, places, exists, SIZE, 1, KIND)
    return terms, s


@triton.jit
def _target(
    of_targets, gradient, softmax, places, exists,
    SIZE: tl.constexpr, COLUMNS: tl.constexpr, SCORE_COLUMNS: tl.constexpr, KIND: tl.constexpr,
):  # fmt: skip
    """Return t, g and the three numbers of `softmax`, of edges' targets."""
    t = _load(of_targets, places, exists, SIZE, SCORE_COLUMNS, KIND)
    g = _load(gradient, places, exists, SIZE, COLUMNS, KIND)
    largest = tl.load(softmax + 3 * places, exists, 0)
    inverse = tl.load(softmax + 3 * places + 1, exists, 0)
    expected = tl.load(softmax + 3 * places + 2, exists, 0)
    return t, g, largest, inverse, expected


@triton.jit
def _tile_spans(indptr, rows_of_pieces, num_items, pieces, ROWS: tl.constexpr):
    """Return `spans` as [ROWS, 1, 1, 1]."""
    items, rows, exists, first, count, first_piece, num_pieces = spans(
        indptr, rows_of_pieces, num_items, pieces, ROWS
    )
    return (
        items[:, None, None, None],
        rows[:, None, None, None],
        exists[:, None, None, None],
        first[:, None, None, None],
        count[:, None, None, None],
        first_piece[:, None, None, None],
        num_pieces[:, None, None, None],
    )
