"""Reads a table of pairs to score."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    Chosen,
    WrongIdsError,
    are_same_ends,
    listing,
    plain,
    shown,
)
from runners.datasets.base.raw import reading
from runners.datasets.base.texts import Texts
from runners.datasets.tables.cells.rows import Table, first_true
from runners.datasets.tables.edges.opening import ends_of, open_edges
from runners.datasets.tables.edges.sides import Vertices, are_alike
from runners.graph.csr import Ids


def read_pairs(
    path: Path,
    ids: Texts | None,
    num_vertices: int,
    of_run: Chosen,
    sides: NDArray[np.uint8] | None = None,
    end_names: Sequence[str] = (),
) -> Ids:
    """Return the vertices in a table of pairs, as [2, pairs]. Without `ids`, they are numbered.

    The columns are those with the graph's `end_names`, or else the usual ones. If these do not
    hold ids, those that the run's flags choose are tried. If the `sides` share ids, the sources are
    looked up on one side and the targets on the other.
    """
    vertices = vertices_by_id(ids, num_vertices, sides)
    if end_names and _has_columns(path, vertices, end_names):
        return _read_pairs(path, vertices, Chosen(source=end_names[0], target=end_names[1]))
    try:
        return _read_pairs(path, vertices, Chosen(), end_names)
    except UserError as usual:
        if not (of_run.source or of_run.target):
            raise
        try:
            return _read_pairs(path, vertices, of_run)
        except WrongIdsError as error:
            raise (usual if isinstance(usual, WrongIdsError) else error) from None
        except UserError:
            raise usual from None


def vertices_by_id(ids: Texts | None, count: int, sides: NDArray[np.uint8] | None) -> Vertices:
    if ids is None:
        return Vertices.of_graph(pa.array(np.arange(count)).cast(pa.large_string()), sides)
    buffers = map(pa.py_buffer, (ids.offsets, ids.utf8))
    return Vertices.of_graph(pa.LargeStringArray.from_buffers(count, *buffers), sides)


def _has_columns(path: Path, vertices: Vertices, names: Sequence[str]) -> bool:
    """Whether the header has both `names`. Numbers and equal names could be any columns."""
    wanted = set(map(plain, names))
    if len(wanted) < 2 or any(name.isdecimal() for name in wanted):
        return False
    with reading(path):
        table = open_edges(path, vertices.ids, Chosen(source=names[0], target=names[1]))
    return wanted <= set(map(plain, table.names))


def _in_the_graphs_order(
    table: Table, ends: tuple[int, int], end_names: Sequence[str], vertices: Vertices
) -> tuple[int, int]:
    """Turn columns such as `item,user` around, and refuse names that leave the sides open."""
    names = [table.names[end] for end in ends]
    if not table.has_header or (end_names and are_same_ends(names, end_names)):
        return ends
    if end_names and are_same_ends(names[::-1], end_names) and not are_alike(*names):
        return ends[1], ends[0]
    if vertices.other_ids and not are_alike(*names):
        raise UserError(
            f"{table.path}: either of the columns {listing(names)} could hold the sources. Call "
            "them `source` and `target`."
        )
    return ends


def _read_pairs(
    path: Path, vertices: Vertices, chosen: Chosen, end_names: Sequence[str] = ()
) -> Ids:
    with reading(path):
        table = open_edges(path, vertices.ids, chosen)
        pieces: list[Ids] = []
        ends = ends_of(table, chosen)
        if not (chosen.source or chosen.target):
            ends = _in_the_graphs_order(table, ends, end_names, vertices)
        for rows in table.read():
            pieces.append(vertices.find([rows.text(end) for end in ends]))
            if (row := first_true((pieces[-1] < 0).any(axis=0))) is None:
                continue
            column = ends[0] if pieces[-1][0, row] < 0 else ends[1]
            cell = shown(rows.text(column)[row].as_py())
            cause = f"{cell} is not the id of a vertex. Ids are text, and must match exactly."
            if not table.has_header and (pieces[0][:, 0] < 0).all():
                raise rows.error(row, f"{cause} A header must have `source` and `target`.")
            raise WrongIdsError(str(rows.error(row, f"{cause} Correct it, or delete the row.")))
    if not pieces:
        raise UserError(f"{path} has no pairs. Give each pair a row, with a source and a target.")
    return np.concatenate(pieces, axis=1)
