"""Reads tables of pairs that come without a table of nodes: edges alone, and pairs to score."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, shown
from runners.datasets.base.raw import RawGraph, reading
from runners.datasets.base.texts import Texts
from runners.datasets.tables.cells.id_index import IdIndex, as_texts
from runners.datasets.tables.cells.opening import open_edges
from runners.datasets.tables.cells.rows import first_true, joined
from runners.datasets.tables.dangling import GAPS, IF_HEADER
from runners.datasets.tables.edges import ends_of, read_edges
from runners.graph.csr import Ids


def read_edges_alone(path: Path, chosen: Chosen) -> RawGraph:
    """Return the graph whose vertices are the ids in a table of edges, sorted as text."""
    with reading(path):
        table = open_edges(path, IdIndex(pa.array([], pa.large_string())), chosen)
        ends = ends_of(table, chosen)
        distinct = (compute.unique(rows.text(end)) for rows in table.read() for end in ends)
        ids = compute.unique(joined(list(distinct))).sort()
        ids = ids.filter(compute.invert(compute.is_in(ids, pa.array(GAPS))))
        if not len(ids):
            raise UserError(f"{path} has no edges. Give each edge a row.")
        table = open_edges(path, index := IdIndex(ids), chosen)
        edges = read_edges(table, index, path, chosen, typed=True)
    none, labels = np.empty(0, np.int32), np.full(len(ids), np.nan)
    graph = edges.put_into(RawGraph(none, none, None, labels, None, ids=as_texts(ids)))
    if table.has_header or np.isin(edges.ends[:, 1:], edges.ends[:, 0]).any():
        return graph
    doubt = f"{path.name}: the ids of its first edge are in no other. {IF_HEADER}"
    return replace(graph, warnings=(*graph.warnings, doubt))


def read_pairs(path: Path, ids: Texts | None, num_vertices: int, of_run: Chosen) -> Ids:
    """Return the vertices in a table of pairs, as [2, pairs]. Without `ids`, they are numbered.

    If the usual columns do not hold ids, those that the run's flags name are tried.
    """
    cells = pa.array(np.arange(num_vertices) if ids is None else ids.strings())
    index = IdIndex(cells.cast(pa.large_string()))
    try:
        return _read_pairs(path, index, Chosen())
    except UserError as usual:
        if not (of_run.source or of_run.target):
            raise
        try:
            return _read_pairs(path, index, of_run)
        except _UnknownIdError as error:
            raise (usual if isinstance(usual, _UnknownIdError) else error) from None
        except UserError:
            raise usual from None


class _UnknownIdError(UserError):
    """A row that is certainly no header has an id that the graph lacks."""


def _read_pairs(path: Path, ids: IdIndex, chosen: Chosen) -> Ids:
    with reading(path):
        table, pieces = open_edges(path, ids, chosen), list[Ids]()
        ends = ends_of(table, chosen)
        for rows in table.read():
            pieces.append(np.stack([ids.rows(rows.text(end)) for end in ends]))
            if (row := first_true((pieces[-1] < 0).any(axis=0))) is None:
                continue
            cell = shown(rows.text(ends[int(pieces[-1][0, row] >= 0)])[row].as_py())
            cause = f"{cell} is not the id of a vertex. Ids are text, and must match exactly."
            if not table.has_header and (pieces[0][:, 0] < 0).all():
                raise rows.error(row, f"{cause} A header must have `source` and `target`.")
            raise _UnknownIdError(str(rows.error(row, f"{cause} Correct it, or delete the row.")))
    if not pieces:
        raise UserError(f"{path} has no pairs. Give each pair a row, with a source and a target.")
    return np.concatenate(pieces, axis=1)
