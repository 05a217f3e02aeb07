"""Sampling many minibatches at once, as sparse-matrix steps (Tripathy et al., MLSys 2024).

From the output layer inward: P = Q·A, normalise each row, draw s distinct columns per row, extract
the layer's block, and form the next Q. The frontiers of all minibatches are stacked into one Q.
Draws are keyed by minibatch, layer and vertex, so they depend neither on what is stacked together
nor on where the rows of A came from.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.base.keys import keyed_hash, make_key
from runners.compiling.jit import IDS, OUTPUT_IDS, compiled
from runners.graph.csr import CsrGraph, Ids, InEdges, Offsets, Positions, as_ids, where
from runners.sampling.neighbours import sample_rows

RowSource = Callable[[Ids], tuple[CsrGraph, Ids]]
"""Fetches vertices' adjacency rows (Q·A). Returns a matrix of them, and each vertex's row in it."""

_ABSENT = -1


@dataclass(frozen=True)
class SampledLayer:
    """A CSR block whose columns are `ids` and rows a prefix of them. Rows start with self-loops."""

    ids: Ids
    indptr: Offsets
    columns: Ids
    positions: Positions | None
    """Each entry's position in the graph, if that `has_edge_data`."""
    inverse_chances: NDArray[np.float64] | None = None
    """Per column: the inverse of its chance of having been drawn."""

    @property
    def row_ids(self) -> Ids:
        return self.ids[: len(self.indptr) - 1]

    def values(self, graph: CsrGraph) -> NDArray[Any] | None:
        """Return each entry's weight over its column's chance, or None if those are all 1."""
        weights = graph.weights_at(self.positions)
        if self.inverse_chances is None:
            return weights
        factors = self.inverse_chances[self.columns]
        return factors if weights is None else factors * weights


class BulkSampler:
    def __init__(
        self, rows_of: RowSource, graph: CsrGraph, kind: str, fanouts: Sequence[int]
    ) -> None:
        """Only the row offsets of `graph` are read. `fanouts` go from the output layer inward."""
        self._rows_of, self._graph, self._fanouts = rows_of, graph, fanouts
        self._draw = self._ladies if kind == "ladies" else self._sage
        self._column_of = np.full(graph.num_vertices, _ABSENT, dtype=np.int32)

    def sample(self, batches: Sequence[Ids], keys: Sequence[int]) -> list[list[SampledLayer]]:
        """Return each minibatch's layers, from the input to the output."""
        frontiers = list(batches)
        samples: list[list[SampledLayer]] = [[] for _ in batches]
        for depth, fanout in enumerate(self._fanouts):
            stacked = np.concatenate(frontiers)
            bounds = np.cumsum([0, *map(len, frontiers)])
            layer_keys = np.array([make_key(key, depth) for key in keys])
            layers = self._draw(stacked, bounds, fanout, layer_keys)
            for sample, layer in zip(samples, layers, strict=True):
                sample.insert(0, layer)
            frontiers = [layer.ids for layer in layers]
        return samples

    def join(self, samples: Sequence[list[SampledLayer]]) -> list[SampledLayer]:
        """Return layers that compute the targets of all of GraphSAGE's `samples`, in their order.

        A vertex in several samples has other neighbours in each, so it gets a row for each. Only
        the input features are shared.
        """
        if len(samples) == 1:
            return samples[0]
        # Each joined row's index among the samples' rows, laid end to end.
        num_targets = sum(len(sample[-1].row_ids) for sample in samples)
        order = as_ids(np.arange(num_targets))
        joined = []
        for depth in reversed(range(len(samples[0]))):
            layers = [sample[depth] for sample in samples]
            block, positions = _block_diagonal(layers, order)
            ids = np.concatenate([layer.ids for layer in layers])
            is_row = np.concatenate([np.arange(len(x.ids)) < len(x.row_ids) for x in layers])
            rows = where(is_row)[order]
            if depth == 0:
                input_ids, columns = _renumber(ids[rows], ids[block.indices], self._column_of)
                # A vertex may have several rows, and each one's self-loop must read that one.
                columns[block.indptr[:-1]] = np.arange(len(rows))
            else:
                order = np.concatenate([rows, where(~is_row)])
                new_columns = np.empty_like(ids)
                new_columns[order] = np.arange(len(order))
                input_ids, columns = ids[order], new_columns[block.indices]
            joined.append(SampledLayer(input_ids, block.indptr, columns, positions))
        return joined[::-1]

    def _sample_rows(self, vertices: Ids, fanout: int, keys: Offsets) -> InEdges:
        matrix, rows = self._rows_of(vertices)
        return sample_rows(self._graph, vertices, matrix, rows, fanout, keys)

    def _sage(
        self, stacked: Ids, bounds: Offsets, fanout: int, keys: Offsets
    ) -> list[SampledLayer]:
        """Sample as GraphSAGE does. Q has a row per frontier vertex, so Q·A is a gather."""
        edges = self._sample_rows(stacked, fanout, np.repeat(keys, np.diff(bounds)))
        layers = []
        for rows, indptr, sources, positions in _minibatches(edges, bounds):
            ids, columns = _renumber(stacked[rows], sources, self._column_of)
            layers.append(SampledLayer(ids, indptr, columns, positions))
        return layers

    def _ladies(
        self, stacked: Ids, bounds: Offsets, size: int, keys: Offsets
    ) -> list[SampledLayer]:
        """Sample by LADIES (Zou et al., 2019): Q has a row per minibatch, p(u) ∝ Σ Â(v, u)²."""
        edges = self._sample_rows(stacked, -1, np.zeros(len(stacked), np.int64))
        # Â(v, u)² is 1 / (degree of v · degree of u). Q holds the first factor.
        q = sparse.csr_array(
            (1 / np.diff(edges.indptr), np.arange(len(stacked)), bounds),
            shape=(len(keys), len(stacked)),
        )
        squares = sparse.csr_array(
            (1 / self._graph.degrees(edges.sources), edges.sources, edges.indptr),
            shape=(len(stacked), self._graph.num_vertices),
        )
        p = q @ squares
        layers = []
        for index, (rows, indptr, sources, positions) in enumerate(_minibatches(edges, bounds)):
            entries = slice(p.indptr[index], p.indptr[index + 1])
            candidates = as_ids(p.indices[entries])
            drawn, chances = _draw_weighted(candidates, p.data[entries], size, keys[index])
            layers.append(self._restrict(stacked[rows], indptr, sources, positions, drawn, chances))
        return layers

    def _restrict(
        self,
        frontier: Ids,
        indptr: Offsets,
        sources: Ids,
        positions: Positions | None,
        drawn: Ids,
        chances: NDArray[np.float64],
    ) -> SampledLayer:
        """Keep the edges from the vertices that were drawn, and from the frontier."""
        is_new = ~np.isin(drawn, frontier)
        ids = np.concatenate([frontier, drawn[is_new]])
        self._column_of[ids] = np.arange(len(ids))
        columns = self._column_of[sources]
        self._column_of[ids] = _ABSENT
        is_kept = columns != _ABSENT
        num_kept_before = np.concatenate([[0], np.cumsum(is_kept)])
        return SampledLayer(
            ids,
            indptr=num_kept_before[indptr],
            columns=columns[is_kept],
            positions=None if positions is None else positions[is_kept],
            inverse_chances=np.concatenate([np.ones(len(frontier)), 1 / chances[is_new]]),
        )


