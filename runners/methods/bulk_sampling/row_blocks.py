"""The graph in the 1.5D layout: row blocks, each held by c ranks."""

from collections.abc import Callable

import numpy as np

from runners.comm.topology import Topology
from runners.graph.csr import CsrGraph, Ids, as_ids, places
from runners.methods.bulk_sampling.grid_cell import GridCell


class RowBlocks:
    """This rank's rows of the graph, and those of other ranks that the current bulk has read."""

    def __init__(self, graph: CsrGraph, topology: Topology, cell: GridCell) -> None:
        self._topology, self._cell, self._held = topology, cell, cell.held()
        self.adjacency = graph.without_edge_data().select(self._held)
        """A copy of this rank's rows. Other rows' edges are fetched, never read from `graph`."""
        self.end_bulk()

    def end_bulk(self) -> None:
        """Let go of the rows that were fetched."""
        self._fetched_ids = self._held[:0]
        self._fetched = CsrGraph(np.zeros(1, dtype=np.int64), self._fetched_ids)

    def select_rows(self, vertices: Ids) -> tuple[CsrGraph, Ids]:
        """Return Q·A for the Q that selects `vertices`: see `runners.sampling.bulk.RowSource`.

        Each rank of a grid row takes a share of the blocks, and the columns of the row's Q that
        fall in it. It asks the owners in its grid column for the rows that those touch. The shares
        are disjoint, so summing over the grid row is putting the pieces together. Rows that an
        earlier layer of the bulk read are not asked for again. Collective.
        """
        cell, before = self._cell, self._fetched
        distinct, rows = np.unique(vertices, return_inverse=True)
        wanted = np.setdiff1d(distinct, self._fetched_ids, assume_unique=True)
        matrix, ids = self._ask(cell.row, wanted, cell.relays(wanted), self._from_owners)
        self._fetched = CsrGraph(
            np.concatenate([before.indptr, before.num_edges + matrix.indptr[1:]]),
            np.concatenate([before.indices, matrix.indices]),
        )
        self._fetched_ids = np.concatenate([self._fetched_ids, ids])
        return self._fetched, places(self._fetched_ids, distinct)[rows]

    def _from_owners(self, wanted: Ids) -> tuple[CsrGraph, Ids]:
        cell, held = self._cell, (self.adjacency, self._held)
        return self._ask(cell.column, wanted, cell.holders(wanted), lambda _: held)

    def _ask(
        self,
        ranks: range,
        wanted: Ids,
        providers: Ids,
        provide: Callable[[Ids], tuple[CsrGraph, Ids]],
    ) -> tuple[CsrGraph, Ids]:
        """Ask each wanted row's provider among `ranks` for it, and answer what the others ask."""
        topology = self._topology
        requests = {rank: wanted[providers == rank] for rank in ranks}
        asked = topology.swap_ids(requests, ranks) | {topology.rank: requests[topology.rank]}
        matrix, ids = provide(np.unique(np.concatenate(list(asked.values()))))
        packed = {}
        for rank, vertices in asked.items():
            answer = matrix.select(places(ids, vertices))
            # A message is the rows' lengths followed by their entries.
            packed[rank] = as_ids(np.concatenate([np.diff(answer.indptr), answer.indices]))
        packed |= topology.swap_ids(packed, ranks)
        lengths = np.concatenate([packed[rank][: len(requests[rank])] for rank in ranks])
        entries = np.concatenate([packed[rank][len(requests[rank]) :] for rank in ranks])
        indptr = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
        return CsrGraph(indptr, entries), np.concatenate(list(requests.values()))
