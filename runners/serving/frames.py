"""Reading ids, weights and features from a caller's DataFrame, as from the run's own tables."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.columns import (
    ID,
    SOURCE,
    TARGET,
    WEIGHT,
    Chosen,
    Usual,
    listing,
    plain,
    shown,
    usual_column,
)
from runners.datasets.base.raw import as_dense
from runners.datasets.base.typed import bare_rows
from runners.datasets.encoding.apply import apply
from runners.datasets.tables.cells.numbers import Numbers
from runners.datasets.tables.cells.rows import RowBatch, Table, as_text
from runners.datasets.tables.features import FeatureReader
from runners.datasets.tables.node_columns import named_id_column
from runners.formats.encoding import Encoding, Words
from runners.serving.standalone.columns import as_written, warn_of_unseen

_VECTORS = "features"


def as_cells(values: Any, what: str) -> pa.Array:
    try:
        cells = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise UserError(f"{what} must hold values of one type: {error}.") from None
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    is_text = pa.types.is_null(cells.type) or pa.types.is_large_string(cells.type)
    return cells.cast(pa.string()) if is_text else cells


def as_id_cells(values: Any, what: str) -> pa.Array:
    """Ids are text, so 7 and "7" are the same."""
    cells = as_cells(values, what)
    if pa.types.is_nested(cells.type):
        raise UserError(f"{what} must hold single ids, and not {cells.type}.")
    return as_text(cells)


class Frame(Table):
    """`origin` is the argument that holds it, such as `nodes`."""

    def __init__(self, frame: Any, origin: str) -> None:
        if not isinstance(frame, pd.DataFrame):
            raise UserError(f"`{origin}` takes a DataFrame, and not a {type(frame).__name__}.")
        super().__init__(Path(origin), [str(name).strip() for name in frame.columns])
        self._frame, self.num_rows = frame, len(frame)
        self._wanted: Sequence[int] = ()
        self._words: dict[int, Words] = {}

    def read(self) -> Iterator[RowBatch]:
        columns = [pa.nulls(self.num_rows)] * len(self.names)
        for column in self._wanted:
            cells = self._frame.iloc[:, column]
            if encoder := self._words.get(column):
                try:
                    cells = as_written(list(cells), encoder.model_dump())
                except ValueError as error:
                    raise UserError(f"{self._title(column)}: {error}") from None
            columns[column] = as_cells(cells, self._title(column))
        yield RowBatch(self, columns, lambda row: f"row {row + 1}")

    def text(self, column: int) -> pa.Array:
        return as_id_cells(self._frame.iloc[:, column], self._title(column))

    def called(self, *names: str | None, usual: Usual = ()) -> int | None:
        """Return the column with the first of `names` that any has, or else a `usual` name."""
        groups = tuple((plain(name),) for name in names if name)
        return usual_column(self.names, (*groups, *usual), self.path)

    def ids(self, *names: str | None) -> pa.Array:
        column = self.called(*names, usual=ID)
        column = named_id_column(self.names, ()) if column is None else column
        if column is None:
            raise UserError(f"{self.path} has no column `id` among {listing(self.names)}. Add it.")
        return self.text(column)

    def ends(self, *known: Sequence[str | None]) -> list[pa.Array]:
        """Return the sources and the targets. `known` are pairs of names that they may have."""
        found = [[self.called(name) for name in names] for names in known]
        found.append([self.called(usual=role) for role in (SOURCE, TARGET)])
        for columns in found:
            if len(set(columns) - {None}) == 2:
                return [self.text(column) for column in columns if column is not None]
        raise UserError(
            f"{self.path} has no columns `source` and `target` among {listing(self.names)}. "
            "Rename those that hold the ends."
        )

    def weights(self, name: str | None) -> NDArray[np.float32]:
        if (column := self.called(name, usual=WEIGHT)) is None:
            raise UserError(f"The run's edges have weights. Give {self.path} a column `weight`.")
        numbers = pd.to_numeric(self._frame.iloc[:, column], errors="coerce")
        weights: NDArray[np.float32] = numbers.to_numpy(np.float32, na_value=np.nan)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise UserError(f"{self._title(column)} must hold finite numbers from 0 up.")
        return weights

    def features(self, encoding: Encoding | None, width: int) -> NDArray[np.float32]:
        """Return the encoded columns, followed by the features that came from an array."""
        encoded = np.empty((self.num_rows, 0), np.float32)
        if encoding and encoding.columns:
            everything = list(range(len(self.names)))
            reader = FeatureReader(self, everything, Chosen(encoding=encoding), Numbers())
            self._wanted = reader.columns
            self._words = {c: e for c, e in reader.trained.items() if isinstance(e, Words)}
            reader.add(*self.read())
            rows = replace(bare_rows(self.num_rows), parsed=reader.finish())
            rows, surprises = apply(encoding, rows, str(self.path))
            encoded = as_dense(rows.features)
            for name, count in surprises.unseen.items():
                warn_of_unseen(name, count)
        if encoded.shape[1] == width:
            return encoded
        return np.hstack([encoded, self._vectors(width - encoded.shape[1])])

    def _vectors(self, width: int) -> NDArray[np.float32]:
        try:
            vectors = np.array(self._frame[_VECTORS].tolist(), np.float32)
        except (KeyError, TypeError, ValueError):
            vectors = np.empty(0, np.float32)
        if vectors.shape != (self.num_rows, width) or not np.isfinite(vectors).all():
            raise UserError(
                f"The model takes {width} features that came from an array. Give {self.path} a "
                f"column `{_VECTORS}`, with that many finite numbers in each cell."
            )
        return vectors

    def _title(self, column: int) -> str:
        return f"The column {shown(self.names[column])} of {self.path}"
