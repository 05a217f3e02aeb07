"""Parses cells as dates."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import product

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from runners.datasets.tables.cells.rows import matches

_ISO = r"\d{4}[-/]\d\d?[-/]\d\d?([T ]\d.*)?|\d{4}-\d\d"
DATE = (
    rf"^({_ISO}|(\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d?/\d\d?/\d\d|\d\d?[- ][A-Za-z]{{3,9}}[- ]\d{{2,4}}"
    r"|[A-Za-z]{3,9} \d\d?,? \d{4})( \d.*)?)$"
)
"""What looks like a date, perhaps with a time."""

_DAYS: dict[bool | None, tuple[str, ...]] = {
    True: ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"),
    False: ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"),
    None: (
        *("%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y"),
        *("%Y-%m-%d", "%Y/%m/%d"),
        *("%b %d, %Y", "%B %d, %Y", "%b %d %Y", "%B %d %Y"),
    ),
}
_CLOCKS = (" %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %I:%M:%S.%f %p")
_TIMES = ("", *(clock + zone for zone in ("", "%z", " %z") for clock in _CLOCKS))
_UTC = r" ?(UTC|GMT)$"
_MAX_FORMATS = 8


def read_days(cells: pa.Array, day_first: bool) -> NDArray[np.float64]:
    """Return each cell's days since 1970 in UTC, or NaN. `day_first` says what 01/02/2024 is."""
    import pandas as pd  # It is slow to import.

    coded = compute.dictionary_encode(cells)
    texts = pd.Series(
        compute.replace_substring_regex(coded.dictionary, _UTC, "").to_pylist(), dtype=object
    )
    days = np.full(len(texts), np.nan)
    is_unread = matches(coded.dictionary, DATE)
    # A column may mix a few formats. Each round takes that of the first cell that is left.
    for _ in range(_MAX_FORMATS):
        left = np.flatnonzero(is_unread)
        if not len(left):
            break
        is_unread[left[0]] = False
        if format_ := next(_formats(texts[left[0]], day_first), None):
            times = pd.to_datetime(texts[left], format=format_, errors="coerce", utc=True)
            exact = times.dt.tz_localize(None).to_numpy().astype("datetime64[us]")
            days[left] = (exact - np.datetime64(0, "us")) / np.timedelta64(1, "D")
            is_unread &= np.isnan(days)
    return days.take(np.asarray(coded.indices))


def has_order(cells: pa.Array) -> bool:
    """Whether some dates start with either the day or the month."""
    return bool(matches(cells, r"^\d\d?[-/]\d\d?[-/]").any())


def _formats(cell: str, day_first: bool) -> Iterator[str]:
    if re.fullmatch(_ISO, cell) and not cell.upper().endswith(("AM", "PM")):
        yield "ISO8601"
    for day, time in product(_DAYS[day_first] + _DAYS[None], _TIMES):
        with suppress(ValueError):
            datetime.strptime(cell, day + time)
            yield day + time
