"""From a table's columns to features, as `runners.datasets.encoding.apply` makes them."""

import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

GAPS = {"", "\\n", "null", "nan", "nat", "n/a", "#n/a", "<na>", "?", "-", "na", "none"}
LOST_BY_PANDAS = {"NA", "None"}
AS_TEXT = "Give it as text, as pandas.read_csv(..., dtype=str, keep_default_na=False) does."
DECIMAL = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
DAYS_IN = {"year": 365.2425, "week": 7.0, "day": 1.0}
LIST_ITEM = r"""\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,]+))\s*,?"""


def encode_table(table: Any, encoding: Mapping[str, Any], width: int) -> Tensor:
    """Return [rows, width]: the encoded columns, and then the vectors in the column `features`."""
    features: list[NDArray[Any]] = []
    table = as_columns(table)
    for encoder in encoding.get("columns", ()):
        cells = column_cells(table, encoder["name"])
        is_quantity = encoder["kind"] in ("number", "date")
        try:
            features += (quantity_features if is_quantity else word_features)(cells, encoder)
        except (ValueError, TypeError) as error:
            raise ValueError(f"The column {encoder['name']!r}: {error}") from None
    if len(features) < width:
        features += list(np.array(column_cells(table, "features"), np.float32).T)
    if len(features) != width or not np.isfinite(features).all():
        raise ValueError(f"The model takes {width} finite features. Check the table's numbers.")
    return torch.from_numpy(np.array(features, np.float32).T.copy())


def as_columns(table: Any) -> dict[Any, list[Any]]:
    """Take a DataFrame, a dict of columns, a list of records, or one record."""
    if hasattr(table, "items"):
        columns = dict(table.items())
        if all(hasattr(v, "__len__") and not isinstance(v, str) for v in columns.values()):
            cells = {k: [*(v.values() if isinstance(v, dict) else v)] for k, v in columns.items()}
            if len(set(map(len, cells.values()))) > 1:
                raise ValueError("The columns differ in length. Give each a cell for every row.")
            return cells
        table = [columns]
    if not isinstance(table, Sequence) or not all(isinstance(row, Mapping) for row in table):
        raise ValueError("Give a DataFrame, a dict of columns, or a dict for each row.")
    names = dict.fromkeys(name for row in table for name in row)
    return {name: [row.get(name) for row in table] for name in names}


def column_cells(table: Any, name: str) -> list[Any]:
    """A name such as `size[2]` may be a place in a column of vectors."""
    if name in table:
        return list(table[name])
    if (match := re.fullmatch(r"(.+)\[(\d+)\]", name)) and match[1] in table:
        vectors = (
            re.findall(r"[^][{};|,\s]+", cell) if isinstance(cell, str) else cell
            for cell in table[match[1]]
        )
        return [None if is_gap(row) or not len(row) else row[int(match[2])] for row in vectors]
    raise ValueError(f"The table lacks the column {name!r}, which the model was trained with.")


def is_gap(cell: Any) -> bool:
    return not np.ndim(cell) and str(cell).strip().lower() in GAPS


def quantity_features(cells: Sequence[Any], encoder: Mapping[str, Any]) -> Iterator[NDArray[Any]]:
    read = as_days if encoder["kind"] == "date" else as_number
    values = np.array([math.nan if is_gap(cell) else read(cell) for cell in cells])
    gaps = np.isnan(values)
    if gaps.any() and encoder.get("fill") is None:
        raise ValueError("it has gaps, and the run stored no mean for them. Fill them in.")
    values[gaps] = encoder.get("fill", 0)
    yield (values - encoder.get("centre", 0)) / encoder.get("scale", 1)
    for cycle in encoder.get("cycles", ()):
        angles = 2 * np.pi * (values / DAYS_IN[cycle] % 1)
        yield np.sin(angles) * ~gaps
        yield np.cos(angles) * ~gaps
    if encoder.get("marks_gaps"):
        yield gaps


def as_number(cell: Any) -> float:
    words = {"true": 1, "false": 0}
    return float(np.float32(words.get(str(cell).strip().lower(), cell)).item())


def as_days(cell: Any) -> float:
    """Take a date, a time or ISO text. Without a zone it is in UTC."""
    time = datetime.fromisoformat(str(cell).strip())
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp() / 86_400


def word_features(cells: Sequence[Any], encoder: Mapping[str, Any]) -> Iterator[NDArray[Any]]:
    places = {value: place for place, value in enumerate(encoder["values"])}
    features = np.zeros((len(places) + 1, len(cells)), np.float32)
    for row, cell in enumerate(as_written(cells, encoder)):
        if encoder["kind"] == "category" and np.ndim(cell):
            raise ValueError("it must hold one value in each cell.")
        for item in list_items(cell, encoder) if encoder["kind"] == "list" else [cell]:
            word = plain_word(item)
            is_kept = isinstance(item, str) and word.lower() in ("na", "none")
            if encoder["kind"] == "category" and is_gap(item) and not is_kept:
                word = ""
            features[places.get(word, len(places)), row] = 1
    if count := int(features[-1].sum()):
        warn_of_unseen(encoder["name"], count)
    yield from features[: len(places) + encoder.get("has_other", False)]


def warn_of_unseen(column: str, count: int) -> None:
    message = f"Rows with a value that was rare or unseen in training: {column!r} ({count:,})."
    warnings.warn(message, stacklevel=1)


def plain_word(item: Any) -> str:
    return re.sub(r"^(-?\d+)\.0$", r"\1", str(item).strip())


def as_written(cells: Sequence[Any], encoder: Mapping[str, Any]) -> list[Any]:
    """Undo what pandas does to words: it reads 007 as 7, TRUE as True, and NA as a gap."""
    spellings: dict[Decimal | str, list[str]] = {}
    for value in encoder["values"]:
        meaning = Decimal(value) if re.fullmatch(DECIMAL, value) else value.lower()
        spellings.setdefault(meaning, []).append(value)
    lost = LOST_BY_PANDAS.intersection(encoder["values"] if encoder["kind"] == "category" else ())
    if lost & {cell for cell in cells if isinstance(cell, str)}:  # They have survived.
        lost = set()

    def restored(cell: Any) -> Any:
        if cell is None or isinstance(cell, str):
            return cell
        if np.ndim(cell):
            return [restored(item) for item in cell]
        if is_gap(cell):
            if lost:
                raise ValueError(f"NaN may be a gap or the value {min(lost)!r}. {AS_TEXT}")
            return None
        if not isinstance(cell, Real | np.bool_):
            return cell
        word = plain_word(cell)
        found = spellings.get(
            Decimal(word) if re.fullmatch(DECIMAL, word) else word.lower(), [word]
        )
        if len(found) > 1:
            raise ValueError(f"{word} may be {found[0]!r} or {found[1]!r}. {AS_TEXT}")
        return found[0]

    return list(map(restored, cells))


def list_items(cell: Any, encoder: Mapping[str, Any]) -> list[Any]:
    if is_gap(cell):
        return []
    if np.ndim(cell):
        items = list(cell)
    elif match := re.fullmatch(r"(?s)\[(.*)\]|\{(.*)\}", text := str(cell).strip()):
        inner = (match[1] or match[2] or "").strip()
        are_numbers = re.fullmatch(r"[-+\d.eE\s]+", inner)
        items = inner.split() if are_numbers else list(map("".join, re.findall(LIST_ITEM, inner)))
    else:
        items = re.split(re.escape(encoder.get("separator", "")) or "[|;,]", text)
    return [item for item in items if item is not None and str(item).strip()]