def _minibatches(
    edges: InEdges, bounds: Offsets
) -> Iterator[tuple[slice, Offsets, Ids, Positions | None]]:
    """Yield each minibatch's rows among the stacked ones, and their part of `edges`."""
    all_positions = edges.positions()
    for start, stop in pairwise(bounds):
        indptr = edges.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        positions = None if all_positions is None else all_positions[entries]
        yield slice(start, stop), indptr - indptr[0], edges.sources[entries], positions


def _block_diagonal(layers: Sequence[SampledLayer], rows: Ids) -> tuple[CsrGraph, Positions | None]:
    """Return `rows` of the matrix that has `layers` on its diagonal, and their edges' positions."""
    lengths, columns, positions = [np.zeros(1, np.int64)], [], []
    num_columns = 0
    for layer in layers:
        lengths.append(np.diff(layer.indptr))
        columns.append(layer.columns + num_columns)
        num_columns += len(layer.ids)
        if layer.positions is not None:
            positions.append(layer.positions)
    matrix = CsrGraph(np.cumsum(np.concatenate(lengths)), np.concatenate(columns))
    if not positions:
        return matrix.select(rows), None
    return matrix.select(rows), np.concatenate(positions)[matrix.row_positions(rows)]


def _draw_weighted(
    candidates: Ids, weights: NDArray[np.float64], size: int, key: int
) -> tuple[Ids, NDArray[np.float64]]:
    """Draw `size` candidates without replacement. Return them ascending, with their chances.

    The smallest Exp(1)/weight values are such a draw. A chance is estimated as min(size·p, 1).
    """
    order = np.argsort(candidates)
    candidates, weights = candidates[order], weights[order]
    if not 0 <= size < len(candidates):
        return candidates, np.ones(len(candidates))
    uniform = (keyed_hash(candidates.astype(np.int64), key) + 0.5) / 2**32
    drawn = np.sort(np.argpartition(-np.log(uniform) / weights, size)[:size])
    return candidates[drawn], np.minimum(size * weights[drawn] / weights.sum(), 1)


@compiled((IDS, IDS, OUTPUT_IDS))
def _renumber(frontier: Ids, picks: Ids, column_of: Ids) -> tuple[Ids, Ids]:
    """Return the frontier followed by the other picked vertices, and each pick's index in that."""
    ids = np.empty(len(frontier) + len(picks) + 1, np.int32)
    count = len(frontier)
    for index in range(count):
        ids[index] = frontier[index]
        column_of[frontier[index]] = index
    columns = np.empty(len(picks), np.int32)
    for index, vertex in enumerate(picks):
        # Without a branch: whether a vertex is new cannot be predicted.
        known = column_of[vertex]
        is_new = known == _ABSENT
        place = count if is_new else known
        column_of[vertex] = columns[index] = place
        ids[count] = vertex
        count += is_new
    for index in range(count):
        column_of[ids[index]] = _ABSENT
    return ids[:count].copy(), columns
