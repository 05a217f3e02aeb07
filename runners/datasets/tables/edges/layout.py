"""Checks that a table is a list of edges with its ends where they were taken to be.

Without a header, the first two columns are only a guess. Naming the ends with --source-column and
--target-column settles every doubt here.
"""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.base.errors import UserError
from runners.base.spilling import blocks, count_by_blocks
from runners.datasets.base.columns import (
    PARTS,
    SOURCE,
    TARGET,
    count_roles,
    is_unnamed,
    listing,
    shown,
    words_of,
)
from runners.datasets.tables.cells.headers import counts_up
from runners.datasets.tables.cells.id_index import INTEGER, as_integers
from runners.datasets.tables.cells.numbers import NUMBER
from runners.datasets.tables.cells.rows import RowBatch, Table, matches
from runners.datasets.tables.edges.end_columns import twin_columns
from runners.datasets.tables.edges.sides import members_of
from runners.datasets.tables.edges.times import look_like_times

_NAME_THE_ENDS = "--source-column and --target-column"
_AS_IT_IS = "--source-column 1 --target-column 2"
_IF_EDGE = f"If it is an edge, give {_AS_IT_IS}."
_HEADER_WORDS = PARTS | {"user", "item"}
_MIN_IDS = 10
_IDS_PER_RELATION = 5
_ROWS_COMPARED = 100_000


def check_width(table: Table) -> None:
    """Refuse a table without a header of which most cells would go unused."""
    if (width := len(table.names)) > 2 * 3:  # An edge has at most three: its ends, and a weight.
        raise UserError(
            f"{table.path} has no header and {width:,} columns, of which most would go unused. If "
            "it is an adjacency matrix, save it as Matrix Market (scipy.io.mmwrite). If it has a "
            "column for each edge, transpose it. If each row is an edge, give the numbers of its "
            f"ends with {_NAME_THE_ENDS}."
        )


def check_third_column(rows: RowBatch) -> None:
    """Refuse a table without a header whose third column may be an end."""
    columns = [as_integers(rows.text(c)[:_ROWS_COMPARED]) for c in range(len(rows.columns))]
    first, second, third, *others = (set(compute.unique(cells).to_pylist()) for cells in columns)
    if look_like_times(columns[2]) or columns[2][0].as_py().startswith("{"):
        return
    are_numbers = matches(columns[2], NUMBER).all()
    are_integers = matches(columns[2], INTEGER).all()
    are_many = len(third) > _MIN_IDS and (are_integers or not are_numbers)
    are_ids = len(third & first.union(second, *others)) > len(third) / 2
    if are_numbers:  # Small counts are also ids, but there are few of them.
        are_ids &= len(third) > max(_MIN_IDS, min(len(first), len(second)) / 2)
        has_relations = len(third) > _IDS_PER_RELATION * len(second)
    else:
        has_relations = len(third) > 2 * min(len(first), len(second))
    if are_many and any(counts_up(columns[0].to_pylist(), start) for start in (0, 1)):
        doubt, ends = "its first column counts the rows, like an index", (2, 3)
    elif are_many and has_relations:
        doubt = "it looks like triples of head, relation and tail"
        ends = (1, 3) if len(first) > len(second) else (2, 3)
    elif are_ids:
        doubt = "its third column also holds ids, as in triples or an adjacency list"
        ends = (1, 3) if len(third & first) > len(third & second) else (2, 3)
    else:
        return
    raise UserError(
        f"{rows.table.path} has no header, and {doubt}. Say which columns are the ends: perhaps "
        f"--source-column {ends[0]} --target-column {ends[1]}, or else {_AS_IT_IS}."
    )


def check_first_row(rows: RowBatch, ends: NDArray[np.int32], num_listed: int) -> None:
    """Refuse a first row of numbers that may be a header. See `check_first_ids`."""
    first, others = ends[:, :1], ends[:, 1:]
    cells = [rows.text(column)[0].as_py() for column in range(2)]
    if (first < 0).any() or not others.size:
        return
    if rows.table.hints.may_have_pandas_header and _may_be_header(rows.table, ends, num_listed):
        raise rows.error(
            0,
            "this could be an edge from 0 to 1, or the header that pandas gives unnamed columns. "
            f"If it is the header, give --source-column 0 --target-column 1. {_IF_EDGE}",
        )
    counts_edges = cells[1] == str(others.shape[1]) and cells[0].isdecimal()
    if counts_edges and int(cells[0]) >= _num_distinct(others):
        raise rows.error(
            0, f"this looks like the numbers of vertices and edges. If so, delete it. {_IF_EDGE}"
        )


