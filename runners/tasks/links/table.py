"""The rows of `predictions.csv` for pairs, with the user's own ids."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from runners.context import Context
from runners.datasets.base.texts import Texts
from runners.formats.records import RunFiles
from runners.graph.csr import Ids
from runners.tasks.base import Array
from runners.tasks.cells import Cell, first_formula
from runners.tasks.outputs import table_writer

_LINES_AT_ONCE = 20_000


class PairTable:
    """A line has a source, a target, some more columns and a score. Only rank 0's is written."""

    def __init__(
        self, ids: Texts | None, write: Callable[[Callable[[Cell], str]], None] | None
    ) -> None:
        self._ids, self._write = ids, write

    @classmethod
    @contextmanager
    def writing(
        cls, files: RunFiles, context: Context, more: tuple[str, ...] = ()
    ) -> Iterator["PairTable"]:
        if context.topology.rank != 0:
            yield cls(None, None)
            return
        header, ids = ",".join(["source", "target", *more, "score"]), context.dataset.id_texts
        with table_writer(files, header + "\n", first_formula(context.dataset, [])) as write:
            yield cls(ids, write)

    def add(self, pairs: Ids, scores: Array, *more: object) -> None:
        """Each of `more` is a column's values, or one value for all of these pairs."""
        if self._write is None:
            return
        columns = np.broadcast_arrays(*pairs, *map(np.asarray, more), scores)
        for start in range(0, len(scores), _LINES_AT_ONCE):
            piece = [column[start : start + _LINES_AT_ONCE] for column in columns]
            self._write(partial(self._lines, piece))

    def _lines(self, columns: list[Array], cell: Cell) -> str:
        sources, targets, *more, scores = columns
        rows = zip(
            self._cells(sources, cell),
            self._cells(targets, cell),
            *(map(str, column.tolist()) for column in more),
            (f"{score:.9g}" for score in scores.tolist()),
            strict=True,
        )
        return "".join(",".join(row) + "\n" for row in rows)

    def _cells(self, vertices: Ids, cell: Cell) -> list[str]:
        if self._ids is None:
            return list(map(str, vertices.tolist()))
        distinct, places = np.unique(vertices, return_inverse=True)
        cells = list(map(cell, self._ids.take(distinct)))
        return [cells[place] for place in places.tolist()]
