"""One layer's edges for a server's batch, chosen on a device as the host's samplers choose them.

Every size that depends on the draw stays on the device, so nothing here makes the host wait.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from runners.base.keys import keyed_hash
from runners.kernels.base.chosen import best
from runners.kernels.subsets import draw_subsets
from runners.sampling.server_graph import ServerGraph


class LayerSample(ABC):
    """The edges into a layer's output vertices, over all of the server's workers."""

    reads: Tensor
    """[workers, vertices]: whether a worker's output rows read a vertex. Each reads itself."""
    lengths: Tensor
    """Per vertex, the number of its row's entries, if it is an output."""
    visits: Tensor
    """Per vertex, the number of entries that `edges` looks at to find those."""
    longest_row: int
    """An upper bound of `lengths`."""

    @abstractmethod
    def edges(self, rows: Tensor, num_entries: int, num_visits: int) -> Tensor:
        """Return the entries of some outputs, row by row, as positions in the server's graph.

        The numbers are the sums of `lengths` and of `visits` over `rows`.
        """


LayerSampler = Callable[[Tensor, int], LayerSample]
"""Samples for a mask of output vertices, given an upper bound of their number."""


class DrawnNeighbours(LayerSample):
    """At most `fanout` neighbours each: the draw of `runners.sampling.neighbours`."""

    def __init__(
        self, graph: ServerGraph, fanout: int, key: int, outputs: Tensor, most_outputs: int
    ) -> None:
        self.longest_row = min(fanout + 1, graph.longest_row)
        self.lengths = self.visits = graph.lengths.clamp_max(self.longest_row)
        self._outputs = vertices = graph.listed(outputs, most_outputs)
        degrees = graph.lengths[vertices] - 1
        streams = keyed_hash(graph.ids[vertices], key)
        drawn = best(draw_subsets)(degrees, streams, self.longest_row - 1)
        # The self-loop comes first, and also fills the places that a short row leaves empty.
        offsets = functional.pad(torch.where(drawn < degrees[:, None], drawn + 1, 0), (1, 0))
        self._edges = offsets.add_(graph.starts[vertices][:, None])

        places = graph.holders[vertices][:, None] * len(graph) + graph.matrix.indices[self._edges]
        self.reads = outputs.new_zeros(graph.num_workers, len(graph))
        self.reads.view(-1).index_fill_(0, places.view(-1), True)

    def edges(self, rows: Tensor, num_entries: int, num_visits: int) -> Tensor:
        firsts = torch.searchsorted(self._outputs, rows) * self.longest_row
        return self._edges.view(-1)[_ranges(firsts, self.lengths[rows], num_entries)]


class InducedNeighbours(LayerSample):
    """All neighbours that are in the mask `members`, as every output is."""

    def __init__(
        self, graph: ServerGraph, members: Tensor, lengths: Tensor, outputs: Tensor, _: int
    ) -> None:
        """`lengths` is `graph.count_neighbours(members)`, which the layers share."""
        self._graph, self._members = graph, members
        self.lengths, self.visits, self.longest_row = lengths, graph.lengths, graph.longest_row
        readers = (graph.is_held_by & outputs[:, None]).float()
        num_readers = graph.matrix.transposed.multiply(readers)
        self.reads = ((num_readers > 0) & members[:, None]).T.contiguous()

    def edges(self, rows: Tensor, num_entries: int, num_visits: int) -> Tensor:
        graph = self._graph
        edges = _ranges(graph.starts[rows], graph.lengths[rows], num_visits)
        if num_entries == num_visits:
            return edges
        is_kept = self._members[graph.matrix.indices[edges]]
        return edges[torch.nonzero_static(is_kept, size=num_entries).squeeze(1)]


def _ranges(firsts: Tensor, lengths: Tensor, total: int) -> Tensor:
    """Return the ranges that start at `firsts`, one after the other. `total` is their length."""
    shifts = firsts - (lengths.cumsum(0) - lengths)
    counting = torch.arange(total, device=firsts.device)
    return counting.add_(shifts[torch.repeat_interleave(lengths, output_size=total)])
