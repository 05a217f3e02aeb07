"""Reads a list of the sources to recommend for."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import ID, SOURCE, Usual, listing, plain, shown
from runners.datasets.base.raw import TARGET_SIDE, reading
from runners.datasets.tables.cells.headers import Start, cells_of, find_header, row_lines
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.opening import open_table
from runners.datasets.tables.cells.rows import RowBatch, Table, first_true
from runners.datasets.tables.edges.sides import Vertices
from runners.graph.csr import Ids

_USER: Usual = (("user", "userid", "users"),)


def read_users(
    path: Path, vertices: Vertices, sides: NDArray[np.uint8] | None, end_names: Sequence[str]
) -> Ids:
    """Return the vertices in the file's order, each once.

    The file has an id a line, or is a table with a column that is named as the graph's sources are.
    """
    names = (tuple(map(plain, end_names[:1])), *SOURCE, *_USER, *ID)
    with reading(path):
        table = open_table(path, partial(_start, names=names, ids=vertices.ids), vertices.ids)
        column = _column(table, names) if table.names else 0
        pieces = [_found(rows, column, vertices, sides) for rows in table.read()]
    if not pieces:
        raise UserError(f"{path} has no ids. Give each user a line.")
    users = np.concatenate(pieces)
    return users[np.sort(np.unique(users, return_index=True)[1])]


def _start(lines: list[str], names: Usual, ids: IdIndex) -> Start:
    rows = row_lines(lines, ids)
    first_ids = (row for row in rows if any(cell in ids for cell in cells_of(lines[row], ",")[:1]))
    above_ids = next(first_ids, len(lines)) - 1
    for row in rows:
        if row <= above_ids and any(plain(lines[row]) in group for group in names):
            return Start(row, ",")
    header = find_header(lines, [names], 1, above_ids)
    if header and header.delimiter != " ":  # Ids may have spaces.
        return header
    return Start(rows[0] if rows else len(lines), ",", has_header=False)


def _column(table: Table, names: Usual) -> int:
    if len(table.names) == 1:
        return 0
    for group in names if table.has_header else ():
        found = [column for column, name in enumerate(table.names) if plain(name) in group]
        if len(found) == 1:
            return found[0]
    raise UserError(
        f"{table.path} has the columns {listing(table.names)}. Call that of the users `source`, or "
        "delete the others."
    )


def _found(rows: RowBatch, column: int, vertices: Vertices, sides: NDArray[np.uint8] | None) -> Ids:
    cells = rows.text(column)
    users = vertices.find([cells, cells])[0]
    is_target = np.zeros(len(users), bool) if sides is None else sides[users] == TARGET_SIDE
    if (row := first_true((users < 0) | is_target)) is None:
        return np.asarray(users)
    cause = "is not the id of a source" if users[row] < 0 else "is a target, not a source"
    fix = "Correct it, or delete the row."
    if row == 0 and not rows.table.has_header:
        fix += " A header must say `source`."
    raise rows.error(row, f"{shown(cells[row].as_py())} {cause}. {fix}")
