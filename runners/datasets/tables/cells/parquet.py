"""Reads a Parquet file, or a folder of them, as a `Table`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow import dataset, parquet

from runners.base import events
from runners.datasets.base.limits import require_room
from runners.datasets.tables.cells.rows import CELLS_PER_BATCH, RowBatch, Table
from runners.datasets.tables.cells.text_blocks import first_bytes
from runners.datasets.tables.files import part_files


def is_parquet(path: Path) -> bool:
    first = part_files(path)[0]
    return first_bytes(first).startswith(b"PAR1") or first.suffix.lower() in (".parquet", ".pq")


class ParquetTable(Table):
    """In a folder, a subfolder such as `split=train` gives its rows a column."""

    def __init__(self, path: Path) -> None:
        files = part_files(path)
        self._size = sum(file.stat().st_size for file in files)
        self._parts = dataset.dataset(
            list(map(str, files)),
            format="parquet",
            partitioning="hive" if path.is_dir() else None,
            partition_base_dir=str(path),
        )
        # pyarrow would take the first part's columns for all, and drop the others'.
        schemas = [self._parts.schema, *map(parquet.read_schema, files[1:])]
        self._parts = self._parts.replace_schema(
            pa.unify_schemas(schemas, promote_options="permissive") if files[1:] else schemas[0]
        )
        super().__init__(path, [name.strip() for name in self._parts.schema.names])
        self._num_rows = num_rows = self._parts.count_rows()
        require_room(4 * num_rows * len(self.names), f"{path}, with {num_rows:,} rows,")

    def read(self) -> Iterator[RowBatch]:
        progress, done = events.Progress(self.path.name, self._size), 0
        batch_size = max(CELLS_PER_BATCH // max(len(self.names), 16), 1024)
        batches = self._parts.to_batches(
            batch_size=batch_size, batch_readahead=1, fragment_readahead=1, use_threads=False
        )
        for batch in filter(len, batches):
            batch.validate(full=True)
            columns = [
                column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
                for column in batch.columns
            ]
            yield RowBatch(self, columns, partial(_place, done))
            done += len(batch)
            progress.update(self._size * done // max(self._num_rows, done))


def _place(num_before: int, row: int) -> str:
    return f"row {num_before + row + 1}"
