"""The graph in compressed sparse rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.jit import IDS, INDPTR, INT, MASK, compiled

Ids = NDArray[np.int32]
Offsets = NDArray[np.int64]
Mask = NDArray[np.bool_]

MAX_VERTICES = 2**31 - 1


@dataclass(frozen=True)
class Graph:
    """Row v lists the vertices that v aggregates from, ascending.

    Self-loops are not stored: every vertex has exactly one, added when rows are read.
    """

    indptr: Offsets
    indices: Ids

    @classmethod
    def from_edges(
        cls, sources: NDArray[Any], targets: NDArray[Any], num_vertices: int, directed: bool = False
    ) -> "Graph":
        """Deduplicate edges whose ends are all in [0, num_vertices), and symmetrise them unless
        they are `directed`, in which case each target aggregates from its sources."""
        if not directed:
            return cls(*_symmetrise(as_ids(sources), as_ids(targets), num_vertices))
        kept = sources != targets
        entries = (np.ones(kept.sum(), dtype=bool), (targets[kept], sources[kept]))
        matrix = sparse.csr_array(entries, shape=(num_vertices, num_vertices))
        return cls(matrix.indptr.astype(np.int64), as_ids(matrix.indices))

    @property
    def num_vertices(self) -> int:
        return len(self.indptr) - 1

    @property
    def num_edges(self) -> int:
        return len(self.indices)

    def degrees(self, vertices: Ids) -> Offsets:
        """In-degrees, the self-loop included."""
        return self.indptr[vertices + 1] - self.indptr[vertices] + 1

    def neighbours(self, vertices: Ids) -> tuple[Offsets, Ids]:
        """CSR rows of `vertices`, each starting with the vertex itself."""
        indptr, indices = _rows(self.indptr, self.indices, vertices)
        return indptr, indices

    def select(self, rows: Ids) -> "Graph":
        """A matrix of only these rows. Its entries are still global ids."""
        indptr, entries = self.neighbours(rows)
        return Graph(indptr - np.arange(len(indptr)), np.delete(entries, indptr[:-1]))

    def induced(self, members: Mask) -> "Graph":
        """Keep the edges between members. Ids stay as they are; other vertices become isolated."""
        return Graph(*_induced(self.indptr, self.indices, members))

    def mask(self, vertices: Ids) -> Mask:
        members = np.zeros(self.num_vertices, dtype=bool)
        members[vertices] = True
        return members

    def closure(self, vertices: Ids, hops: int) -> Ids:
        """The vertices within `hops` of `vertices`, ascending."""
        return where(self.distances(vertices, hops) <= hops)

    def distances(self, vertices: Ids, hops: int) -> Ids:
        """Each vertex's hop distance from `vertices`; `hops + 1` for anything farther."""
        distances: Ids = _distances(self.indptr, self.indices, vertices, hops)
        return distances


def as_ids(values: NDArray[Any]) -> Ids:
    return np.ascontiguousarray(values, dtype=np.int32)


def places(ids: Ids, vertices: Ids) -> Ids:
    """Where each of `vertices` is among the distinct `ids`."""
    order = np.argsort(ids, kind="stable")
    return as_ids(order[np.searchsorted(ids, vertices, sorter=order)])


def where(mask: Mask) -> Ids:
    return as_ids(np.flatnonzero(mask))


@compiled((IDS, IDS, INT))
def _symmetrise(sources: Ids, targets: Ids, num_vertices: int) -> tuple[Offsets, Ids]:
    starts = np.zeros(num_vertices + 1, np.int64)
    for edge in range(len(sources)):
        if sources[edge] != targets[edge]:
            starts[sources[edge] + 1] += 1
            starts[targets[edge] + 1] += 1
    for vertex in range(num_vertices):
        starts[vertex + 1] += starts[vertex]
    ends = starts.copy()
    unsorted = np.empty(starts[-1], np.int32)
    for edge in range(len(sources)):
        source, target = sources[edge], targets[edge]
        if source != target:
            unsorted[ends[source]] = target
            unsorted[ends[target]] = source
            ends[source] += 1
            ends[target] += 1
    # Transposing a symmetric matrix sorts its rows, which puts repeated edges side by side.
    ends = starts.copy()
    indices = np.empty(starts[-1], np.int32)
    for vertex in range(num_vertices):
        for edge in range(starts[vertex], starts[vertex + 1]):
            row = unsorted[edge]
            if ends[row] == starts[row] or indices[ends[row] - 1] != vertex:
                indices[ends[row]] = vertex
                ends[row] += 1
    indptr = np.zeros(num_vertices + 1, np.int64)
    size = 0
    for vertex in range(num_vertices):
        for edge in range(starts[vertex], ends[vertex]):
            indices[size] = indices[edge]
            size += 1
        indptr[vertex + 1] = size
    return indptr, indices[:size]


@compiled((INDPTR, IDS, IDS))
def _rows(indptr: Offsets, indices: Ids, vertices: Ids) -> tuple[Offsets, Ids]:
    starts = np.zeros(len(vertices) + 1, np.int64)
    for row, vertex in enumerate(vertices):
        starts[row + 1] = starts[row] + indptr[vertex + 1] - indptr[vertex] + 1
    found = np.empty(starts[-1], np.int32)
    for row, vertex in enumerate(vertices):
        found[starts[row]] = vertex
        for step in range(indptr[vertex + 1] - indptr[vertex]):
            found[starts[row] + 1 + step] = indices[indptr[vertex] + step]
    return starts, found


@compiled((INDPTR, IDS, MASK))
def _induced(indptr: Offsets, indices: Ids, members: Mask) -> tuple[Offsets, Ids]:
    starts = np.zeros(len(indptr), np.int64)
    kept = np.empty(len(indices), np.int32)
    size = 0
    for vertex in range(len(members)):
        if members[vertex]:
            for edge in range(indptr[vertex], indptr[vertex + 1]):
                if members[indices[edge]]:
                    kept[size] = indices[edge]
                    size += 1
        starts[vertex + 1] = size
    return starts, kept[:size]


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
