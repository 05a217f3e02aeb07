"""Counting the rows that travel outside the model's layers: for pairs, and learned embeddings."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runners.blocks import counts as c
from runners.blocks.counts import Counts
from runners.graph.csr import Ids
from runners.methods.workload import Schedule, Workload
from runners.settings.spec import RunSpec
from runners.step.embeddings import row_owners
from runners.tasks.pair_loss import pool_of

_NUMBERS_PER_PAIR = 26  # Indices, hashes, scores and slopes of an edge and its negative.
_COPIES_OF_TABLE = 5  # The rows, their gradients, Adam's two moments, and the best epoch's.
_COPIES_IN_A_STEP = 4  # The rows at hand and those that are picked, with their gradients.


@dataclass(frozen=True)
class TaskRows:
    """Rows that travel once per step, and whose gradients return. Arrays have one per worker."""

    width: int
    sent: NDArray[np.int64]
    received: NDArray[np.int64]
    held_numbers: NDArray[np.int64]
    num_sums: NDArray[np.int64]
    """The work, as edges of an aggregation."""
    request_bytes: int = 0
    """What crosses servers per step, to ask for the rows."""


def pair_rows(work: Workload, holders: Ids, ranks: range) -> TaskRows:
    """Count the rows of `PairLoss`, with the first epoch's pool."""
    grid, counts, context = work.grid, work.grid.no_counts(), work.context
    assert context.dataset.links is not None
    first, second = context.dataset.links.train
    scorers, pool = holders[first], pool_of(context.dataset.links.targets, context.spec.seed, 0)
    for rank in ranks:
        grid.add_rows(counts, rank, holders[work.graph.mask(second[scorers == rank])])
        grid.add_rows(counts, rank, holders[pool])
    num_pairs, num_own = (np.bincount(own, minlength=len(grid)) for own in (scorers, holders))
    num_rows, width = num_own + counts[:, c.BORROWED] + counts[:, c.RECEIVED], context.spec.n_hidden
    held = 2 * num_rows * width + _NUMBERS_PER_PAIR * num_pairs
    return TaskRows(width, counts[:, c.SENT], counts[:, c.RECEIVED], held, 4 * num_pairs)


def embedding_rows(spec: RunSpec, work: Workload, schedule: Schedule, first: Counts) -> TaskRows:
    """Count the rows of `Embeddings.lookup`, from the counts of the `first` layer."""
    grid, width = work.grid, spec.learned_embeddings or 0
    owners = row_owners(spec, work.owners_under(spec), len(grid))
    num_own, num_used = np.bincount(owners, minlength=len(grid)), first[:, c.ROWS_IN]
    held = (_COPIES_OF_TABLE * num_own + _COPIES_IN_A_STEP * num_used) * width
    sent, received = first[:, c.LENT], first[:, c.FOREIGN]
    # Each new batch sends every peer a count, and the ids that it wants from there.
    asking = 8 * (grid.server_of[:, None] != grid.server_of).sum() + 4 * received.sum()
    asking *= 1 if schedule.num_steps > 1 else schedule.samplings_per_step
    return TaskRows(width, sent, received, held, 2 * (num_own + num_used), int(asking))
