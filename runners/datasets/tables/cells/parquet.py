"""Reads a Parquet file as a `Table`."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from runners.base import events
from runners.datasets.base.limits import require_memory
from runners.datasets.tables.cells.rows import Rows

_CELLS_PER_BATCH = 1 << 20


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


class ParquetTable:
    has_header, delimiter = True, ""

    def __init__(self, path: Path) -> None:
        self.path, self._file = path, parquet.ParquetFile(path)
        self.names = [name.strip() for name in self._file.schema_arrow.names]
        self.notes: list[str] = []
        self.warnings: list[str] = []
        num_rows = self._file.metadata.num_rows
        require_memory(4 * num_rows * len(self.names), f"{path}, with {num_rows:,} rows,")

    def read(self) -> Iterator[Rows]:
        size, num_rows, done = self.path.stat().st_size, self._file.metadata.num_rows, 0
        progress = events.Progress(self.path.name, size)
        batch_size = max(_CELLS_PER_BATCH // max(len(self.names), 16), 1024)
        for batch in self._file.iter_batches(batch_size, use_threads=False):
            batch.validate(full=True)
            columns = [
                column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
                for column in batch.columns
            ]
            yield Rows(self, columns, partial(_place, done))
            done += len(batch)
            progress.update(size * done // max(num_rows, done, 1))


def _place(num_before: int, row: int) -> str:
    return f"row {num_before + row + 1}"
