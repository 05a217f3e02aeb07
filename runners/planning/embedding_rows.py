"""Counting the rows of learned embeddings, which travel outside the model's layers."""

import numpy as np

from runners.blocks import counts as c
from runners.blocks.counts import Counts
from runners.methods.workload import Schedule, Workload
from runners.models.input_widths import learned_width
from runners.settings.spec import RunSpec
from runners.step.embeddings import table_owners
from runners.tasks.base import ExtraRows

_COPIES_OF_TABLE = 5  # The rows, their gradients, Adam's two moments, and the best epoch's.
_COPIES_IN_A_STEP = 4  # The rows at hand and those that are picked, with their gradients.


def embedding_rows(spec: RunSpec, work: Workload, schedule: Schedule, first: Counts) -> ExtraRows:
    """Count the rows of `Embeddings.lookup`, from the counts of the `first` layer."""
    grid, schema = work.grid, work.context.dataset.schema
    width = learned_width(spec, schema)
    owners = table_owners(spec, schema, work.owners_under(spec), len(grid))
    has_row = owners >= 0
    num_local, num_used = np.bincount(owners[has_row], minlength=len(grid)), first[:, c.ROWS_IN]
    held = (_COPIES_OF_TABLE * num_local + _COPIES_IN_A_STEP * num_used) * width
    # As if the vertices with rows were copied as often as the others.
    sent, received = (first[:, [c.LENT, c.FOREIGN]].T * has_row.mean()).astype(np.int64)
    # Each new batch sends every peer a count, and the ids that it wants from there.
    asking = 8 * (grid.server_of[:, None] != grid.server_of).sum() + 4 * received.sum()
    asking *= schedule.samplings_per_step
    return ExtraRows(width, sent, received, held, 2 * (num_local + num_used), int(asking), True)
