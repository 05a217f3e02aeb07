"""Finds a text table's header, its delimiter and its comments."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from runners.datasets.base.columns import Usual, count_roles
from runners.datasets.tables.cells.id_index import IdIndex
from runners.datasets.tables.cells.numbers import NUMBER
from runners.datasets.tables.cells.rows import Hints

DELIMITERS = ("\t", ";", ",", "|", " ")
_ROWS_COMPARED = 10


@dataclass(frozen=True)
class Start:
    """Where a table begins: at its header, or else at its first row."""

    index: int
    delimiter: str
    has_header: bool = True
    note: str | None = None
    hints: Hints = field(default_factory=Hints)


def cells_of(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        line = line.replace("\t", " ").strip() if delimiter == " " else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [cell.strip() for cell in cells]
    return []


def is_comment(line: str, ids: IdIndex | None, delimiters: Sequence[str] = DELIMITERS) -> bool:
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


def row_lines(lines: list[str], ids: IdIndex | None) -> list[int]:
    """Return the indices of the lines that are neither empty nor comments."""
    filled = (index for index, line in enumerate(lines) if line.strip(" \t,;|"))
    return [index for index in filled if not is_comment(lines[index], ids)]


def counts_up(cells: list[str], start: int = 0) -> bool:
    """Whether the cells are the numbers from `start`, as in an index."""
    return cells == [str(start + place) for place in range(len(cells))]


def find_header(
    lines: list[str], roles: Sequence[Usual], min_roles: int, last: int | None = None
) -> Start | None:
    """Return the line, up to `last`, that names the most `roles`, and at least `min_roles`.

    A title may have the same words, so a line as wide as the next one wins a tie.
    """
    best, found = (0, False), None
    for delimiter in DELIMITERS:
        rows = [cells_of(line.lstrip("# "), delimiter) for line in lines]
        filled = [index for index, cells in enumerate(rows) if any(cells)]
        for index, below in zip(filled, [*filled[1:], *filled[-1:]], strict=True):
            cells = rows[index]
            if last is not None and index > last:
                break
            if delimiter == " " and any(other in lines[below] for other in "\t;|"):
                continue
            fits_below = len(cells) > 1 and len(rows[below]) == len(cells)
            score = (count_roles(cells, roles), fits_below)
            is_tie_above = score == best and found is not None and index < found.index
            if score[0] >= min_roles and (score > best or is_tie_above):
                best, found = score, Start(index, delimiter)
    return found


def is_above_numbers(lines: list[str], rows: list[int], delimiter: str) -> bool:
    """Whether there are columns of numbers below the first of `rows`, and it has a word in each.

    The first column may have no name, like pandas' index.
    """
    top, *below = (cells_of(lines[index], delimiter) for index in rows)
    columns = list(zip(top, zip(*below, strict=False), strict=False))
    if top[:1] == [""]:
        columns = columns[1:]
    heads = [head for head, cells in columns if all(re.match(NUMBER, cell) for cell in cells)]
    return bool(heads) and all(head and not re.match(NUMBER, head) for head in heads)


def steady_start(lines: list[str], rows: list[int]) -> Start:
    """Start without a header at the first of `rows`, with a delimiter that splits them alike."""
    for delimiter in DELIMITERS:
        widths = {len(cells_of(lines[index], delimiter)) for index in rows[:_ROWS_COMPARED]}
        if len(widths) == 1 and min(widths) > 1:
            return Start(rows[0], delimiter, has_header=False)
    return start_at(lines, rows, has_header=False)


def start_at(lines: list[str], rows: list[int], has_header: bool) -> Start:
    """Start the table at the first of `rows`, with the first delimiter that splits it."""
    if not rows:
        return Start(len(lines), ",", has_header)
    for delimiter in DELIMITERS:
        if sum(map(bool, cells_of(lines[rows[0]], delimiter))) > 1:
            return Start(rows[0], delimiter, has_header)
    return Start(rows[0], ",", has_header)
