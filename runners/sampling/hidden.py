"""Keeping the edges that a minibatch scores out of its blocks."""

from dataclasses import replace

import numpy as np

from runners.graph.csr import Ids, InEdges, Mask, Neighbours, Offsets, Positions
from runners.sampling.bulk import SampledLayer


class HiddenEdges:
    """Takes some edges out of samples, with their reverses and repeats."""

    def __init__(self, ends: Ids) -> None:
        """`ends` is [2, n], and has no self-loop."""
        self._codes = np.unique(_codes(*ends))

    def from_neighbours(self, neighbours: Neighbours) -> Neighbours:
        def visible(vertices: Ids) -> InEdges:
            edges = neighbours(vertices)
            indptr, is_kept = self._kept(vertices, edges.indptr, edges.sources)
            return InEdges(indptr, edges.sources[is_kept], lambda: _of(edges.positions(), is_kept))

        return visible

    def from_layer(self, layer: SampledLayer) -> SampledLayer:
        indptr, is_kept = self._kept(layer.row_ids, layer.indptr, layer.ids[layer.columns])
        columns, positions = layer.columns[is_kept], _of(layer.positions, is_kept)
        return replace(layer, indptr=indptr, columns=columns, positions=positions)

    def _kept(self, vertices: Ids, indptr: Offsets, sources: Ids) -> tuple[Offsets, Mask]:
        """Return the offsets of the rows without the hidden edges, and which entries stay."""
        codes = _codes(np.repeat(vertices, np.diff(indptr)), sources)
        is_kept = np.searchsorted(self._codes, codes) == self._codes.searchsorted(codes, "right")
        return np.r_[0, np.cumsum(is_kept)][indptr], is_kept


def _codes(first: Ids, second: Ids) -> Offsets:
    """Return a number for each edge that is the same for its reverse."""
    return np.asarray(np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second))


def _of(positions: Positions | None, is_kept: Mask) -> Positions | None:
    return None if positions is None else positions[is_kept]
