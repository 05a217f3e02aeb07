"""The rows of `predictions.csv` for labelled edges."""

from collections.abc import Iterable

import numpy as np

from runners.graph.csr import Ids, as_ids
from runners.tasks.cells import Cell
from runners.tasks.edges.rows import edge_ends
from runners.tasks.vertices.table import PredictionTable


class EdgeTable(PredictionTable):
    """Its dataset is one of `edges_as_vertices`."""

    key_columns = ("source", "target")
    row_name, rows_name = "edge", "edges"

    def keys(self, start: int, stop: int, cell: Cell) -> list[Iterable[str]]:
        ends = edge_ends(self.dataset, as_ids(np.arange(start, stop)))
        return [map(cell, self._names(vertices)) for vertices in ends]

    def _names(self, vertices: Ids) -> Iterable[str]:
        """Without the user's ids, a vertex has its number within its type."""
        ids, schema = self.dataset.id_texts, self.dataset.schema
        assert schema is not None
        if ids is not None:
            return ids.take(vertices)
        return map(str, (vertices - schema.starts[schema.type_of(vertices)]).tolist())
