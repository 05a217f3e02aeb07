"""Opens a table of edges, and finds the columns of their ends."""

from functools import partial
from pathlib import Path

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, shown
from runners.datasets.tables.cells.graph_files import open_graph_edges
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.opening import open_table
from runners.datasets.tables.cells.rows import Table
from runners.datasets.tables.cells.text_blocks import first_bytes
from runners.datasets.tables.edges.end_columns import end_columns, numbered_ends
from runners.datasets.tables.edges.headers import start_of_edges
from runners.datasets.tables.edges.matrix_market import MatrixTable, is_matrix_market
from runners.datasets.tables.files import graph_format


def open_edges(path: Path, ids: IdIndex, chosen: Chosen) -> Table:
    if graph_format(path):
        return open_graph_edges(path)
    if is_matrix_market(path, first_bytes(path)):
        return MatrixTable(path, ids, chosen.is_stored_run)
    return open_table(path, partial(start_of_edges, ids=ids, chosen=chosen, path=path), ids)


def ends_of(table: Table, chosen: Chosen) -> tuple[int, int]:
    """Return the columns of the sources and the targets."""
    names, path = table.names, table.path
    if table.has_header:
        source, target = end_columns(names, chosen, path)
    elif not names:
        raise UserError(
            f"{path} is empty. Write it again; for a graph without edges, keep the header."
        )
    elif len(names) == 1:
        fix = "Give each edge a source and a target, under a header with those words."
        if names[0].isdecimal():
            fix += " If it counts the rows, as in OpenKE's files, delete it."
        raise UserError(
            f"{path}: its first row, {shown(names[0])}, has one cell, and no header follows. {fix}"
        )
    else:
        source, target = numbered_ends(chosen)
    if max(source, target) >= len(names):
        raise UserError(
            f"{path} has {len(names)} columns, so --source-column and --target-column take a "
            f"number from 1 to {len(names)}."
        )
    if source == target:
        raise UserError(
            f"{path}: column {source + 1} would be both source and target. Choose two columns "
            "with --source-column and --target-column."
        )
    return source, target
