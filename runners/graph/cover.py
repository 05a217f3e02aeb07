"""The fewest rows that carry a layer's cut edges from one server to another.

An edge is served if its source's row crosses, or if a partial sum for its destination does. So
the fewest rows are a minimum vertex cover of the bipartite graph of cut edges (as in SuperGCN,
ICS 2025), which is as large as a maximum matching (König's theorem).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.graph.csr import CsrGraph, Ids, Mask, as_ids

_EDGES_PER_BLOCK = 1 << 20


@dataclass(frozen=True)
class Crossings:
    """Rows that travel between servers, with the ranks at both ends."""

    vertices: Ids
    is_sum: Mask
    """Whether a partial sum for the vertex is sent, rather than the vertex's own row."""
    senders: Ids
    receivers: Ids

    @classmethod
    def joined(cls, parts: list["Crossings"]) -> "Crossings":
        none = np.empty(0, dtype=np.int32)
        empty = cls(none, none.astype(bool), none, none)
        columns = [vars(part).values() for part in (empty, *parts)]
        return cls(*map(np.concatenate, zip(*columns, strict=True)))

    def __len__(self) -> int:
        return len(self.vertices)

    def __getitem__(self, index: NDArray[Any]) -> "Crossings":
        return Crossings(*(column[index] for column in vars(self).values()))

    def in_order(self) -> "Crossings":
        """Return the rows sorted in the order that both the sender and the receiver use."""
        return self[np.lexsort([self.vertices, self.is_sum, self.receivers, self.senders])]


def crossings_into(
    graph: CsrGraph, owners: Ids, server_of: Ids, targets: Ids, copies: Sequence[int] | Ids = ()
) -> Crossings:
    """Return the rows that other servers send so that one server can aggregate its `targets`.

    `owners` hold the rows. Those targets that are `copies` of others' vertices take no partial sum.
    """
    if len(targets) == 0:
        return Crossings.joined([])
    servers = server_of[owners]
    destinations, sources = _cut_edges(graph, servers != servers[targets[0]], targets)
    is_forced = graph.mask(sources[np.isin(destinations, copies)])
    origins = servers[sources]
    covers = []
    for server in np.flatnonzero(np.bincount(origins)):
        is_from_server = origins == server
        covers.append(
            _cover(destinations[is_from_server], sources[is_from_server], owners, is_forced)
        )
    return Crossings.joined(covers)


def _cut_edges(graph: CsrGraph, is_foreign: Mask, targets: Ids) -> tuple[Ids, Ids]:
    destinations, sources = [], []
    num_blocks = 1 + int(graph.degrees(targets).sum()) // _EDGES_PER_BLOCK
    for block in np.array_split(targets, num_blocks):
        edges = graph.neighbours(block)
        is_cut = is_foreign[edges.sources]
        destinations.append(np.repeat(block, np.diff(edges.indptr))[is_cut])
        sources.append(edges.sources[is_cut])
    return np.concatenate(destinations), np.concatenate(sources)


def _cover(destinations: Ids, sources: Ids, owners: Ids, is_forced: Mask) -> Crossings:
    """Cover the cut edges from one server. A row goes to a worker that reads it, and a partial sum
    is computed by a worker that owns one of its terms."""
    is_open = ~is_forced[sources]
    is_summed, is_sent = minimum_cover(destinations[is_open], sources[is_open], len(owners))
    is_sent[sources[~is_open]] = True
    by_row = is_sent[sources]
    partners = np.empty(len(owners), dtype=np.int32)
    partners[sources[by_row]] = owners[destinations[by_row]]
    partners[destinations[~by_row]] = owners[sources[~by_row]]
    vertices = as_ids(np.flatnonzero(is_summed | is_sent))
    is_sum = is_summed[vertices]
    senders = np.where(is_sum, partners[vertices], owners[vertices])
    receivers = np.where(is_sum, owners[vertices], partners[vertices])
    return Crossings(vertices, is_sum, senders, receivers)


def minimum_cover(rows: Ids, columns: Ids, size: int) -> tuple[Mask, Mask]:
    """Return the rows and columns in a minimum cover of distinct edges, as masks of `size`.

    The result is the same for every maximum matching, so hosts agree on it without talking.
    """
    from scipy.sparse.csgraph import maximum_bipartite_matching  # Slow to import.

    edges = sparse.csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), (size, size))
    row_of = maximum_bipartite_matching(edges, perm_type="row")
    is_matched = np.zeros(size, dtype=bool)
    is_matched[row_of[row_of >= 0]] = True
    # Follow alternating paths from the unmatched rows. They cover columns and release rows.
    covered_rows, covered_columns = is_matched, np.zeros(size, dtype=bool)
    frontier = np.flatnonzero(~is_matched & (np.diff(edges.indptr) > 0))
    while len(frontier):
        reached = edges[frontier].indices
        reached = np.unique(reached[~covered_columns[reached]])
        covered_columns[reached] = True
        frontier = row_of[reached]
        covered_rows[frontier] = False
    return covered_rows, covered_columns
