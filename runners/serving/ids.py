"""From the caller's ids to vertices."""

from functools import cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runners.datasets.base.texts import Texts
from runners.datasets.loaded import Dataset
from runners.datasets.tables.edges.sides import Vertices
from runners.datasets.tables.pairs import vertices_by_id
from runners.graph.csr import Ids, as_ids

UNKNOWN = -1


class KnownIds:
    """The ids of a run's graph, by type. A graph without types has the one type 0."""

    def __init__(self, dataset: Dataset) -> None:
        self._texts, schema = dataset.id_texts, dataset.schema
        self._starts = schema.starts if schema else np.array([0, len(dataset.split)])
        of_table = dataset.cache.open(dataset.prepared.labels).get("sides")
        self.sides: NDArray[np.uint8] | None = dataset.links.sides if dataset.links else of_table
        if schema:  # Its types tell the sides apart.
            self.sides = None
        self._index = cache(self._new_index)

    @property
    def is_shared_by_sides(self) -> bool:
        return self._index(0).other_ids is not None

    def find(self, vertex_type: int, cells: pa.Array, end: int | None = None) -> Ids:
        """Return the vertices, or `UNKNOWN`. Of two sides with the same ids, `end` chooses the
        sources' (0) or the targets' (1). Without it, the graph's first vertex with the id wins."""
        index = self._index(vertex_type)
        if index.other_ids is None:
            found = index.ids.rows(cells)
        else:
            both = index.find([cells, cells])
            first = np.where(both.min(axis=0) < 0, both.max(axis=0), both.min(axis=0))
            found = first if end is None else both[end]
        return as_ids(np.where(found < 0, UNKNOWN, found + self._starts[vertex_type]))

    def names(self, vertex_type: int, vertices: Ids) -> list[str]:
        if self._texts:
            return self._texts.take(vertices)
        return list(map(str, (vertices - self._starts[vertex_type]).tolist()))

    def _new_index(self, vertex_type: int) -> Vertices:
        start, stop = self._starts[vertex_type : vertex_type + 2].tolist()
        texts = self._texts and Texts(self._texts.offsets[start : stop + 1], self._texts.utf8)
        return vertices_by_id(texts, stop - start, self.sides)
