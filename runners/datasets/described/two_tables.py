"""Describes the plain tables of nodes and edges, if the edges have features or labels."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import compute

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen, plain
from runners.datasets.base.raw import reading
from runners.datasets.base.typed import ONLY_RELATION, ONLY_TYPE, RawTyped, Reverse
from runners.datasets.described import layouts
from runners.datasets.described.description import Description, EdgeEntry, NodeEntry
from runners.datasets.described.keys import scan
from runners.datasets.described.reading import read_described
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.edges.opening import ends_of, open_edges
from runners.datasets.tables.edges.sides import check_one_side, vertices_of_nodes
from runners.datasets.tables.files import graph_format

_SIDES = ("source", "target")


def read_two_tables(files: list[Path], chosen: Chosen) -> RawTyped:
    """`files` are the nodes, the edges and perhaps the features; or the edges alone."""
    if graph_format(files[0]):
        raise UserError(
            f"{files[0]}: only tables can give edges features or labels. Save its nodes and its "
            "edges as CSV."
        )
    edges_file = files[:2][-1]
    chosen, edge_categories = _sort_categories(chosen)
    nodes = _node_entry(files, chosen) if len(files) > 1 else None
    ids, id_name = IdIndex(layouts.NO_IDS), ""
    if nodes is not None:
        with reading(files[0]):
            table = layouts.open_node_table(nodes)
            column = layouts.id_column(table, nodes)
            ids, id_name = IdIndex(scan(table, chosen, column, [], None).ids), table.names[column]
    with reading(edges_file):
        of_edges = replace(_edge_flags(edges_file, ids, chosen), category=edge_categories)
        with_ends = replace(chosen, source=of_edges.source, target=of_edges.target)
        if chosen.sides is None:
            _check_one_side(edges_file, ids, with_ends)
        listed_end = None
        if chosen.sides == 2 and nodes is not None:
            vertices = vertices_of_nodes(edges_file, ids, files[0], id_name, with_ends)
            listed_end = 1 - vertices.other_end if vertices.other_ids else None
    if chosen.sides == 2 and (nodes is None or listed_end is not None):
        types = [NodeEntry(name) for name in _SIDES]
        if nodes is not None and listed_end is not None:
            types[listed_end] = replace(nodes, name=_SIDES[listed_end])
    else:
        types = [nodes or NodeEntry(ONLY_TYPE)]
    # A labelled edge keeps its direction. Others are two-way, as in a graph of bare edges.
    reverse = Reverse.ADDED if chosen.edge_label or len(types) > 1 else Reverse.SAME
    edges = EdgeEntry(ONLY_RELATION, edges_file, types[0].name, types[-1].name, of_edges, reverse)
    return read_described(Description(None, tuple(types), (edges,)), chosen)


def _sort_categories(chosen: Chosen) -> tuple[Chosen, str | None]:
    """Take the columns that `--edge-feature-columns` names out of `--category-columns`."""
    features = set(map(plain, (chosen.edge_features or "").split(",")))
    words = chosen.category.split(",") if chosen.category else []
    of_nodes = ",".join(word for word in words if plain(word) not in features)
    of_edges = ",".join(word for word in words if plain(word) in features)
    return replace(chosen, category=of_nodes or None), of_edges or None


def _node_entry(files: list[Path], chosen: Chosen) -> NodeEntry:
    flags = Chosen(chosen.id, features=chosen.features, category=chosen.category)
    flags = replace(flags, scale=chosen.scale)
    if not chosen.edge_label:
        flags = replace(flags, label=chosen.label, split=chosen.split)
        flags = replace(flags, unlabelled=chosen.unlabelled, label_bin=chosen.label_bin)
    return NodeEntry(ONLY_TYPE, files[0], flags, files[2] if files[2:] else None)


def _edge_flags(path: Path, ids: IdIndex, chosen: Chosen) -> Chosen:
    """Return the flags as the table of edges takes them, with both ends named."""
    flags = Chosen(features=chosen.edge_features, source=chosen.source, target=chosen.target)
    flags = replace(flags, weight=chosen.weight, dangling=chosen.dangling, time=chosen.time)
    if chosen.edge_label:
        flags = replace(
            flags, label=chosen.edge_label, split=chosen.edge_split, edge_known=chosen.edge_known
        )
        flags = replace(flags, unlabelled=chosen.unlabelled, label_bin=chosen.label_bin)
    table = open_edges(path, ids, chosen)
    if table.has_header:  # A prediction does without times, if this raises `MissingLabelError`.
        layouts.time_column(table, flags)
    source, target = (
        table.names[column] if table.has_header else str(column + 1)
        for column in layouts.end_columns(table, replace(flags, sides=chosen.sides))
    )
    return replace(flags, source=source, target=target)


def _check_one_side(path: Path, ids: IdIndex, chosen: Chosen) -> None:
    table = open_edges(path, ids, chosen)
    columns = scan(table, chosen, None, list(ends_of(table, chosen)), None).keys
    everyone = IdIndex(compute.unique(pa.concat_arrays([column.distinct for column in columns])))
    ends = np.stack([everyone.rows(column.distinct)[column.codes] for column in columns])
    check_one_side(table, [column.name for column in columns], ends, everyone.cells, chosen)
