"""Reads a Matrix Market file as a `Table` of edges: an entry's row is its source."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import io, sparse

from runners.base.errors import UserError
from runners.datasets.base.limits import require_memory, require_vertices
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.rows import CELLS_PER_BATCH, RowBatch, Table

_BYTES_PER_ENTRY = 32  # Two indices and a value, mirrored.


def is_matrix_market(path: Path, start: bytes) -> bool:
    return ".mtx" in path.suffixes[-2:] or re.match(rb"%%?MatrixMarket", start) is not None


class MatrixTable(Table):
    def __init__(self, path: Path, ids: IdIndex, is_stored_run: bool) -> None:
        size, width, num_entries, _, field, symmetry = io.mminfo(path)
        if size != width:
            raise UserError(
                f"{path} is a matrix of {size:,} by {width:,}. The edges' matrix must be square, "
                "with a row and a column for each vertex."
            )
        if field == "complex":
            raise UserError(f"{path} holds complex numbers. Save it as a real or pattern matrix.")
        require_vertices(size, path)
        require_memory(_BYTES_PER_ENTRY * num_entries, f"{path}, with {num_entries:,} entries,")
        if len(ids.cells) != size and "0" in ids and not is_stored_run:
            raise UserError(
                f"{path} has {size:,} rows, which it counts from 1, but there are "
                f"{len(ids.cells):,} nodes, one with the id 0. So its index 1 could be the id 0 or "
                "1. Save the matrix with a row and a column for each node."
            )
        weight = [] if field == "pattern" else ["weight"]
        super().__init__(path, ["source", "target", *weight])
        if symmetry != "general":
            self.notes.append(
                f"{path.name} is {symmetry}, so each entry counts in both directions."
            )
        self._ids = self._id_of_each_index(size, ids)

    def read(self) -> Iterator[RowBatch]:
        matrix = sparse.coo_array(io.mmread(self.path))
        for start in range(0, matrix.nnz, CELLS_PER_BATCH):
            batch = slice(start, start + CELLS_PER_BATCH)
            rows, columns = matrix.row[batch], matrix.col[batch]
            cells = [self._ids.take(rows), self._ids.take(columns), pa.array(matrix.data[batch])]
            yield RowBatch(self, cells[: len(self.names)], partial(_place, rows, columns))

    def _id_of_each_index(self, size: int, ids: IdIndex) -> pa.Array:
        """Take the indices for ids, unless the nodes have a row for each under other ids."""
        numbers = pa.array(np.arange(size + 1)).cast(pa.string())
        if len(ids.cells) != size or (ids.rows(numbers[1:]) >= 0).all():
            return numbers[1:]
        if (ids.rows(numbers[:-1]) >= 0).all():
            self.notes.append(f"{self.path.name} counts from 1, so its index 1 is the id '0'.")
            return numbers[:-1]
        self.notes.append(f"The rows of {self.path.name} are in the order of the nodes' rows.")
        return ids.cells


def _place(rows: np.ndarray, columns: np.ndarray, entry: int) -> str:
    return f"entry ({rows[entry] + 1}, {columns[entry] + 1})"
