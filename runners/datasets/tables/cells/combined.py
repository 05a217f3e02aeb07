"""Tables that add rows or columns to another while it is read."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from runners.base.errors import UserError
from runners.datasets.base.columns import listing
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.rows import CELLS_PER_BATCH, RowBatch, Table
from runners.datasets.tables.files import part_files


class TableWrapper(Table):
    """Starts with the attributes of `table`, and shares its notes."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.path, self.names, self.notes = table.path, table.names, table.notes
        self.delimiter, self.has_header, self.hints = table.delimiter, table.has_header, table.hints

    @property
    def _batch_size(self) -> int:
        return max(CELLS_PER_BATCH // len(self.names), 1)


class TextParts(TableWrapper):
    """A folder of text files with the same columns, as Spark and Dask write a table."""

    def __init__(self, folder: Path, open_part: Callable[[Path], Table]) -> None:
        self._files, self._open_part = part_files(folder), open_part
        if nested := [file for file in self._files if file.parent != folder]:
            raise UserError(
                f"{folder} has text in subfolders, such as {nested[0].parent.name}. Save the table "
                "as Parquet, or without partitions."
            )
        super().__init__(open_part(self._files[0]))
        self.path = folder

    def read(self) -> Iterator[RowBatch]:
        columns = _columns_of(self._table)
        for file in self._files:
            part = self._table if file == self._files[0] else self._open_part(file)
            if _columns_of(part) != columns:
                raise UserError(
                    f"{file} starts with {listing(part.names)}, unlike {self._files[0].name}. Give "
                    "all parts the same columns, and either all or none a header."
                )
            part.names, part.pads_short_rows = self.names, self.pads_short_rows
            yield from part.read()


def _columns_of(table: Table) -> list[str] | int:
    return table.names if table.has_header else len(table.names)


class WithMoreRows(TableWrapper):
    """`table`, and then a row for each of `ids` in which all other cells are gaps."""

    def __init__(self, table: Table, id_column: int, ids: pa.Array) -> None:
        super().__init__(table)
        self._id, self._ids = id_column, ids

    def read(self) -> Iterator[RowBatch]:
        kinds = []
        for rows in self._table.read():
            kinds = [column.type for column in rows.columns]
            yield RowBatch(self, rows.columns, rows.place)
        for start in range(0, len(self._ids), self._batch_size):
            ids = self._ids[start : start + self._batch_size].cast(pa.string())
            columns = [pa.nulls(len(ids), kind) for kind in kinds]
            columns[self._id] = ids
            yield RowBatch(self, columns, lambda _: "a vertex that only the edges name")


class WithMoreColumns(TableWrapper):
    """`table`, and beside each row the `cells` of `other` that have its id, or else gaps.

    `cells` has whole columns by their numbers in `other`, and `ids` the id of each of their rows.
    """

    def __init__(
        self, table: Table, id_column: int, other: Table, ids: IdIndex, cells: dict[int, pa.Array]
    ) -> None:
        super().__init__(table)
        self._id, self._other, self._ids, self._cells = id_column, other, ids, list(cells.values())
        self.names = [*table.names, *(other.names[column] for column in cells)]
        self.delimiter = other.delimiter  # It says how to read the features' numbers.

    def read(self) -> Iterator[RowBatch]:
        for rows in self._table.read():
            found = self._ids.rows(rows.text(self._id))
            for start in range(0, len(rows), self._batch_size):
                batch = slice(start, start + self._batch_size)
                places = pa.array(found[batch], mask=found[batch] < 0)
                columns = [column[batch] for column in rows.columns]
                columns += [column.take(places) for column in self._cells]
                yield RowBatch(self, columns, partial(self._place, rows, start))

    def _place(self, rows: RowBatch, start: int, row: int) -> str:
        return f"{rows.place(start + row)}, or its row in {self._other.path.name}"
