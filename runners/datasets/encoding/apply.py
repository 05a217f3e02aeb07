"""Applies a stored encoding to a table's columns. Training and prediction both do so."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from runners.base.errors import UserError
from runners.base.spilling import blocks, large_array
from runners.datasets.base.columns import match_names, shown
from runners.datasets.base.limits import require_memory, require_room
from runners.datasets.base.parsed import DateColumn, NumberColumn, WordColumn
from runners.datasets.base.raw import LARGEST_FLOAT, MAX_SPARSE_DENSITY, RawGraph, as_dense
from runners.datasets.base.texts import Texts
from runners.formats.encoding import Date, Encoding, Number, Words

_DAYS_IN = {"year": 365.2425, "week": 7.0, "day": 1.0}

_Piece = tuple[list[str], Any]
"""The names of some features, and their columns."""


@dataclass
class Surprises:
    """What the columns held that the encoding has no value for, by the column's name."""

    gaps: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, int] = field(default_factory=dict)
    """Vertices with a word that has no feature of its own."""
    guessed: list[str] = field(default_factory=list)
    """Columns whose gaps got this table's mean, as the run stored none."""


def apply(encoding: Encoding, raw: RawGraph, origin: str) -> tuple[RawGraph, Surprises]:
    """Return `raw` with its parsed columns as features, before those from another file."""
    assert raw.parsed is not None
    others = raw.feature_names.strings() if raw.feature_names else []
    # An older run does not say which of its features came from another file.
    elsewhere = set(others) if encoding.table is None else set()
    encoders = [encoder for encoder in encoding.columns if encoder.name not in elsewhere]
    columns = raw.parsed.columns
    wanted = [encoder.name for encoder in encoders]
    places = match_names(wanted, [column.name for column in columns], origin)
    surprises = Surprises()
    num_scaled = sum(not isinstance(each, Words) and each.is_scaled() for each in encoders)
    require_memory(12 * num_scaled * len(raw.labels), f"{origin}, with its numbers scaled,")
    pieces: list[_Piece] = []
    for encoder, place in zip(encoders, places, strict=True):
        column = columns[place]
        if isinstance(column, WordColumn):
            assert isinstance(encoder, Words)
            pieces.append(_words(encoder, column, surprises, origin))
        else:
            assert not isinstance(encoder, Words)
            pieces += _quantity(encoder, column, surprises, origin)
    if not pieces:
        return replace(raw, parsed=None), surprises
    if raw.features is not None:
        pieces.append((others, raw.features))
    names = Texts.of(name for titles, _ in pieces for name in titles)
    matrix = _joined([piece for _, piece in pieces], origin)
    return replace(raw, parsed=None, features=matrix, feature_names=names), surprises


def _quantity(
    encoder: Number | Date, column: NumberColumn | DateColumn, surprises: Surprises, origin: str
) -> Iterator[_Piece]:
    name, values = encoder.name, column.values.astype(np.float64)
    gaps = np.isnan(values)
    if gaps.any():
        surprises.gaps[name] = int(gaps.sum())
        if encoder.fill is None:
            surprises.guessed.append(name)
            values[gaps] = 0 if gaps.all() else values[~gaps].mean()
        else:
            values[gaps] = encoder.fill
    scaled = (values - encoder.centre) / encoder.scale
    if np.abs(scaled).max() > LARGEST_FLOAT:
        raise UserError(f"{origin}: a number in {shown(name)} is too large to scale. Correct it.")
    features = {name: scaled}
    for cycle in encoder.cycles if isinstance(encoder, Date) else ():
        angles = 2 * np.pi * (values / _DAYS_IN[cycle] % 1)
        features[f"{name} ({cycle}, sin)"] = np.sin(angles) * ~gaps
        features[f"{name} ({cycle}, cos)"] = np.cos(angles) * ~gaps
    if encoder.marks_gaps:
        features[f"{name} (gap)"] = gaps
    for title, feature in features.items():
        yield [title], _compact(feature.astype(np.float32)[:, None])


def _compact(column: NDArray[np.float32]) -> Any:
    is_sparse = np.count_nonzero(column) < MAX_SPARSE_DENSITY * len(column)
    return sparse.csc_array(column) if is_sparse else column


def _words(encoder: Words, column: WordColumn, surprises: Surprises, origin: str) -> _Piece:
    known = {value: place for place, value in enumerate(encoder.values)}
    if not known.keys() & set(column.words) - {""}:
        spellings = {value.casefold(): value for value in known if value}
        if word := next((word for word in column.words if word.casefold() in spellings), None):
            raise UserError(
                f"{origin}: the column {shown(encoder.name)} has {shown(word)} where the model "
                f"knows {shown(spellings[word.casefold()])}. Spell its values as in training."
            )
    places = np.array([known.get(word, len(known)) for word in column.words], np.int64)
    members = column.members
    matrix = sparse.csr_array(
        (members.data, places[members.indices], members.indptr),
        shape=(members.shape[0], len(known) + 1),
    ).tocsc()
    matrix.sum_duplicates()
    matrix.data[:] = 1
    if num_unseen := int(matrix.indptr[-1] - matrix.indptr[-2]):
        surprises.unseen[encoder.name] = num_unseen
    names = [f"{encoder.name}={v}" if v else f"{encoder.name} (gap)" for v in encoder.values]
    if encoder.has_other:
        names.append(f"{encoder.name} (other)")
    return names, matrix[:, : len(names)]


def _joined(pieces: list[Any], origin: str) -> NDArray[np.float32] | sparse.csr_array:
    """Put matrices side by side, as a sparse one if few of their entries are set."""
    num_rows = pieces[0].shape[0]
    ends = np.cumsum([piece.shape[1] for piece in pieces])
    num_set = sum(
        piece.nnz if sparse.issparse(piece) else np.count_nonzero(piece) for piece in pieces
    )
    if num_set < MAX_SPARSE_DENSITY * num_rows * int(ends[-1]):
        require_memory(24 * int(num_set), origin)
        columns = [sparse.csc_array(piece.astype(np.float32, copy=False)) for piece in pieces]
        return sparse.hstack(columns, format="csc", dtype=np.float32).tocsr()
    require_room(8 * num_rows * int(ends[-1]), origin)
    matrix = large_array((num_rows, ends[-1]), np.float32)
    by_rows = [sparse.csr_array(piece) if sparse.issparse(piece) else piece for piece in pieces]
    for block in blocks(*matrix.shape):
        for end, piece in zip(ends, by_rows, strict=True):
            matrix[block, end - piece.shape[1] : end] = as_dense(piece[block])
    return matrix
