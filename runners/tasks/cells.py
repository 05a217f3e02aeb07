"""Users' ids and names as cells of a CSV file, which a spreadsheet must not take for formulas."""

import re
from collections.abc import Callable

import numpy as np

from runners.datasets.loaded import Dataset

Cell = Callable[[str], str]
"""Turns a user's text into a CSV cell."""

_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_FORMULA = re.compile(r"[=@]|[-+](?!\d+(\.\d+)?\Z)")


def first_formula(dataset: Dataset, names: list[str]) -> str | None:
    """Return an id or a name that a spreadsheet would compute instead of showing it."""
    suspects, ids = list(names), dataset.id_texts
    if ids is not None:
        rows = np.flatnonzero(np.isin(ids.utf8[ids.offsets[:-1]], list(b"=@+-")))
        suspects += (ids.strings(row, row + 1)[0] for row in map(int, rows))
    return next(filter(_FORMULA.match, suspects), None)


def quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text


def never_a_formula(text: str) -> str:
    return quoted("'" + text if _FORMULA.match(text) else text)
