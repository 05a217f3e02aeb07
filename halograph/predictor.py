"""A trained model in the caller's process. Only `load` imports torch."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from halograph.api import Graph, PathLike, Run, _graph_of_run, _public_errors
from runners.datasets.named.names import with_data_anchored
from runners.formats.trained_run import TrainedRun

if TYPE_CHECKING:
    from pandas import DataFrame


class Predictor:
    """What `load` returns.

    `ids` are vertices, or for a model of links or of edges' labels, pairs of them. `nodes` and
    `edges` are DataFrames with the columns of the run's tables, which join its graph for one call.
    A typed graph takes a dict of them, by type and by relation.
    """

    def __init__(self, answers: Any) -> None:
        self._answers = answers

    def predict(self, ids: Any, *, nodes: Any = None, edges: Any = None) -> "DataFrame":
        """Return the rows of `predictions.csv` for `ids`, in their order."""
        with _public_errors():
            return self._answers.table(self._answers.answer(ids, nodes, edges))

    def logits(
        self, ids: Any, *, nodes: Any = None, edges: Any = None
    ) -> NDArray[np.floating[Any]]:
        """Return the model's outputs for the rows that `predict` gives."""
        with _public_errors():
            return np.asarray(self._answers.answer(ids, nodes, edges).outputs)


def load(run: Run | PathLike, graph: Graph | PathLike | None = None) -> Predictor:
    """Load a trained run and its graph. Give that as `graph` only if it has moved."""
    with _public_errors():
        trained = TrainedRun.at(Path(run.folder if isinstance(run, Run) else run))
        place = with_data_anchored(_graph_of_run(graph, trained.record), Path.cwd())
        return Predictor(resolve_name("runners.serving.answers:Answers")(trained, place))
