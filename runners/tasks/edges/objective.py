"""The loss of labelled edges, on the whole graph and in minibatches."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from runners.blocks import counts as c
from runners.blocks.counts import Grid
from runners.context import Context
from runners.graph.csr import Ids
from runners.kernels.base.host import upload
from runners.models.base import Model
from runners.tasks.base import ExtraRows, Objective, OutputRanks
from runners.tasks.edges.decoder import EdgeDecoder
from runners.tasks.edges.rows import edge_ends, edge_features
from runners.tasks.pairs import EndRows
from runners.tasks.vertices.labelling import Criterion

_NUMBERS_PER_EDGE = 6  # Its ends' places and its label, as int64.
_SUMS_PER_EDGE = 32  # The decoder's work, forward and backward, as edges of an aggregation.


class EdgeOutputs:
    """Computes the outputs of this worker's `edges`, given those of the vertices that it has
    `held`. Collective over the ranks that have outputs."""

    def __init__(
        self, context: Context, model: Model, edges: Ids, held: Ids, outputs: OutputRanks
    ) -> None:
        assert isinstance(model.decoder, EdgeDecoder)
        dataset, topology, self._decoder = context.dataset, context.topology, model.decoder
        ends, effects = edge_ends(dataset, edges), model.decoder.effects
        self._ends = EndRows(topology, held, ends, outputs)
        offsets = effects.of_edges(dataset, ends) if effects else None
        self._offsets = None if offsets is None else upload(offsets, topology.device)
        self._features = upload(edge_features(dataset)[edges], topology.device)

    def __call__(self, outputs: Tensor) -> Tensor:
        rows = self._ends.fetch(outputs)
        found: Tensor = self._decoder.beside(rows)(rows, self._ends.places, self._features)
        return found if self._offsets is None else found + self._offsets


@dataclass(frozen=True)
class EdgeObjective(Objective):
    vertices: Ids
    of_edges: EdgeOutputs
    targets: Tensor
    num_in_step: int
    criterion: Criterion

    def loss(self, outputs: Tensor, epoch: int) -> Tensor:
        return self.criterion.loss(self.of_edges(outputs), self.targets, self.num_in_step)


def count_rows(
    ends: Ids, grid: Grid, outputs: OutputRanks, width: int, edge_width: int
) -> ExtraRows:
    """Count the rows that are fetched for the edges of `ends`, which each hold `edge_width`
    numbers beside them."""
    holders, counts = outputs.holders, grid.no_counts()
    scorers = holders[ends[0]]
    for rank in outputs.ranks:
        grid.add_rows(counts, rank, holders[np.unique(ends[1, scorers == rank])])
    num_edges = np.bincount(scorers, minlength=len(grid))
    num_fetched = counts[:, c.BORROWED] + counts[:, c.RECEIVED]
    num_rows = np.bincount(holders, minlength=len(grid)) + num_fetched
    held = 2 * num_rows * width + (_NUMBERS_PER_EDGE + edge_width) * num_edges
    sent, received = counts[:, c.SENT], counts[:, c.RECEIVED]
    return ExtraRows(width, sent, received, held, _SUMS_PER_EDGE * num_edges)
