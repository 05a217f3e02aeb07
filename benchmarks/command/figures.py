"""Turns trials into tables of medians and ranges, and puts those between a page's markers."""

import math
import re
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import Any

import click

from benchmarks.section import Rows

_BLOCK = re.compile(r"(<!-- figures: ([\w-]+) -->\n)(?:(?!<!-- figures).)*?(<!-- end -->)", re.S)


def number(value: float, digits: int = 3) -> str:
    """Round to significant digits, but keep a number's whole part. Infinity is a missed target."""
    if math.isinf(value):
        return "never"
    if isinstance(value, int) or value == 0:
        return f"{value:,.0f}"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return f"{value:,.{max(digits - 1 - exponent, 0)}f}"


def spread(values: Sequence[Any], digits: int = 3, unit: str = "") -> str:
    """Return the median, and the range if it has any width. Of texts, return each kind."""
    if any(isinstance(value, str) for value in values):
        return "; ".join(dict.fromkeys(map(str, values)))
    middle, low, high = (number(pick(values), digits) for pick in (median_low, min, max))
    if low == high:
        return f"{middle}{unit}"
    dash = " to " if min(values) < 0 else "\N{EN DASH}"
    return f"{middle}{unit} ({low}{dash}{high})"


def table(corner: str, trials: Sequence[Rows]) -> str:
    """Return a Markdown table. Every trial must have the same cells."""
    shapes = [{label: set(cells) for label, cells in rows.items()} for rows in trials]
    if any(shape != shapes[0] for shape in shapes):
        raise click.ClickException(f"The trials of the table {corner!r} differ in their cells.")
    columns = list(dict.fromkeys(column for cells in trials[0].values() for column in cells))
    lines = [_line([corner, *columns]), "|---" * (1 + len(columns)) + "|"]
    for label, cells in trials[0].items():
        shown = {column: spread([rows[label][column] for rows in trials]) for column in cells}
        lines.append(_line([label, *(shown.get(column, "") for column in columns)]))
    return "\n".join(lines)


def markers(page: str) -> list[str]:
    return [match[2] for match in _BLOCK.finditer(page)]


def fill(page: str, blocks: Mapping[str, str]) -> str:
    """Replace the text between each pair of markers. The page must have each block once."""
    if sorted(markers(page)) != sorted(blocks):
        raise click.ClickException(
            f"A page has the markers {markers(page)}, but needs {list(blocks)}. "
            "Each is `<!-- figures: NAME -->` on a line, and ends at `<!-- end -->`."
        )
    return _BLOCK.sub(lambda match: f"{match[1]}\n{blocks[match[2]]}\n\n{match[3]}", page)


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
