"""The graph in compressed sparse rows."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from runners.base.spilling import large_array, selected, uneven_blocks
from runners.compiling.jit import BOOL, IDS, INDPTR, INT, MASK, OUTPUT_IDS, array, compiled
from runners.graph.building import sorted_rows

Ids = NDArray[np.int32]
Offsets = NDArray[np.int64]
Mask = NDArray[np.bool_]
Weights = NDArray[np.float32]
Positions = NDArray[np.int64]
"""Edges by their indices in a graph's per-edge arrays. A self-loop has the position `SELF_LOOP`."""

MAX_VERTICES = 2**31 - 1
SELF_LOOP = -1
SELF_LOOP_WEIGHT = 1.0


@dataclass(frozen=True)
class InEdges:
    """Edges into some vertices, as CSR rows of global ids. Each row starts with its self-loop."""

    indptr: Offsets
    sources: Ids
    positions: Callable[[], Positions | None]
    """Returns each entry's position in the graph, or None unless the graph `has_edge_data`.
    Positions take twice the memory of `sources`, so they are made only for those who ask."""


Neighbours = Callable[[Ids], InEdges]
"""Returns all edges into the given vertices, or a sample. The caller may overwrite `sources`."""


@dataclass(frozen=True)
class CsrGraph:
    """Row v lists the vertices that v aggregates from, ascending.

    Self-loops are not stored: every vertex has exactly one, added when rows are read.
    """

    indptr: Offsets
    indices: Ids
    weights: Weights | None = None
    """One per entry of `indices`; None when every edge weighs 1."""
    relations: NDArray[np.int16] | None = None
    """In a typed graph, each entry's relation. Its rows may repeat a vertex, or list their own."""
    edge_rows: Ids | None = None
    """Each entry's row in its relation's table, if any relation has features or labels."""

    @classmethod
    def from_edges(
        cls,
        sources: NDArray[Any],
        targets: NDArray[Any],
        num_vertices: int,
        directed: bool = False,
        weights: NDArray[Any] | None = None,
    ) -> "CsrGraph":
        """Deduplicate edges whose ends are all in [0, num_vertices), and symmetrise them unless
        they are `directed`, in which case each target aggregates from its sources.

        The `weights` of repeats add up, and a weight of 0 is no edge. Symmetrising takes the
        heavier direction, so it does not matter whether an edge is listed one way or both.
        """
        return cls(*sorted_rows(sources, targets, num_vertices, directed, weights))

    def arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays by name, so that `CsrGraph(**arrays)` rebuilds the graph."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: values for name, values in arrays.items() if values is not None}

    @property
    def num_vertices(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        return len(self.indices)

    @property
    def has_edge_data(self) -> bool:
        """Whether there is anything to look up by an edge's position."""
        return self.weights is not None or self.relations is not None

    def edge_data(self, chosen: Positions | Mask) -> dict[str, NDArray[Any]]:
        """Return the per-entry arrays at the `chosen` entries, by the names of their fields."""
        arrays = {"weights": self.weights, "relations": self.relations, "edge_rows": self.edge_rows}
        take: Any = selected if chosen.dtype == bool else np.take
        return {name: take(values, chosen) for name, values in arrays.items() if values is not None}

    def degrees(self, vertices: Ids) -> Offsets:
        """Return the in-degrees of `vertices`, the self-loop included."""
        return self.indptr[vertices + 1] - self.indptr[vertices] + 1

    def weighted_degrees(self, vertices: Ids) -> NDArray[Any]:
        """Return the total weight of the edges into each of `vertices`, the self-loop included."""
        if self.weights is None:
            return self.degrees(vertices)
        return self._weighted_degrees[vertices]

    @cached_property
    def _weighted_degrees(self) -> NDArray[np.float64]:
        assert self.weights is not None
        totals, sizes = np.full(self.num_vertices, SELF_LOOP_WEIGHT), np.diff(self.indptr)
        for block in uneven_blocks(sizes):
            rows = block.start + np.flatnonzero(sizes[block])
            first, last = self.indptr[block.start], self.indptr[block.stop]
            starts = self.indptr[rows] - first
            totals[rows] += np.add.reduceat(self.weights[first:last], starts, dtype=np.float64)
        return totals

    def neighbours(self, vertices: Ids) -> InEdges:
        """Return all edges into `vertices`."""

        def positions() -> Positions | None:
            return _row_positions(self.indptr, vertices, True) if self.has_edge_data else None

        indptr = np.zeros(len(vertices) + 1, np.int64)
        np.cumsum(self.degrees(vertices), out=indptr[1:])
        sources = large_array(indptr[-1], np.int32)
        _copy_rows(self.indptr, self.indices, vertices, sources)
        return InEdges(indptr, sources, positions)

    def row_positions(self, rows: Ids) -> Positions:
        """Return the positions of the entries of `select(rows)`."""
        return _row_positions(self.indptr, rows, False)

    def weights_at(self, positions: Positions | None) -> Weights | None:
        """Return the weights of the edges at `positions`, or None if the graph has no weights."""
        if self.weights is None:
            return None
        assert positions is not None
        return _weights_at(self.weights, positions)

    def relations_at(self, positions: Positions) -> NDArray[np.int16]:
        """Return the relations of the edges at `positions`, and `SELF_LOOP` for self-loops."""
        assert self.relations is not None
        return _values_at(self.relations, positions)

    def edge_rows_at(self, positions: Positions) -> Ids:
        """Return the rows of the edges at `positions`, and `SELF_LOOP` for self-loops."""
        assert self.edge_rows is not None
        return _values_at(self.edge_rows, positions)

    def select(self, rows: Ids) -> "CsrGraph":
        """Return a matrix of only these rows. Its entries are still global ids."""
        edges = self.neighbours(rows)
        indptr = edges.indptr - np.arange(len(edges.indptr))
        indices = np.delete(edges.sources, edges.indptr[:-1])
        if not self.has_edge_data:
            return CsrGraph(indptr, indices)
        return CsrGraph(indptr, indices, **self.edge_data(self.row_positions(rows)))

    def simple(self) -> "CsrGraph":
        """Return a typed graph without repeats, loops and edge data, and any other as it is."""
        if self.relations is None:
            return self
        rows = np.repeat(np.arange(self.num_vertices, dtype=np.int32), np.diff(self.indptr))
        is_kept = rows != self.indices
        is_kept[1:] &= (rows[1:] != rows[:-1]) | (self.indices[1:] != self.indices[:-1])
        kept = np.flatnonzero(is_kept)
        return CsrGraph(np.searchsorted(kept, self.indptr), self.indices[kept])

    def without_edge_data(self) -> "CsrGraph":
        return CsrGraph(self.indptr, self.indices)

    def induced(self, members: Mask) -> "CsrGraph":
        """Keep the edges between members. Ids stay as they are; other vertices become isolated."""
        room = large_array(self.num_edges, np.int32)
        indptr = _induced(self.indptr, self.indices, members, room)
        indices = room[: indptr[-1]]
        if not self.has_edge_data:
            return CsrGraph(indptr, indices)
        return CsrGraph(indptr, indices, **self.edge_data(self.is_between(members)))

    def is_between(self, members: Mask) -> Mask:
        """Return for each edge whether both of its ends are members."""
        sizes, flags = np.diff(self.indptr), large_array(self.num_edges, bool)
        for rows in uneven_blocks(sizes):
            edges = slice(self.indptr[rows.start], self.indptr[rows.stop])
            flags[edges] = np.repeat(members[rows], sizes[rows]) & members[self.indices[edges]]
        return flags

    def mask(self, vertices: Ids) -> Mask:
        members = np.zeros(self.num_vertices, dtype=bool)
        members[vertices] = True
        return members

    def closure(self, vertices: Ids, hops: int) -> Ids:
        """Return the vertices within `hops` of `vertices`, ascending."""
        return where(self.distances(vertices, hops) <= hops)

    def distances(self, vertices: Ids, hops: int) -> Ids:
        """Return each vertex's hop distance from `vertices`, or `hops + 1` if it is farther."""
        return _distances(self.indptr, self.indices, vertices, hops)


def _values_at(values: NDArray[Any], positions: Positions) -> NDArray[Any]:
    found = values[positions] if len(values) else np.empty(len(positions), values.dtype)
    found[positions == SELF_LOOP] = SELF_LOOP
    return found


def as_ids(values: NDArray[Any]) -> Ids:
    return np.ascontiguousarray(values, dtype=np.int32)


def places(ids: Ids, vertices: Ids) -> Ids:
    """Return the index of each of `vertices` in the distinct `ids`."""
    order = np.argsort(ids, kind="stable")
    return as_ids(order[np.searchsorted(ids, vertices, sorter=order)])


def rows_of_entries(indptr: NDArray[Any]) -> Ids:
    """Return the row of each entry of a CSR matrix."""
    sizes, rows = np.diff(indptr).astype(np.int64, copy=False), large_array(indptr[-1], np.int32)
    for block in uneven_blocks(sizes):
        numbers = np.arange(block.start, block.stop, dtype=np.int32)
        rows[indptr[block.start] : indptr[block.stop]] = np.repeat(numbers, sizes[block])
    return rows


def where(mask: Mask) -> Ids:
    return as_ids(np.flatnonzero(mask))


@compiled((INDPTR, IDS, IDS, OUTPUT_IDS))
def _copy_rows(indptr: Offsets, indices: Ids, vertices: Ids, found: Ids) -> None:
    start = 0
    for vertex in vertices:
        found[start] = vertex
        degree = indptr[vertex + 1] - indptr[vertex]
        for step in range(degree):
            found[start + 1 + step] = indices[indptr[vertex] + step]
        start += degree + 1


@compiled((INDPTR, IDS, BOOL))
def _row_positions(indptr: Offsets, rows: Ids, with_self_loops: bool) -> Positions:
    size = 0
    for row in rows:
        size += indptr[row + 1] - indptr[row] + with_self_loops
    positions = np.full(size, SELF_LOOP, np.int64)
    entry = 0
    for row in rows:
        entry += with_self_loops
        for position in range(indptr[row], indptr[row + 1]):
            positions[entry] = position
            entry += 1
    return positions


@compiled((array(types.float32), INDPTR))
def _weights_at(weights: Weights, positions: Positions) -> Weights:
    found = np.empty(len(positions), np.float32)
    for entry, position in enumerate(positions):
        found[entry] = SELF_LOOP_WEIGHT if position == SELF_LOOP else weights[position]
    return found


@compiled((INDPTR, IDS, MASK, OUTPUT_IDS))
def _induced(indptr: Offsets, indices: Ids, members: Mask, kept: Ids) -> Offsets:
    starts = np.zeros(len(indptr), np.int64)
    size = 0
    for vertex in range(len(members)):
        if members[vertex]:
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                if members[indices[edge]]:
                    kept[size] = indices[edge]
                    size += 1
        starts[vertex + 1] = size
    return starts


@compiled((INDPTR, IDS, IDS, INT))
def _distances(indptr: Offsets, indices: Ids, vertices: Ids, hops: int) -> Ids:
    distances = np.full(len(indptr) - 1, hops + 1, np.int32)
    queue = np.empty(len(distances), np.int32)
    head, tail = 0, 0
    for vertex in vertices:
        if distances[vertex] > 0:
            distances[vertex] = 0
            queue[tail] = vertex
            tail += 1
    while head < tail and distances[queue[head]] < hops:
        vertex = queue[head]
        head += 1
        for edge in range(indptr[vertex], indptr[vertex + 1]):
            if distances[indices[edge]] > hops:
                distances[indices[edge]] = distances[vertex] + 1
                queue[tail] = indices[edge]
                tail += 1
    return distances
