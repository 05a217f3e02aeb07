"""A typed graph's schema and edges, as the cache holds them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.cache import Arrays
from runners.datasets.base.texts import Texts
from runners.formats.schema import Schema
from runners.graph.csr import Ids


def cached_schema(outline: Arrays) -> Schema:
    return Schema.model_validate_json(bytes(outline["schema"]))


def edge_features_of(schema: Schema, arrays: Arrays) -> tuple[NDArray[np.float32], ...]:
    """Return each relation's matrix, with a row for each of its table's, perhaps of width 0."""
    return tuple(
        arrays.get(str(relation.table), np.empty((relation.num_edges, 0), np.float32))
        for relation in schema.relations
    )


@dataclass(frozen=True)
class LabelledEdges:
    """Each array has a value for each row of the relation's table. Labels and the split have the
    form that those of vertices have."""

    relation: int
    sources: Ids
    targets: Ids
    labels: NDArray[Any]
    split: NDArray[np.uint8]
    class_names: Texts | None
    has_given_split: bool

    @classmethod
    def of(cls, relation: int, labelling: Arrays, split: Arrays) -> "LabelledEdges":
        return cls(
            relation,
            labelling["sources"],
            labelling["targets"],
            labelling["labels"],
            split["split"],
            Texts.among(labelling, "classes"),
            "split" in labelling,
        )
