"""Training a worker's learned embeddings: their optimizer, best epoch and checkpoint."""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from runners.graph.csr import Ids
from runners.settings.spec import RunSpec
from runners.step.embeddings import Embeddings
from runners.step.optimizer import built_in_optimizer


class TrainedTable:
    """Every row takes each step, also without a gradient, as those of `torch.nn.Embedding` do."""

    def __init__(self, embeddings: Embeddings, spec: RunSpec) -> None:
        self._embeddings = embeddings
        self.optimizer = built_in_optimizer(embeddings, spec)
        self.best = embeddings.table.detach().to("cpu", copy=True)
        """The rows of the epoch that is kept."""

    @property
    def nbytes(self) -> int:
        """The size of the rows, their gradients and their optimizer's state."""
        return self.optimizer.gradients.nbytes + sum(
            table.nbytes for table in self._tables().values()
        )

    def step(self) -> None:
        """Update the rows, and clear their gradients. If the table `is_lazy`, those that are not in
        use keep their values and their moments, as under `torch.optim.SparseAdam`."""
        whole, embeddings = self.optimizer, self._embeddings
        if not embeddings.is_lazy:
            whole.step()
            return
        shape, used, part = embeddings.table.shape, embeddings.in_use, copy.copy(whole)

        def taken(values: Tensor) -> Tensor:
            return values.view(shape).index_select(0, used)

        moments = whole.moments
        part.weights, part.gradients = taken(whole.weights), taken(whole.gradients)
        part.state = whole.state | {name: taken(values) for name, values in moments.items()}
        part.step()
        whole.weights.view(shape).index_copy_(0, used, part.weights)
        whole.gradients.view(shape).index_fill_(0, used, 0)
        for name, values in moments.items():
            values.view(shape).index_copy_(0, used, part.state[name])

    def keep(self) -> None:
        self.best.copy_(self._embeddings.table.detach())

    def return_to_best(self) -> None:
        self._embeddings.table.detach().copy_(self.best)

    def state(self) -> dict[str, Tensor]:
        """Return this worker's vertices, and its tables with a row for each. None is copied."""
        shape, vertices = self._embeddings.table.shape, self._embeddings.vertices
        tables = {name: table.detach().view(shape) for name, table in self._tables().items()}
        return tables | {"vertices": torch.from_numpy(vertices)}

    def restore(self, shares: Sequence[dict[str, Tensor]], num_steps: Tensor) -> None:
        """Take this worker's rows from the `state` of every worker of any cluster.

        Only rank 0 needs to have the `shares`. Collective.
        """
        for name, table in self._tables().items():
            self._embeddings.fill(table, partial(_saved_rows, shares, name))
        self.optimizer.state["step"].copy_(num_steps)

    def _tables(self) -> dict[str, Tensor]:
        return {"rows": self.optimizer.weights, "best": self.best, **self.optimizer.moments}


def _saved_rows(shares: Sequence[dict[str, Tensor]], name: str, vertices: Ids) -> Tensor:
    """Return the rows of `vertices` in the table `name`, from whichever share has each."""
    rows = shares[0][name].new_empty(len(vertices), shares[0][name].shape[1])
    for share in shares:
        if len(held := share["vertices"].numpy()):
            places = np.minimum(np.searchsorted(held, vertices), len(held) - 1)
            found = np.flatnonzero(held[places] == vertices)
            rows[found] = share[name][places[found]]
    return rows
