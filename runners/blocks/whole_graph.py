"""The block of one process with the whole graph, against which methods and models are checked."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from runners.blocks.block import Rows, WholeRowBlock
from runners.blocks.typed_edges import TypedEdges
from runners.comm.topology import Topology
from runners.datasets.loaded import View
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

    @classmethod
    def of_view(cls, view: View, ids: Ids) -> "WholeGraph":
        """Do as `of` does, with the relations and edges' features of a typed graph."""
        block, positions = cls.of(view.graph, ids), view.graph.neighbours(ids).positions()
        assert isinstance(block.adjacency, Adjacency)
        return replace(block, typed_edges=TypedEdges.of(view, ids, block.adjacency, positions))

    def sum_relations(
        self, x: Tensor, weights: Tensor, is_mean: bool, onto: Tensor | None = None
    ) -> Tensor:
        assert self.typed_edges is not None
        ends, edge_weights = self.adjacency.edge_index.flip(0), self.typed_edges.weights
        values = np.ones(ends.shape[1]) if edge_weights is None else edge_weights.astype(np.float64)
        total = x.new_zeros(len(x), weights.shape[1], dtype=torch.float64)
        for relation, weight in enumerate(weights):
            entries = np.flatnonzero(self.typed_edges.relations == relation)
            shares, rows = values[entries], ends[0, entries].numpy()
            shares = shares / np.bincount(rows, shares)[rows] if is_mean else shares
            matrix = torch.sparse_coo_tensor(
                ends[:, entries], torch.from_numpy(shares), self.matrix.shape, check_invariants=True
            )
            total = total + torch.sparse.mm(matrix, x.double()) @ weight.double().T
        return total.to(x.dtype) if onto is None else onto.add_(total.to(x.dtype))

    def sum_neighbours(self, x: Tensor) -> Tensor:
        return torch.sparse.mm(self.matrix, x.to(self.matrix.dtype)).to(x.dtype)  # type: ignore[no-any-return]
