"""Reads the tables of nodes and edges, and perhaps a file of features, into one graph."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, WrongIdsError, shown
from runners.datasets.base.limits import require_vertices
from runners.datasets.base.raw import RawGraph, reading
from runners.datasets.tables.cells.combined import WithMoreRows
from runners.datasets.tables.cells.id_index import IdIndex, as_texts
from runners.datasets.tables.cells.opening import open_nodes
from runners.datasets.tables.cells.rows import Table, first_repeat
from runners.datasets.tables.edges.alone import read_edges_alone
from runners.datasets.tables.edges.opening import open_edges
from runners.datasets.tables.edges.reading import read_edges
from runners.datasets.tables.edges.sides import vertices_of_nodes
from runners.datasets.tables.feature_files import read_matrix, with_feature_table
from runners.datasets.tables.files import graph_format, is_content
from runners.datasets.tables.id_column import check_other_ids, is_id_in_doubt, second_choice
from runners.datasets.tables.node_columns import NodeColumns, node_columns
from runners.datasets.tables.nodes import read_nodes


def read_tables(files: list[Path], chosen: Chosen) -> RawGraph:
    if len(files) == 1 and not graph_format(files[0]):
        return read_edges_alone(files[0], chosen)
    if len(files) == 1:  # It holds both the nodes and the edges.
        files = 2 * files
    try:
        return _read_with_nodes(files, chosen)
    except WrongIdsError as error:
        with reading(files[0]):
            table = open_nodes(files[0], chosen)
            column = second_choice(table, _layout(table, _without_features(chosen), False), chosen)
        if column is None:
            raise
        try:
            return _read_with_nodes(files, replace(chosen, id=column))
        except WrongIdsError:
            raise error from None


def _without_features(chosen: Chosen) -> Chosen:
    return replace(chosen, features="none", category=None, scale=None)


def _read_with_nodes(files: list[Path], chosen: Chosen) -> RawGraph:
    nodes_file, edges_file, *features_files = files
    # Features from another file, or for vertices that the edges add, need all the ids first.
    reads_twice = bool(features_files) or chosen.dangling == "add" or chosen.sides == 2
    first = _without_features(chosen) if reads_twice else chosen
    with reading(nodes_file):
        table = open_nodes(nodes_file, chosen)
        layout = _layout(table, first, has_matrix=False)
        ids, nodes = read_nodes(table, layout, None, first)
        require_vertices(len(ids), nodes_file)
        if len(compute.unique(ids)) < len(ids):
            raise repeated_id(open_nodes(nodes_file, chosen), ids)
    with reading(edges_file):
        index = IdIndex(ids)
        vertices = vertices_of_nodes(edges_file, index, nodes_file, table.names[layout.id], chosen)
        edges = read_edges(open_edges(edges_file, index, chosen), vertices, nodes_file, chosen)
    if is_id_in_doubt(table, layout, edges.end_names, chosen):
        with reading(nodes_file):
            check_other_ids(open_nodes(nodes_file, chosen), layout, index, edges)
    if reads_twice:
        # The other side's ids get a mark, so that they match no id in the file of features.
        added = pa.concat_arrays([_marked(vertices.other_side), edges.added])
        index = IdIndex(pa.concat_arrays([ids, added])) if len(added) else index
        with reading(nodes_file):
            nodes = _with_features(nodes_file, features_files, index, added, chosen)
        all_ids = pa.concat_arrays([ids, vertices.other_side, edges.added])
        nodes = replace(nodes, ids=as_texts(all_ids))
    return edges.put_into(nodes)


def _marked(ids: pa.Array) -> pa.Array:
    return compute.utf8_replace_slice(ids, 0, 0, "other side: ")


def _layout(table: Table, chosen: Chosen, has_matrix: bool) -> NodeColumns:
    if not table.has_header:
        last = str(len(table.names)) if is_content(table.path) else None
        chosen = replace(chosen, id=chosen.id or "1", label=chosen.label or last)
    return node_columns(table.names, chosen, table.path, has_matrix)


def _with_features(
    nodes_file: Path, features_files: list[Path], ids: IdIndex, added: pa.Array, chosen: Chosen
) -> RawGraph:
    """Read the nodes again, with the `added` ids and the file of features, if there is one."""
    table, matrix = open_nodes(nodes_file, chosen), None
    layout = _layout(table, replace(chosen, features="none"), has_matrix=False)
    table = WithMoreRows(table, layout.id, added)
    for path in features_files:
        with reading(path):
            if (matrix := read_matrix(path, ids, len(added), nodes_file)) is None:
                table, layout = with_feature_table(table, layout, path, ids, chosen, len(added))
    if matrix is not None or not features_files:
        layout = _layout(table, chosen, has_matrix=matrix is not None)
    return read_nodes(table, layout, matrix, chosen)[1]


def repeated_id(table: Table, ids: pa.Array) -> UserError:
    """Return the error for the first repeated id. It rereads the table for the line numbers."""
    repeat = first_repeat(ids)
    assert repeat is not None
    places, start = [], 0
    for rows in table.read():
        places += [rows.place(row - start) for row in repeat if 0 <= row - start < len(rows)]
        start += len(rows)
        if len(places) == len(repeat):
            break
    return WrongIdsError(
        f"{table.path}, {places[1]}: the id {shown(ids[repeat[0]].as_py())} is also in "
        f"{places[0]}. Give each vertex one row, or choose other ids with --id-column."
    )
