"""Puts a list of edges into the order of a graph's entries, keeping repeats."""

import numpy as np

from runners.compiling.jit import IDS, INT, compiled
from runners.graph.csr import Ids, Offsets, Positions


@compiled((IDS, IDS, INT))
def sort_entries(sources: Ids, targets: Ids, num_vertices: int) -> tuple[Offsets, Positions]:
    """Return the rows' offsets, and the stable order of the edges by target and then source."""
    source_starts = np.zeros(num_vertices + 1, np.int64)
    indptr = np.zeros(num_vertices + 1, np.int64)
    for edge in range(len(sources)):
        source_starts[sources[edge] + 1] += 1
        indptr[targets[edge] + 1] += 1
    for vertex in range(num_vertices):
        source_starts[vertex + 1] += source_starts[vertex]
        indptr[vertex + 1] += indptr[vertex]
    by_source = np.empty(len(sources), np.int64)
    for edge in range(len(sources)):
        by_source[source_starts[sources[edge]]] = edge
        source_starts[sources[edge]] += 1
    order = np.empty(len(sources), np.int64)
    ends = indptr.copy()
    for taken in by_source:
        order[ends[targets[taken]]] = taken
        ends[targets[taken]] += 1
    return indptr, order
