"""What every reader of typed graphs returns."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.datasets.base.raw import RawGraph
from runners.graph.csr import Mask

NO_EDGES = np.empty(0, np.int32)
ONLY_TYPE, ONLY_RELATION = "node", "edge"


class Reverse(Enum):
    """How the edges of a relation are followed backwards."""

    ADDED = auto()
    """By a further relation, with weights of its own."""
    SAME = auto()
    """By the relation itself, whose ends are of one type."""
    NONE = auto()


@dataclass(frozen=True)
class RawTable:
    name: str
    rows: RawGraph
    """The ids, features, labels and split of the rows, as a graph without edges."""
    is_labelled: bool = False
    """Whether this is the table to predict. It may be so while no label is known."""
    times: NDArray[np.float64] | None = None
    """For a split by time; NaN where a row has none."""
    scale: str | None = None
    """What replaces `--scale` for this table."""
    is_late: Mask | None = None
    """Under a split by time, the rows after the training period."""

    @property
    def num_rows(self) -> int:
        return len(self.rows.labels)


@dataclass(frozen=True)
class RawRelation:
    table: RawTable
    source: int
    target: int
    sources: NDArray[Any]
    """For each row of the table, a vertex, counted from the first of its type."""
    targets: NDArray[Any]
    weights: NDArray[Any] | None = None
    reverse: Reverse | int = Reverse.ADDED
    """A number is that of a relation that the source lists as this one's reverse."""


@dataclass(frozen=True)
class RawTyped:
    types: list[RawTable]
    relations: list[RawRelation]
    cutoffs: tuple[float, float] | None = None
    """Under a split by time, when the periods of validation and of the test begin."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    has_dates: bool = False
    """Whether the times are days since 1970."""

    def tables(self) -> list[RawTable]:
        return [*self.types, *(relation.table for relation in self.relations)]

    def with_tables(self, tables: list[RawTable]) -> "RawTyped":
        """Return the graph with other `tables()`."""
        of_edges = zip(self.relations, tables[len(self.types) :], strict=True)
        relations = [replace(relation, table=table) for relation, table in of_edges]
        return replace(self, types=tables[: len(self.types)], relations=relations)


def bare_rows(count: int, features: Any = None) -> RawGraph:
    """Return rows without labels."""
    return RawGraph(NO_EDGES, NO_EDGES, features, np.full(count, np.nan, np.float32), None)
