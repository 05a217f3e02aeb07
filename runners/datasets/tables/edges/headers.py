"""Finds where a text table of edges begins, and whether it has a header."""

import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    SOURCE,
    TARGET,
    Chosen,
    column_numbers,
    count_roles,
    plain,
    shown,
)
from runners.datasets.tables.cells.headers import (
    DELIMITERS,
    Start,
    cells_of,
    counts_up,
    find_header,
    is_above_numbers,
    row_lines,
    start_at,
    steady_start,
)
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.numbers import NUMBER, is_gap
from runners.datasets.tables.cells.rows import Hints
from runners.datasets.tables.edges.end_columns import numbered_ends, twin_columns, user_and_item

_ENDS = (SOURCE, TARGET)
_MIN_ROWS_BELOW = 10


def start_of_edges(lines: list[str], ids: IdIndex, chosen: Chosen, path: Path) -> Start:
    """Find the header, which names a source and a target above every edge, or the first edge."""
    rows = row_lines(lines, ids)
    kinds = []
    while rows and _is_konect_comment(lines[rows[0]], ids):
        kinds += re.findall(r"^% *(sym|bip)\b", lines[rows.pop(0)])
    if chosen.source or chosen.target:
        start = _start_of_chosen_ends(lines, rows, ids, chosen)
    else:
        start = _start_of_usual_ends(lines, rows, ids, chosen, path)
    may_have_pandas_header = False
    if rows and start.index == 0 and not start.has_header:
        may_have_pandas_header = _counts_columns(cells_of(lines[0], start.delimiter))
    return replace(start, hints=Hints(bool(kinds), "bip" in kinds, may_have_pandas_header))


def _start_of_usual_ends(
    lines: list[str], rows: list[int], ids: IdIndex, chosen: Chosen, path: Path
) -> Start:
    first, header = start_at(lines, rows, has_header=False), find_header(lines, _ENDS, 2)
    for delimiter in (first.delimiter, *DELIMITERS):
        leading = [cells_of(lines[index], delimiter) for index in rows[:2]]
        if leading and all(_count_ids(cells[:2], ids) == 2 for cells in leading):
            first = replace(first, delimiter=delimiter)
            break
    else:
        if header is not None:
            return _checked_header(header, lines, rows, ids, path)
        has_header = _is_unusual_header(lines, rows, first.delimiter, ids)
        if has_header and chosen.is_stored_run:  # Its model has vertices for any other header.
            has_header = bool(twin_columns(cells_of(lines[first.index], first.delimiter)))
        return replace(first, has_header=has_header)
    if header is None:
        return first
    above = find_header(lines, _ENDS, 2, last=first.index)
    if above is None:
        return first
    if above.index == first.index:
        return _header_or_edge(above, first, leading, path)
    return above


def _is_konect_comment(line: str, ids: IdIndex) -> bool:
    firsts = (cells_of(line, delimiter)[:1] for delimiter in DELIMITERS)
    return line.startswith("%") and not any(_count_ids(first, ids) for first in firsts)


def _start_of_chosen_ends(lines: list[str], rows: list[int], ids: IdIndex, chosen: Chosen) -> Start:
    """Find the header that the flags name. If they are numbers, there need not be one."""
    given = (chosen.source, chosen.target)
    if names := [name for name in given if name and not column_numbers(name)]:
        roles = [((plain(name),),) for name in names]
        return find_header(lines, roles, len(roles)) or start_at(lines, rows, has_header=True)
    first, header = steady_start(lines, rows), find_header(lines, _ENDS, 2)
    start = header if header and header.index in rows else first
    above = [cells_of(lines[index], start.delimiter) for index in rows if index <= start.index]
    ends = [cell for row in above for end in numbered_ends(chosen) for cell in row[end : end + 1]]
    if not rows or _count_ids(ends, ids):
        return first
    is_header = start.has_header or _is_unusual_header(lines, rows, start.delimiter, ids)
    return replace(start, has_header=is_header)


def _is_unusual_header(lines: list[str], rows: list[int], delimiter: str, ids: IdIndex) -> bool:
    """Whether the first of `rows` is a header, though it lacks the usual names of the ends."""
    cells = cells_of(lines[rows[0]], delimiter) if rows else []
    if cells[:1] == [""] and _counts_columns(cells[1:]):  # pandas' index and unnamed columns.
        return True
    has_lone_cell_below = rows[1:] and len(cells_of(lines[rows[1]], delimiter)) < 2
    if len(cells) < 2 or has_lone_cell_below or _count_ids(cells, ids):
        return False
    has_number = any(re.match(NUMBER, cell) for cell in cells)
    if has_number or is_gap(pa.array(cells[2:3], "string")).any():
        return False
    if twin_columns(cells) or user_and_item(cells) or is_above_numbers(lines, rows, delimiter):
        return True
    # Words above ids such as u194.
    below = [cell for index in rows[1:] for cell in cells_of(lines[index], delimiter)[:2]]
    has_digits = [re.search(r"\d", cell) is not None for cell in (*cells[:2], *below)]
    return len(rows) > _MIN_ROWS_BELOW and not any(has_digits[:2]) and all(has_digits[2:])


def _counts_columns(cells: list[str]) -> bool:
    return len(cells) > 1 and counts_up(cells)


def _header_or_edge(header: Start, edge: Start, leading: list[list[str]], path: Path) -> Start:
    """Decide whether a first row is the header, when its words are also ids of vertices."""
    cells, below = leading[0], leading[-1]
    if header.delimiter != edge.delimiter or count_roles(cells[:2], _ENDS) < 2:
        return edge
    for cell, under in zip(cells[2:], below[2:], strict=False):
        if re.match(NUMBER, cell) or cell == "{}":
            return edge
        if re.match(NUMBER, under):
            return header
    is_edge_list = edge.delimiter == " " or bool({".txt", ".edgelist"} & set(path.suffixes))
    is_usual_header = {plain(cell) for cell in cells[:2]} == {"source", "target"}
    if is_usual_header and not is_edge_list:
        return replace(header, note=f"{path.name}: line {edge.index + 1} is taken as the header.")
    if is_edge_list and not is_usual_header:
        return replace(edge, note=f"{path.name}: line {edge.index + 1} is taken as an edge.")
    raise UserError(
        f"{path}: line {edge.index + 1} could be a header or an edge, as {shown(cells[0])} and "
        f"{shown(cells[1])} are also vertices. To settle it, start the file with a header that has "
        "`source_id` and `target_id`."
    )


def _checked_header(
    header: Start, lines: list[str], rows: list[int], ids: IdIndex, path: Path
) -> Start:
    """Refuse edges above `header`, which would be skipped."""
    edges = [
        index
        for index in rows
        if index < header.index
        and any(_count_ids(cells_of(lines[index], mark), ids) > 1 for mark in DELIMITERS)
    ]
    if not edges:
        return header
    doubt = f"line {edges[0] + 1} looks like an edge, but line {header.index + 1} like the header"
    fix = "Put a header with `source` and `target` at the top, and no other below."
    raise UserError(f"{path}: {doubt}. {fix}")


def _count_ids(cells: list[str], ids: IdIndex) -> int:
    return sum(cell in ids for cell in cells)
