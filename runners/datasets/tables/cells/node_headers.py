"""Finds where a text table of nodes or of features begins, and whether it has a header."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    ID,
    Chosen,
    Usual,
    column_numbers,
    count_roles,
    node_roles,
    plain,
)
from runners.datasets.tables.cells.headers import (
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
from runners.datasets.tables.cells.numbers import NUMBER
from runners.datasets.tables.files import is_content

_MIN_COUNTED_COLUMNS = 3


def start_of_nodes(lines: list[str], chosen: Chosen, path: Path) -> Start:
    """The table needs a header, unless it is a `.content` file or the flags give numbers."""
    given = [text for text in (chosen.id, chosen.label) if text]
    if all(map(column_numbers, given)) and (given or is_content(path)):
        return _header_or_row(lines, chosen, path)
    return _header(lines, node_roles(chosen), path)


def start_of_features(lines: list[str], ids: IdIndex, id_name: str, path: Path) -> Start:
    """The table has no header if it starts with an id or a fraction, and names no ids."""
    rows = row_lines(lines, ids)
    first, roles = steady_start(lines, rows), [ID, ((plain(id_name),),)]
    cells = cells_of(lines[first.index], first.delimiter) if rows else [""]
    is_row = cells[0] in ids or any(re.match(NUMBER, cell) and "." in cell for cell in cells)
    return first if is_row and not count_roles(cells[:1], roles) else _header(lines, roles, path)


def _header_or_row(lines: list[str], chosen: Chosen, path: Path) -> Start:
    rows = row_lines(lines, None)
    if not rows:
        raise UserError(f"{path} is empty. Give each vertex a row.")
    first, roles = steady_start(lines, rows), node_roles(Chosen())
    if header := find_header(lines, roles, 1):
        cells = cells_of(lines[header.index].lstrip("# "), header.delimiter)
        above = [cells_of(lines[i], header.delimiter) for i in rows if i < header.index]
        is_top = not any(len(row) == len(cells) and all(row[1:2]) for row in above)
        names_ids = count_roles(cells, [ID]) or count_roles(cells, roles) > 1
        id_place = column_numbers(chosen.id or "1")[0]
        has_number = any(re.match(NUMBER, cell) for cell in cells[id_place : id_place + 1])
        below = next((cells_of(lines[i], header.delimiter) for i in rows if i > header.index), [])
        if is_top and names_ids and not has_number and len(below) >= len(cells):
            return _header(lines, node_roles(chosen), path)
    cells = cells_of(lines[first.index], first.delimiter)
    # Such as --label-column 2020.
    is_named = chosen.label in cells and column_numbers(chosen.label or "")[0] >= len(cells)
    if is_named or not cells[0] or is_above_numbers(lines, rows, first.delimiter):
        return replace(first, has_header=True)
    counts = counts_up(cells, 0) or counts_up(cells, 1)
    if counts and len(cells) >= _MIN_COUNTED_COLUMNS and {chosen.id, chosen.label} <= set(cells):
        raise UserError(
            f"{path}: line {first.index + 1} only counts the columns, so it could be their names "
            "or a vertex. Start the file with a header that has `id` and `label`."
        )
    return first


def _header(lines: list[str], roles: Sequence[Usual], path: Path) -> Start:
    """Find the header: the first line with the most of the `roles`' usual names."""
    start = find_header(lines, roles, 1)
    if start is None:
        rows = [index for index, line in enumerate(lines) if line.strip(" \t,;|")]
        return start_at(lines, rows, has_header=True)
    width = len(cells_of(lines[start.index], start.delimiter))
    above: list[list[str]] = []
    for line in reversed(lines[: start.index]):
        cells = cells_of(line, start.delimiter)
        if len(cells) != width or not any(cells[1:]) or (line.startswith("#") and not above):
            break
        above.append(cells)
    full = [cells for cells in above if all(cells[1:])]
    if full and count_roles(above[-1], roles) and all(above[-1][1:]) and len(above) + width > 3:
        raise UserError(
            f"{path}: line {start.index - len(above) + 1} and line {start.index + 1} could each be "
            "the header. Call its columns `id` and `label`, and delete what is above it."
        )
    if full:
        raise UserError(
            f"{path}: line {start.index + 1} looks like the header, but the lines above it look "
            "like rows. Start the file with a header that has `id` and `label`."
        )
    return start