def check_first_ids(
    rows: RowBatch,
    columns: tuple[int, int],
    ends: NDArray[np.int32],
    num_listed: int,
    are_chosen: bool,
) -> None:
    """Refuse a first row that may be a header, as its ids are nowhere else.

    `num_listed` vertices have a row among the nodes. Columns that `are_chosen` by their numbers may
    still have a header, but only its words can tell then.
    """
    first, others = ends[:, 0], ends[:, 1:]
    if (first < num_listed).any() or not others.size or _has_any(others, first):
        return
    if any(_is_numbered_like_others(rows.text(column)) for column in columns):
        return
    cells = [rows.text(column)[0].as_py() for column in columns]
    if not are_chosen or _HEADER_WORDS.intersection(words_of(" ".join(cells))):
        fix = "If it is an edge, put a header above it." if are_chosen else _IF_EDGE
        raise rows.error(
            0,
            f"{listing(cells)} are in no other edge, so this could be a header. If so, give its "
            f"names to {_NAME_THE_ENDS}. {fix}",
        )


def check_id_columns(table: Table, columns: tuple[int, int], ends: NDArray[np.int32]) -> None:
    """Refuse an end that was taken for its name, such as `order_id`, if it is the rows' key."""
    names = [table.names[column] for column in columns]
    has_others = sum(not is_unnamed(name) for name in table.names) > len(columns)
    if not has_others or twin_columns(names) or count_roles(names, (SOURCE, TARGET)) == 2:
        return
    for name, vertices in zip(names, ends, strict=True):
        if _num_distinct(vertices[None]) == len(vertices) > _MIN_IDS:
            raise UserError(
                f"{table.path}: the column {shown(name)} differs in every row, so it may name the "
                f"edges and not their ends. Name the ends with {_NAME_THE_ENDS}."
            )


def check_edges_left(table: Table, ends: NDArray[np.int32]) -> None:
    """Refuse a table of which most rows give no edge. An unknown end is -1."""
    num_unknown = count_by_blocks(lambda u, v: (u < 0) | (v < 0), *ends)
    num_loops = count_by_blocks(lambda u, v: (u == v) & (u >= 0), *ends)
    if num_unknown + num_loops > ends.shape[1] / 2:
        cause = "join a vertex to itself" if num_loops > num_unknown else "have an unknown id"
        raise UserError(
            f"{table.path}: {max(num_loops, num_unknown):,} of its {ends.shape[1]:,} rows {cause}, "
            f"so most edges would be dropped. Name the right columns with {_NAME_THE_ENDS}, or "
            "the same ones if that is meant."
        )


def _may_be_header(table: Table, ends: NDArray[np.int32], num_listed: int) -> bool:
    """Whether the other edges leave it open that the first, from 0 to 1, is pandas' header."""
    edge, others = ends[:, :1], ends[:, 1:]
    if table.delimiter == " ":  # Very many edge lists start like that, and very few of pandas'.
        return bool((edge >= num_listed).all() and not _has_any(others, edge))
    a, b = edge[:, 0]
    return not count_by_blocks(lambda u, v: ((u == a) & (v == b)) | ((u == b) & (v == a)), *others)


def _has_any(ends: NDArray[np.int32], vertices: NDArray[np.int32]) -> bool:
    return any(np.isin(ends[:, block], vertices).any() for block in blocks(ends.shape[1]))


def _num_distinct(ends: NDArray[np.int32]) -> int:
    """Count the vertices among `ends`, and the unknown -1 as one more."""
    return int(members_of(ends, int(ends.max(initial=0)) + 2).any(axis=0).sum())


def _is_numbered_like_others(cells: pa.Array) -> bool:
    """Whether the first cell differs from another only in its digits, as u194 does from u6."""
    shapes = compute.replace_substring_regex(cells[:_ROWS_COMPARED], r"\d+", "0").to_pylist()
    return re.search(r"\d", shapes[0]) is not None and shapes[0] in shapes[1:]
