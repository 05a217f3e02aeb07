"""A typed graph's vertex types and relations: what `result.json` keeps under `dataset.schema`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, ValidationError

from runners.base.errors import UserError

SCHEMA_VERSION = 1

EdgeType = tuple[str, str, str]
"""PyG's name for a relation: the source's type, the relation, and the target's type."""


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class VertexType(_Stored):
    """The vertices from `start` to before `stop`."""

    name: str
    start: int
    stop: int
    num_features: int

    @property
    def num_vertices(self) -> int:
        return self.stop - self.start


class Relation(_Stored):
    """Edges along which vertices of the type `target` aggregate from those of the type `source`."""

    name: str
    source: int
    target: int
    num_edges: int
    """The rows of its table. The graph has fewer where repeats are merged or rows are held out."""
    num_features: int
    reverse: int | None
    """The relation with the same edges the other way: itself if symmetric, None if one-way."""
    table: int
    """The relation whose rows its edges are: itself, unless it is an added reverse."""
    keeps_repeats: bool = False
    """Whether repeated edges stay apart. Otherwise they are one, and their weights add up."""


class Schema(_Stored):
    format_version: int = SCHEMA_VERSION
    types: tuple[VertexType, ...]
    relations: tuple[Relation, ...]
    labelled_type: int | None = None
    labelled_relation: int | None = None
    is_split_by_time: bool = False
    timed_tables: tuple[str, ...] = ()
    """Under that split, the tables that have times, as in `edges.payment`."""
    test_from: float | None = None

    @property
    def starts(self) -> NDArray[np.int64]:
        """Each type's first vertex, and then the number of vertices."""
        return np.array([0, *(vertex_type.stop for vertex_type in self.types)], np.int64)

    def type_of(self, vertices: NDArray[Any]) -> NDArray[np.int64]:
        return np.searchsorted(self.starts[1:], vertices, side="right")

    def edge_type(self, relation: int) -> EdgeType:
        chosen = self.relations[relation]
        return self.types[chosen.source].name, chosen.name, self.types[chosen.target].name

    def metadata(self) -> tuple[list[str], list[EdgeType]]:
        """Return what PyG's `HeteroData.metadata` does."""
        names = [vertex_type.name for vertex_type in self.types]
        return names, [self.edge_type(relation) for relation in range(len(self.relations))]


def schema_of(dataset: Mapping[str, Any], origin: object = "The run's record") -> Schema | None:
    """Return the schema of a record's `dataset`, or None if the graph has no types."""
    if (stored := dataset.get("schema")) is None:
        return None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise UserError(
            f"{origin} has a schema of format {version}, newer than this release's. "
            "Upgrade Halograph."
        )
    try:
        return Schema.model_validate(stored)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, ("schema", *problem["loc"])))
        raise UserError(
            f"{origin} is damaged: {place}: {problem['msg']}. Restore it, or retrain."
        ) from None


def check_fits(trained: Schema | None, present: Schema | None, origin: str) -> None:
    """Refuse a graph that lacks the types, relations or widths that a model was trained with."""
    if trained is None or present is None:
        if trained is not present:
            had, has = ("without", "some") if trained is None else ("with", "none")
            raise UserError(
                f"The model was trained {had} types or features of edges, but {origin} has {has}. "
                "Give it a graph of the kind that it was trained on."
            )
        return
    for kind, wanted, found in zip(
        ("vertex types", "relations"), _widths(trained), _widths(present), strict=True
    ):
        if list(wanted) != list(found):
            raise UserError(
                f"The model was trained on the {kind} {', '.join(wanted)}, but {origin} has "
                f"{', '.join(found)}. Give it the same ones, in the same order."
            )
        for name, width in wanted.items():
            if found[name] != width:
                raise UserError(
                    f"The model takes {width} features of {name}, but {origin} has {found[name]}. "
                    "Give it the features that it was trained on."
                )
    if _labelled(present) not in (None, _labelled(trained)):
        raise UserError(
            f"The model predicts the labels of {_labelled(trained)}, but {origin} has those of "
            f"{_labelled(present)}. Label the same table as in training, or none."
        )


def check_times(trained: Schema | None, present: Schema | None, origin: str) -> None:
    """Refuse a graph in which other tables have times, so that other rows send messages."""
    if trained is None or present is None or _labelled(trained) is None:
        return
    filled = {f"nodes.{each.name}" for each in present.types if each.num_vertices}
    filled |= {f"edges.{each.name}" for each in present.relations if each.num_edges}
    differing = sorted(filled & (set(trained.timed_tables) ^ set(present.timed_tables)))
    is_alike = trained.is_split_by_time == present.is_split_by_time
    if is_alike and not (differing and trained.timed_tables):
        return
    table = differing[0] if differing else "its tables"
    key = (
        "time_column in graph.toml, or --time-column for plain tables. From Python, `time` counts "
        "beside labels, which may be unknown, and without masks"
    )
    if table in present.timed_tables:
        raise UserError(
            f"{origin} has times for {table}, but the run had none, so rows would be held back "
            f"that the model expects to hear from. Remove them: {key}."
        )
    raise UserError(
        f"The run was split by time, but {origin} has no times for {table}, so later rows would "
        f"not be held back. Give them as in training: {key}."
    )


def _relation_name(schema: Schema, relation: int) -> str:
    return "/".join(schema.edge_type(relation))


def _widths(schema: Schema) -> tuple[dict[str, int], dict[str, int]]:
    relations = enumerate(schema.relations)
    return (
        {vertex_type.name: vertex_type.num_features for vertex_type in schema.types},
        {_relation_name(schema, number): relation.num_features for number, relation in relations},
    )


def _labelled(schema: Schema) -> str | None:
    if schema.labelled_relation is not None:
        return _relation_name(schema, schema.labelled_relation)
    return None if schema.labelled_type is None else schema.types[schema.labelled_type].name
