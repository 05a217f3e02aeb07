"""Training a worker's learned embeddings: their optimizer, best epoch and checkpoint."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from runners.settings.spec import RunSpec
from runners.step.embeddings import Embeddings
from runners.step.optimizer import FlatAdam


class TrainedTable:
    """Every row takes Adam's step, also without a gradient, as those of `torch.nn.Embedding` do."""

    def __init__(self, embeddings: Embeddings, spec: RunSpec) -> None:
        self._embeddings = embeddings
        self.optimizer = FlatAdam(embeddings, spec.lr, spec.weight_decay)
        self.best = embeddings.table.detach().to("cpu", copy=True)
        """The rows of the epoch that is kept."""

    @property
    def nbytes(self) -> int:
        """The size of the rows, their gradients and their optimizer's state."""
        return self.optimizer.gradients.nbytes + sum(
            table.nbytes for table in self._tables().values()
        )

    def keep(self) -> None:
        self.best.copy_(self._embeddings.table.detach())

    def return_to_best(self) -> None:
        self._embeddings.table.detach().copy_(self.best)

    def state(self) -> dict[str, Tensor]:
        return self._embeddings.saved(self._tables())

    def restore(self, shares: Iterable[dict[str, Any]], num_steps: Tensor) -> None:
        """Take this worker's rows from the `state` of every worker of any cluster."""
        self._embeddings.restore(self._tables(), shares)
        self.optimizer.state["step"].copy_(num_steps)

    def _tables(self) -> dict[str, Tensor]:
        moments = {name: self.optimizer.state[name] for name in ("mean", "mean_square")}
        return {"rows": self.optimizer.weights, "best": self.best, **moments}
