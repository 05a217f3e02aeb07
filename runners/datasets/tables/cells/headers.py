"""Finds a text table's header and delimiter, its comments, and where a table of edges begins."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    SOURCE,
    TARGET,
    Chosen,
    Usual,
    column_numbers,
    count_roles,
    numbered_ends,
    plain,
    shown,
    twin_columns,
)
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.numbers import NUMBER

_DELIMITERS = ("\t", ";", ",", "|", " ")
_ENDS = (SOURCE, TARGET)
_ROWS_COMPARED = 10


@dataclass(frozen=True)
class Start:
    """Where a table begins: at its header, or else at its first row."""

    index: int
    delimiter: str
    has_header: bool = True
    warning: str | None = None


def cells_of(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        line = line.replace("\t", " ").strip() if delimiter == " " else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]
    return []


def is_comment(line: str, ids: IdIndex | None, delimiters: Sequence[str] = _DELIMITERS) -> bool:
    """Whether the line starts with a `#` that is not part of an id."""
    if not line.lstrip().startswith("#"):
        return False
    if ids is None or not ids.hashtags:
        return True
    for delimiter in delimiters:
        first, second, *_ = *cells_of(line, delimiter), "", ""
        if first in ids.hashtags and (first != "#" or second in ids):
            return False
        # An edge from a hashtag that is no vertex is an error, unlike an edge commented out.
        if re.fullmatch(r"#[^\s#]\S*", first) and second in ids and first[1:] not in ids:
            return False
    return True


def start_of_edges(lines: list[str], ids: IdIndex, chosen: Chosen, path: Path) -> Start:
    """Find the header, which names a source and a target above every edge, or the first edge."""
    rows = [i for i, line in enumerate(lines) if line.strip(" \t,;|") and not is_comment(line, ids)]
    while rows and _is_konect_comment(lines[rows[0]], ids):
        if re.match(r"% *bip\b", lines[rows.pop(0)]):
            raise UserError(
                f"{path} is bipartite: its sources and its targets each count from 1, so one id "
                "would be two vertices. Give the two kinds different ids, and delete its % lines."
            )
    if chosen.source or chosen.target:
        return _start_of_chosen_ends(lines, rows, ids, chosen)
    first, header = start_at(lines, rows, has_header=False), find_header(lines, _ENDS, 2)
    for delimiter in (first.delimiter, *_DELIMITERS):
        leading = [cells_of(lines[index], delimiter) for index in rows[:2]]
        if leading and all(_count_ids(cells[:2], ids) == 2 for cells in leading):
            first = replace(first, delimiter=delimiter)
            break
    else:
        if header is not None:
            return _checked_header(header, lines, rows, ids, path)
        cells = cells_of(lines[first.index], first.delimiter) if rows else []
        return replace(first, has_header=bool(twin_columns(cells)) and not _count_ids(cells, ids))
    if header is None:
        return replace(first, warning=_pandas_header_warning(leading[0], first, path))
    above = find_header(lines, _ENDS, 2, last=first.index)
    if above is None:
        return first
    if above.index == first.index:
        return _header_or_edge(above, first, leading, path)
    return above


def _is_konect_comment(line: str, ids: IdIndex) -> bool:
    firsts = (cells_of(line, delimiter)[:1] for delimiter in _DELIMITERS)
    return line.startswith("%") and not any(_count_ids(own, ids) for own in firsts)


def _start_of_chosen_ends(lines: list[str], rows: list[int], ids: IdIndex, chosen: Chosen) -> Start:
    """Find the header that the flags name. If they are numbers, there need not be one."""
    given = (chosen.source, chosen.target)
    if names := [own for own in given if own and not column_numbers(own)]:
        roles = [((plain(name),),) for name in names]
        return find_header(lines, roles, len(roles)) or start_at(lines, rows, has_header=True)
    first, header = steady_start(lines, rows), find_header(lines, _ENDS, 2)
    start = header if header and header.index in rows else first
    above = [cells_of(lines[index], start.delimiter) for index in rows if index <= start.index]
    ends = [cell for own in above for end in numbered_ends(chosen) for cell in own[end : end + 1]]
    if not rows or _count_ids(ends, ids):
        return first
    is_header = twin_columns(above[-1]) or is_above_numbers(lines, rows, start.delimiter)
    return replace(start, has_header=start.has_header or bool(is_header))


def _pandas_header_warning(cells: list[str], start: Start, path: Path) -> str | None:
    """Return a warning if the first edge may be `0,1`, pandas' header for unnamed columns."""
    if start.index or start.delimiter == " " or cells != list(map(str, range(len(cells)))):
        return None
    return (
        f"{path.name}: line 1 is taken as an edge from 0 to 1, but pandas also writes such a "
        "header. To settle it, start the file with a header that has `source` and `target`."
    )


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
    doubt = (
        f"line {edge.index + 1} could be a header or an edge, as {shown(cells[0])} and "
        f"{shown(cells[1])} are also vertices"
    )
    fix = "To settle it, start the file with a header that has `source_id` and `target_id`."
    if {plain(cell) for cell in cells[:2]} == {"source", "target"}:
        return replace(header, warning=f"{path.name}: {doubt}. It is taken as a header. {fix}")
    if edge.delimiter == " " or {".txt", ".edgelist"} & set(path.suffixes):
        return replace(edge, warning=f"{path.name}: {doubt}. It is taken as an edge. {fix}")
    raise UserError(f"{path}: {doubt}. {fix}")


