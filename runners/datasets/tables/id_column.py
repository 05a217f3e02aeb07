"""Checks that the nodes' ids were taken from the column that the edges refer to.

pandas' index and a column of numeric ids often hold the same numbers in another order. Every edge
then finds its ends in both, and the wrong column scrambles the graph.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    ID,
    Chosen,
    count_roles,
    is_called_id,
    is_unnamed,
    kind_of,
    shown,
)
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.rows import Table, as_text, joined
from runners.datasets.tables.edges.reading import Edges
from runners.datasets.tables.edges.sides import members_of
from runners.datasets.tables.node_columns import NodeColumns, named_id_column

_MIN_SHARE_FOUND = 0.9  # Not all, since either reading may leave a few edges dangling.
_CELLS_SCREENED = 200


def second_choice(table: Table, layout: NodeColumns, chosen: Chosen) -> str | None:
    """Return a column such as `user_id` to try, if the ids came from a less certain one."""
    if chosen.id or not table.has_header or _has_certain_name(table, layout):
        return None
    column = named_id_column(table.names, layout.labels)
    return None if column is None or column == layout.id else table.names[column]


def is_id_in_doubt(
    table: Table, layout: NodeColumns, end_names: Sequence[str], chosen: Chosen
) -> bool:
    if chosen.id or chosen.is_stored_run or not table.has_header:
        return False
    return bool(_other_columns(table, layout, end_names))


def check_other_ids(table: Table, layout: NodeColumns, ids: IdIndex, edges: Edges) -> None:
    """Refuse a second column that has the ids of the edges' ends, but in other rows."""
    num_vertices = max(len(ids.cells), int(edges.ends.max(initial=0)) + 1)
    is_end = np.logical_or(*members_of(edges.ends, num_vertices))[: len(ids.cells)]
    pieces: dict[int, list[pa.Array]] = {}
    for rows in table.read():
        if not pieces:
            others = _other_columns(table, layout, edges.end_names)
            pieces = {column: [] for column in others if _may_be_ids(rows.columns[column], ids)}
        if not pieces:
            return
        for column, collected in pieces.items():
            collected.append(rows.text(column))
    for column, collected in pieces.items():
        cells = joined(collected)
        found = ids.rows(cells)
        is_known = found >= 0
        is_moved = (found != np.arange(len(found)))[is_known].any()
        fits_edges = is_end[found[is_known]].sum() > _MIN_SHARE_FOUND * is_end.sum()
        if is_moved and fits_edges and len(compute.unique(cells)) == len(cells):
            first, second = (_as_flag(table, column) for column in (layout.id, column))
            raise UserError(
                f"{table.path}: the columns {first} and {second} both have the ids that the edges "
                f"name, but in different rows. Give --id-column {second} or --id-column {first}."
            )


def _has_certain_name(table: Table, layout: NodeColumns) -> bool:
    return count_roles([table.names[layout.id]], [ID[:2]]) > 0


def _other_columns(table: Table, layout: NodeColumns, end_names: Sequence[str]) -> list[int]:
    """Return the columns that may be the ids. Beside an id by name, those named like an end."""
    others = [c for c in range(len(table.names)) if c != layout.id and c not in layout.labels]
    kinds = list(filter(None, map(kind_of, end_names)))
    if kind_of(table.names[layout.id]) in kinds:
        return []
    if _has_certain_name(table, layout) or is_called_id(table.names[layout.id]):
        return [column for column in others if kind_of(table.names[column]) in kinds]
    return others


def _may_be_ids(cells: pa.Array, ids: IdIndex) -> bool:
    if pa.types.is_nested(cells.type) or "binary" in str(cells.type):
        return False
    sample = as_text(cells[:_CELLS_SCREENED])
    return len(compute.unique(sample)) == len(sample) and bool((ids.rows(sample) >= 0).any())


def _as_flag(table: Table, column: int) -> str:
    name = table.names[column]
    return str(column + 1) if is_unnamed(name) else shown(name)
