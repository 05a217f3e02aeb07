"""Opens a file as the `Table` that its content and its role call for."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from runners.datasets.base.columns import Chosen
from runners.datasets.tables.cells.combined import TextParts
from runners.datasets.tables.cells.delimited import DelimitedTable
from runners.datasets.tables.cells.graph_files import open_graph_nodes
from runners.datasets.tables.cells.headers import Start
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.node_headers import start_of_features, start_of_nodes
from runners.datasets.tables.cells.parquet import ParquetTable, is_parquet
from runners.datasets.tables.cells.rows import Table
from runners.datasets.tables.files import graph_format


def open_table(
    path: Path, find_start: Callable[[list[str]], Start], ids: IdIndex | None = None
) -> Table:
    """Open Parquet or text, in one file or in a folder of parts."""
    if is_parquet(path):
        return ParquetTable(path)
    open_text = partial(DelimitedTable, find_start=find_start, ids=ids)
    return TextParts(path, open_text) if path.is_dir() else open_text(path)


def open_nodes(path: Path, chosen: Chosen) -> Table:
    if graph_format(path):
        return open_graph_nodes(path)
    return _named(open_table(path, partial(start_of_nodes, chosen=chosen, path=path)), "column")


def open_features(path: Path, ids: IdIndex, id_name: str) -> Table:
    find_start = partial(start_of_features, ids=ids, id_name=id_name, path=path)
    return _named(open_table(path, find_start, ids), "feature column")


def _named(table: Table, word: str) -> Table:
    """Name the columns of a table without a header after their numbers."""
    if not table.has_header:
        table.names = [f"{word} {column + 1}" for column in range(len(table.names))]
        table.notes.append(f"{table.path.name} has no header.")
    return table
