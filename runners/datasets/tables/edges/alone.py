"""Reads a table of edges that comes without a table of nodes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, listing, shown
from runners.datasets.base.raw import RawGraph, reading
from runners.datasets.tables.cells.id_index import IdIndex, as_texts
from runners.datasets.tables.cells.rows import Table, first_repeat, matches
from runners.datasets.tables.edges.dangling import without_gaps
from runners.datasets.tables.edges.end_columns import user_and_item
from runners.datasets.tables.edges.opening import ends_of, open_edges
from runners.datasets.tables.edges.reading import read_edges
from runners.datasets.tables.edges.sides import Vertices, distinct_ids, wants_two_sides

_CODE = r"^[A-Z]{2,3}$"


def read_edges_alone(path: Path, chosen: Chosen) -> RawGraph:
    """Return the graph whose vertices are the ids in a table of edges, sorted as text.

    If the sides have ids of their own, the sources' come first.
    """
    with reading(path):
        table = open_edges(path, IdIndex(pa.array([], pa.large_string())), chosen)
        sources, targets = (vertex_names(ids, chosen) for ids in distinct_ids(table, chosen))
        if not (len(sources) and len(targets)):
            raise UserError(f"{path} has no edges. Give each edge a row.")
        all_ids = IdIndex(compute.unique(pa.concat_arrays([sources, targets])).sort())
        notes = [] if chosen.is_stored_run else check_spellings(all_ids.cells, path)
        if wants_two_sides(table, chosen) or _overlap_by_chance(table, chosen, sources, targets):
            vertices = Vertices(IdIndex(sources.sort()), IdIndex(targets.sort()))
        else:
            vertices = Vertices(all_ids)
        edges = read_edges(open_edges(path, all_ids, chosen), vertices, path, chosen)
    ids = pa.concat_arrays([vertices.ids.cells, vertices.other_side])
    none, labels = np.empty(0, np.int32), np.full(len(ids), np.nan)
    return edges.put_into(
        RawGraph(none, none, None, labels, None, ids=as_texts(ids), notes=tuple(notes))
    )


def _overlap_by_chance(table: Table, chosen: Chosen, sources: pa.Array, targets: pa.Array) -> bool:
    """Whether the columns are named after users and items, and share some of their ids.

    Columns that share all may list the edges of one kind of vertex both ways.
    """
    names = [table.names[end] for end in ends_of(table, chosen)]
    if chosen.sides or chosen.is_stored_run or not (table.has_header and user_and_item(names)):
        return False
    num_shared = len(sources.filter(compute.is_in(sources, targets)))
    return 0 < num_shared < max(len(sources), len(targets))


def vertex_names(ids: pa.Array, chosen: Chosen) -> pa.Array:
    """Leave out the gaps. `NA` is none under `--dangling add`, or among codes such as `DE`."""
    filled = ids.filter(compute.not_equal(ids, ""))
    are_codes = matches(filled, _CODE).all()
    keeps_words = chosen.dangling == "add" or (are_codes and chosen.dangling is None)
    if keeps_words and not chosen.is_stored_run:
        return filled
    return without_gaps(ids, chosen.is_stored_run)


def check_spellings(ids: pa.Array, path: Path) -> list[str]:
    """Refuse one id in two forms of Unicode, and return a note if ids differ only in case."""
    if twins := _twins(ids, compute.utf8_normalize(ids, "NFD")):
        raise UserError(
            f"{path} has the id {shown(twins[0])} in two spellings, {twins[0]!a} and {twins[1]!a}. "
            "Write it one way throughout."
        )
    if twins := _twins(ids, compute.utf8_lower(ids)):
        return [f"Ids that differ in case are different vertices, such as {listing(twins)}."]
    return []


def _twins(ids: pa.Array, normalised: pa.Array) -> list[str]:
    """Return the first two ids that are equal once `normalised`, if there are any."""
    rows = None if normalised.equals(ids) else first_repeat(normalised)
    return [] if rows is None else ids.take(list(rows)).to_pylist()
