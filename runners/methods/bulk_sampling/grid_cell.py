"""A rank's place in the 1.5D grid."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from runners.blocks.counts import Grid
from runners.graph.csr import Ids, Offsets, as_ids, where


class GridCell:
    """P ranks form a P/c × c grid, and rank (i, j) holds block i.

    A grid column holds every block once. Its ranks are consecutive, so that features, the larger
    traffic, stay inside a server where they can.
    """

    def __init__(self, rank: int, workers: Sequence[int], replication: int, block_of: Ids) -> None:
        self.rank, self.workers, self.num_workers = rank, workers, sum(workers)
        self._block_of = block_of
        self.num_blocks = self.num_workers // replication
        self.block = rank % self.num_blocks
        self.column = range(rank - self.block, rank - self.block + self.num_blocks)
        self.row = range(self.block, self.num_workers, self.num_blocks)
        server_of = Grid(workers).server_of
        self.is_far = server_of != server_of[rank]
        """Per rank, whether it is on another server."""

    @cached_property
    def block_sizes(self) -> Offsets:
        """The number of vertices in each block."""
        return np.bincount(self._block_of[self._block_of >= 0], minlength=self.num_blocks)

    def held(self) -> Ids:
        """Return the vertices of this rank's block, ascending."""
        return where(self._block_of == self.block)

    def holders(self, vertices: Ids) -> Ids:
        """Return the rank of this grid column that holds each vertex."""
        return self.column.start + self._block_of[vertices]

    def relays(self, vertices: Ids) -> Ids:
        """Return the rank of this grid row that gets each vertex's edges from its grid column."""
        blocks = self._block_of[vertices]
        grid_columns = blocks * len(self.row) // self.num_blocks
        relays = self.block + grid_columns * self.num_blocks
        return as_ids(np.where(blocks == self.block, self.rank, relays))
