"""The part of the graph that a server's batches can reach, on a worker's device."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from runners.graph.csr import SELF_LOOP_WEIGHT, CsrGraph, Ids, as_ids
from runners.kernels.base.host import upload
from runners.kernels.device_sparse import DeviceMatrix
from runners.sampling.subgraphs import InducedSubgraph


class ServerGraph:
    """The subgraph on some vertices, which are numbered anew, worker by worker.

    A row starts with its self-loop, and keeps the order of the whole graph's row. One more vertex,
    `spare`, has no other edge: it fills up the lists whose true length the host does not know.
    """

    def __init__(
        self, graph: CsrGraph, vertices: Ids, holders: Ids, num_workers: int, device: torch.device
    ) -> None:
        """`holders` says which of the server's workers, from 0, holds each of `vertices`."""
        order = np.argsort(holders, kind="stable")
        vertices, holders = as_ids(vertices[order]), holders[order]
        self.device, self.spare = device, len(vertices)
        self.vertices = vertices
        """The global ids, on the host."""
        self.bounds: list[int] = np.searchsorted(holders, np.arange(num_workers + 1)).tolist()
        """Worker w holds the vertices from `bounds[w]` to `bounds[w + 1]`."""
        self.numbers = np.full(graph.num_vertices, self.spare, np.int32)
        """Each global id's number here, on the host."""
        self.numbers[vertices] = np.arange(len(vertices))

        edges = InducedSubgraph(graph, graph.mask(vertices)).neighbours(vertices)
        weights = graph.weights_at(edges.positions())
        indptr = np.append(edges.indptr, edges.indptr[-1] + 1)
        indices = np.append(self.numbers[edges.sources], np.int32(self.spare))
        self.matrix = DeviceMatrix.of(indptr, indices, None, self.spare + 1, device)
        self.weights = None
        if weights is not None:
            self.weights = upload(np.append(weights, np.float32(SELF_LOOP_WEIGHT)), device)
        self.longest_row = int(np.diff(indptr).max())
        self.starts, self.lengths = upload(indptr[:-1], device), upload(np.diff(indptr), device)

        self.ids = self.per_vertex(vertices.astype(np.int64))
        self.holders = self.per_vertex(holders.astype(np.int64))
        self.whole_lengths = self.per_vertex(graph.degrees(vertices))
        self.weighted_degrees = self.per_vertex(graph.weighted_degrees(vertices).astype(np.float64))

    def __len__(self) -> int:
        return self.spare + 1

    @property
    def num_workers(self) -> int:
        return len(self.bounds) - 1

    def per_vertex(self, values: np.ndarray) -> Tensor:
        """Upload a value for each of `vertices`, and a zero for the spare one."""
        return upload(np.append(values, np.zeros(1, values.dtype)), self.device)

    def numbers_of(self, vertices: Ids) -> Tensor:
        """Upload the numbers that some global ids have here."""
        return upload(self.numbers[vertices].astype(np.int64), self.device)

    def listed(self, mask: Tensor, length: int) -> Tensor:
        """Return the vertices in `mask`, ascending, and then the spare one up to `length`."""
        return torch.nonzero_static(mask, size=length, fill_value=self.spare).squeeze(1)

    def mask(self, vertices: Tensor) -> Tensor:
        members = torch.zeros(len(self), dtype=torch.bool, device=self.device)
        return members.index_fill_(0, vertices, True)

    def count_neighbours(self, members: Tensor) -> Tensor:
        """Return how many of each row's entries, its self-loop too, are in the mask `members`."""
        return self.matrix.multiply(members[:, None].double())[:, 0].long()

    @cached_property
    def is_held_by(self) -> Tensor:
        """[vertices, workers]"""
        return self.holders[:, None] == torch.arange(self.num_workers, device=self.device)