def _checked_header(
    header: Start, lines: list[str], rows: list[int], ids: IdIndex, path: Path
) -> Start:
    """Refuse edges above `header`, which would be skipped. A title with ids gets a warning."""
    width = len(cells_of(lines[header.index].lstrip("# "), header.delimiter))
    edges = [
        index
        for index in rows
        if index < header.index
        and any(_count_ids(cells_of(lines[index], own), ids) > 1 for own in _DELIMITERS)
    ]
    if not edges:
        return header
    doubt = f"line {edges[0] + 1} looks like an edge, but line {header.index + 1} like the header"
    fix = "Put a header with `source` and `target` at the top, and no other below."
    if len(edges) > 1 or len(cells_of(lines[edges[0]], header.delimiter)) == width:
        raise UserError(f"{path}: {doubt}. {fix}")
    return replace(header, warning=f"{path.name}: {doubt}, so it was skipped. {fix}")


def _count_ids(cells: list[str], ids: IdIndex) -> int:
    return sum(cell in ids for cell in cells)


def find_header(
    lines: list[str], roles: Sequence[Usual], min_roles: int, last: int | None = None
) -> Start | None:
    """Return the line, up to `last`, that names the most `roles`, and at least `min_roles`.

    A title may have the same words, so a line as wide as the next one wins a tie.
    """
    best, found = (0, False), None
    for delimiter in _DELIMITERS:
        rows = [cells_of(line.lstrip("# "), delimiter) for line in lines]
        filled = [index for index, cells in enumerate(rows) if any(cells)]
        for index, below in zip(filled, [*filled[1:], *filled[-1:]], strict=True):
            cells = rows[index]
            if last is not None and index > last:
                break
            if delimiter == " " and any(other in lines[below] for other in "\t;|"):
                continue
            score = (count_roles(cells, roles), len(cells) > 1 and len(rows[below]) == len(cells))
            is_tie_above = score == best and found is not None and index < found.index
            if score[0] >= min_roles and (score > best or is_tie_above):
                best, found = score, Start(index, delimiter)
    return found


def is_above_numbers(lines: list[str], rows: list[int], delimiter: str) -> bool:
    """Whether there are columns of numbers below the first of `rows`, and it has a word in each."""
    top, *below = (cells_of(lines[index], delimiter) for index in rows)
    columns = zip(top, zip(*below, strict=False), strict=False)
    heads = [head for head, cells in columns if all(re.match(NUMBER, cell) for cell in cells)]
    return bool(heads) and all(head and not re.match(NUMBER, head) for head in heads)


def steady_start(lines: list[str], rows: list[int]) -> Start:
    """Start without a header at the first of `rows`, with a delimiter that splits them alike."""
    for delimiter in _DELIMITERS:
        widths = {len(cells_of(lines[index], delimiter)) for index in rows[:_ROWS_COMPARED]}
        if len(widths) == 1 and min(widths) > 1:
            return Start(rows[0], delimiter, has_header=False)
    return start_at(lines, rows, has_header=False)


def start_at(lines: list[str], rows: list[int], has_header: bool) -> Start:
    """Start the table at the first of `rows`, with the first delimiter that splits it."""
    if not rows:
        return Start(len(lines), ",", has_header)
    splitting = (d for d in _DELIMITERS if sum(map(bool, cells_of(lines[rows[0]], d))) > 1)
    return Start(rows[0], next(splitting, ","), has_header)
