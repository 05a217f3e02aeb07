"""A table's feature columns after parsing, and before anything is fitted to them."""

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

GAP_WORDS = ("", "\\n", "null", "nan", "nat", "n/a", "#n/a", "<na>", "?", "-", "na", "none")
"""What exports write for a missing value, in lower case."""
ZERO_DECIMALS = r"^\+?(-?\d+)(?:[.,]0+)?$"


def without_zeros(name: str) -> str:
    """Return a label such as 1.0, which pandas makes of 1 beside a gap, as the whole number."""
    return re.sub(ZERO_DECIMALS, r"\1", name)


def placeholders_in(unlabelled: str | None) -> list[str]:
    """Return the labels that `--unlabelled` lists."""
    return [word.strip() for word in (unlabelled or "").split(",") if word.strip()]


def is_literal(unlabelled: str | None) -> bool:
    """Whether `--unlabelled` is empty or ends in a comma: other labels then mean what they say."""
    return unlabelled is not None and not unlabelled.rpartition(",")[2].strip()


def are_distinct_integers(values: NDArray[Any]) -> bool:
    return bool((values == np.floor(values)).all()) and len(np.unique(values)) == len(values)


@dataclass(frozen=True)
class NumberColumn:
    name: str
    stored: NDArray[Any] | sparse.csc_array
    """Sparse in a table of mostly zeros, such as a bag of words."""

    @property
    def values(self) -> NDArray[Any]:
        """NaN for a gap."""
        stored = self.stored
        return stored if isinstance(stored, np.ndarray) else np.ravel(stored.toarray())


@dataclass(frozen=True)
class DateColumn:
    name: str
    values: NDArray[Any]
    """Days since 1970 in UTC, and NaN for a gap."""
    day_first: bool | None


@dataclass(frozen=True)
class WordColumn:
    name: str
    kind: Literal["category", "list"]
    words: list[str]
    """The different values. A category's gap is ""."""
    members: sparse.csr_array
    """Of shape (vertices, words): 1 where the vertex has the word."""
    separator: str | None = None
    is_forced: bool = False
    """Whether `--category-columns` names it, so that it is never taken for free text."""


Column = NumberColumn | DateColumn | WordColumn


@dataclass(frozen=True)
class Parsed:
    columns: list[Column]
    ids: list[str]
    """The names of the columns that were left out, as ids or row numbers."""
    named: frozenset[str]
    """The columns that the user chose one by one."""
    refusals: tuple[str, ...] = ()
    """Why no training may start on this table. A trained model has settled how it is read."""
    feature_refusals: tuple[str, ...] = ()
    """The same, unless the features are ignored."""
