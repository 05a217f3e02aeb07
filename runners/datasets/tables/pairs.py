"""Reads a table of pairs to score."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, shown
from runners.datasets.base.raw import reading
from runners.datasets.base.texts import Texts
from runners.datasets.tables.cells.rows import first_true
from runners.datasets.tables.edges.opening import ends_of, open_edges
from runners.datasets.tables.edges.sides import Vertices
from runners.graph.csr import Ids


def read_pairs(
    path: Path,
    ids: Texts | None,
    num_vertices: int,
    of_run: Chosen,
    sides: NDArray[np.uint8] | None = None,
) -> Ids:
    """Return the vertices in a table of pairs, as [2, pairs]. Without `ids`, they are numbered.

    If the usual columns do not hold ids, those that the run's flags name are tried. If the
    `sides` share ids, the sources are looked up on one side and the targets on the other.
    """
    cells = pa.array(np.arange(num_vertices) if ids is None else ids.strings())
    vertices = Vertices.of_graph(cells.cast(pa.large_string()), sides)
    try:
        return _read_pairs(path, vertices, Chosen())
    except UserError as usual:
        if not (of_run.source or of_run.target):
            raise
        try:
            return _read_pairs(path, vertices, of_run)
        except _UnknownIdError as error:
            raise (usual if isinstance(usual, _UnknownIdError) else error) from None
        except UserError:
            raise usual from None


class _UnknownIdError(UserError):
    """A row that is certainly no header has an id that the graph lacks."""


def _read_pairs(path: Path, vertices: Vertices, chosen: Chosen) -> Ids:
    with reading(path):
        table = open_edges(path, vertices.ids, chosen)
        pieces: list[Ids] = []
        ends = ends_of(table, chosen)
        for rows in table.read():
            pieces.append(vertices.find([rows.text(end) for end in ends]))
            if (row := first_true((pieces[-1] < 0).any(axis=0))) is None:
                continue
            column = ends[0] if pieces[-1][0, row] < 0 else ends[1]
            cell = shown(rows.text(column)[row].as_py())
            cause = f"{cell} is not the id of a vertex. Ids are text, and must match exactly."
            if not table.has_header and (pieces[0][:, 0] < 0).all():
                raise rows.error(row, f"{cause} A header must have `source` and `target`.")
            raise _UnknownIdError(str(rows.error(row, f"{cause} Correct it, or delete the row.")))
    if not pieces:
        raise UserError(f"{path} has no pairs. Give each pair a row, with a source and a target.")
    return np.concatenate(pieces, axis=1)
