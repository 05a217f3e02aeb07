"""The block of one process with the whole graph, against which methods and models are checked."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from runners.blocks.block import Rows, WholeRowBlock
from runners.comm.topology import Topology
from runners.graph.csr import CsrGraph, Ids, as_ids
from runners.kernels.adjacency import Adjacency


@dataclass(frozen=True)
class WholeGraph(WholeRowBlock):
    """Sums by `torch.sparse`, so it shares no layout, exchange or sparse kernel with a method."""

    matrix: Tensor

    @classmethod
    def of(cls, graph: CsrGraph, ids: Ids) -> "WholeGraph":
        """`ids` ascend, and all edges lie among them."""
        host = torch.device("cpu")
        edges = graph.neighbours(ids)
        weights = graph.weights_at(edges.positions())
        columns = as_ids(np.searchsorted(ids, edges.sources))
        adjacency = Adjacency(edges.indptr, columns, len(ids), host, weights)
        values = np.ones(len(columns)) if weights is None else weights.astype(np.float64)
        degrees = np.add.reduceat(values, edges.indptr[:-1])
        rows = Rows.of(ids, len(ids), Topology(0, [1], host))
        matrix = torch.sparse_coo_tensor(
            adjacency.edge_index.flip(0),
            torch.from_numpy(values),
            (len(ids),) * 2,
            check_invariants=True,
        )
        return cls(rows, rows, degrees, degrees, adjacency, matrix.coalesce())

    def sum_neighbours(self, x: Tensor) -> Tensor:
        return torch.sparse.mm(self.matrix, x.to(self.matrix.dtype)).to(x.dtype)  # type: ignore[no-any-return]
