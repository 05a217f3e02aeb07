"""Counting one layer's rows and edges on every worker, as `layout` would lay them out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from runners.graph.csr import Ids, Neighbours, where

Counts = NDArray[np.int64]
"""[workers, the columns below], or a stack of those."""

NUM_COLUMNS = 10
ROWS_IN, ROWS_OUT, EDGES, BORROWED, SENT, RECEIVED, ROUNDS_INSIDE, ROUNDS_ACROSS = range(8)
"""Rows are BORROWED inside a server, and SENT and RECEIVED between servers. A round is one
exchange that every worker waits for."""
FOREIGN, LENT = 8, 9
"""FOREIGN input rows are those that a worker holds for another server, and LENT ones those that
other servers hold for it. In the first layer, their learned embeddings cross servers."""

_ROWS_AT_ONCE = 1 << 13


@dataclass(frozen=True)
class Grid:
    workers: Sequence[int]
    """The number of workers on each server."""

    @cached_property
    def server_of(self) -> Ids:
        return np.repeat(np.arange(len(self.workers), dtype=np.int32), self.workers)

    def __len__(self) -> int:
        return sum(self.workers)

    def ranks(self, server: int) -> range:
        return range(sum(self.workers[:server]), sum(self.workers[: server + 1]))

    def no_counts(self) -> Counts:
        return np.zeros((len(self), NUM_COLUMNS), dtype=np.int64)

    def add_rows(self, counts: Counts, rank: int, holders: Ids, outward: bool = False) -> None:
        """Count a row that `rank` gets from each of `holders`, or sends them if `outward`."""
        per_peer = np.bincount(holders, minlength=len(self))
        per_peer[rank] = 0
        is_near = self.server_of == self.server_of[rank]
        local_column, peer_column = (SENT, RECEIVED) if outward else (RECEIVED, SENT)
        counts[rank, BORROWED] += per_peer[is_near].sum()
        counts[rank, local_column] += per_peer[~is_near].sum()
        counts[~is_near, peer_column] += per_peer[~is_near]

    def add_copies(self, counts: Counts, holders: Ids, owners: Ids) -> None:
        """Count input rows that `holders` have, and whose vertices belong to `owners`."""
        is_foreign = self.server_of[holders] != self.server_of[owners]
        for column, ranks in ((FOREIGN, holders), (LENT, owners)):
            counts[:, column] += np.bincount(ranks[is_foreign], minlength=len(self))


def halo_layer(
    grid: Grid, neighbours: Neighbours, outputs: Ids, holders: Ids
) -> tuple[Counts, Ids]:
    """Return the counts and the input vertices of a layer with a halo exchange.

    Each worker computes the `outputs` that it holds, and fetches their neighbours from the holders.
    """
    counts, is_input = grid.no_counts(), np.zeros(len(holders), dtype=bool)
    computers = holders[outputs]
    for rank in np.flatnonzero(np.bincount(computers)).tolist():
        rows = outputs[computers == rank]
        is_read = np.zeros_like(is_input)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            sources = neighbours(rows[start : start + _ROWS_AT_ONCE]).sources
            is_read[sources] = True
            counts[rank, EDGES] += len(sources)
        counts[rank, ROWS_OUT] = len(rows)
        grid.add_rows(counts, rank, holders[is_read])
        is_input |= is_read
    counts[:, ROWS_IN] = np.bincount(holders[is_input], minlength=len(grid))
    if counts[:, SENT].any():
        counts[:, ROUNDS_ACROSS] = 1
    else:
        counts[:, ROUNDS_INSIDE] = counts[:, BORROWED] > 0
    return counts, where(is_input)


def server_layers(
    grid: Grid, samplers: Sequence[Neighbours], targets: Ids, holders: Ids, owners: Ids
) -> list[Counts]:
    """Count a layer per sampler, from the top down, for a server that computes all it needs."""
    layers, settled = list[Counts](), None
    for sampler in samplers:
        if sampler != settled:
            counts, inputs = halo_layer(grid, sampler, targets, holders)
            grid.add_copies(counts, holders[inputs], owners[inputs])
            # If it added no row, the next layer with this sampler is the same.
            settled = sampler if len(inputs) == len(targets) else None
            targets = inputs
        layers.append(counts)
    return layers
