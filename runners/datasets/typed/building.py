"""Joins the relations into one graph, over one id space with a range for each type."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.limits import require_memory, require_vertices
from runners.datasets.base.typed import RawRelation, RawTable, RawTyped, Reverse
from runners.formats.schema import Relation, Schema, VertexType
from runners.graph.csr import CsrGraph, Ids, as_ids
from runners.graph.sorting import sort_entries

MAX_RELATIONS = 2**15 - 1
REVERSE_PREFIX = "rev_"

_BYTES_PER_ENTRY = 48


def schema_for(raw: RawTyped, origin: str) -> Schema:
    """Return the schema of tables whose columns are encoded."""
    starts = np.cumsum([0, *(table.num_rows for table in raw.types)]).tolist()
    require_vertices(starts[-1], origin)
    types = [
        VertexType(name=table.name, start=start, stop=stop, num_features=_width(table))
        for table, start, stop in zip(raw.types, starts, starts[1:], strict=False)
    ]
    given: list[Relation] = []
    added: list[Relation] = []
    for number, relation in enumerate(raw.relations):
        reverses = {
            Reverse.ADDED: len(raw.relations) + len(added),
            Reverse.SAME: number,
            Reverse.NONE: None,
        }
        way = relation.reverse
        forward = Relation(
            name=relation.table.name,
            source=relation.source,
            target=relation.target,
            num_edges=relation.table.num_rows,
            num_features=_width(relation.table),
            reverse=reverses[way] if isinstance(way, Reverse) else way,
            table=number,
            keeps_repeats=_stays_apart(relation),
        )
        given.append(forward)
        if way is Reverse.ADDED:
            flipped = {"source": forward.target, "target": forward.source, "reverse": number}
            name = REVERSE_PREFIX + forward.name
            added.append(forward.model_copy(update={"name": name, **flipped}))
    schema = Schema(
        types=tuple(types),
        relations=(*given, *added),
        labelled_type=_labelled(raw.types),
        labelled_relation=_labelled([relation.table for relation in raw.relations]),
        is_split_by_time=raw.cutoffs is not None,
        timed_tables=tuple(
            f"{'nodes' if number < len(raw.types) else 'edges'}.{table.name}"
            for number, table in enumerate(raw.tables())
            if table.is_late is not None
        ),
        test_from=raw.cutoffs[1] if raw.cutoffs else None,
    )
    _check_relations(schema, origin)
    return schema


def build_graph(raw: RawTyped, schema: Schema, origin: str) -> CsrGraph:
    """Return the edges that carry messages. Repeats are merged unless their rows differ in more
    than a weight: in features, labels or times."""
    require_memory(2 * _BYTES_PER_ENTRY * sum(len(each.sources) for each in raw.relations), origin)
    parts = list(_entries(raw, schema))
    sources, targets, edge_rows = (
        np.concatenate([np.empty(0, np.int32), *(part[column] for part in parts)])
        for column in (1, 2, 3)
    )
    numbers = np.array([part[0] for part in parts], np.int16)
    relations = np.repeat(numbers, np.array([len(part[1]) for part in parts], np.int64))
    weights = None
    if any(relation.weights is not None for relation in raw.relations):
        tables = [raw.relations[schema.relations[number].table] for number in numbers]
        weights = np.concatenate(list(map(_weights, tables, (part[3] for part in parts))))
    del parts

    indptr, order = sort_entries(sources, targets, schema.types[-1].stop)
    sources, targets, relations = sources[order], targets[order], relations[order]
    is_apart = np.array([each.keeps_repeats for each in schema.relations], bool)
    is_first = is_apart[relations]
    is_first[:1] = True
    for values in (sources, targets, relations):
        is_first[1:] |= values[1:] != values[:-1]
    firsts = np.flatnonzero(is_first)
    if weights is not None:
        weights = _merged_weights(weights[order], firsts, relations[firsts], raw, schema, origin)
    needs_rows = schema.labelled_relation is not None or any(
        relation.num_features for relation in schema.relations
    )
    return CsrGraph(
        np.searchsorted(firsts, indptr),
        sources[firsts],
        weights,
        relations[firsts],
        edge_rows[order[firsts]] if needs_rows else None,
    )


def _entries(raw: RawTyped, schema: Schema) -> Iterator[tuple[int, Ids, Ids, Ids]]:
    """Yield each relation's number, and its entries' sources, targets and rows.

    What comes after the training period sends nothing: neither a vertex, nor an edge.
    """
    for number, relation in enumerate(schema.relations):
        given = raw.relations[relation.table]
        is_kept = np.ones(len(given.sources), bool)
        if given.table.is_late is not None:
            is_kept &= ~given.table.is_late
        if given.weights is not None:
            is_kept &= given.weights != 0
        rows = as_ids(np.flatnonzero(is_kept))
        sources, targets = as_ids(given.sources[rows]), as_ids(given.targets[rows])
        if relation.table != number:
            sources, targets = targets, sources
        elif given.reverse is Reverse.SAME:
            lacks = ~np.isin(pair_keys(targets, sources), pair_keys(sources, targets))
            sources, targets = np.r_[sources, targets[lacks]], np.r_[targets, sources[lacks]]
            rows = np.r_[rows, rows[lacks]]
        if (is_late := raw.types[relation.source].is_late) is not None:
            sends = ~is_late[sources]
            sources, targets, rows = sources[sends], targets[sends], rows[sends]
        source_type, target_type = schema.types[relation.source], schema.types[relation.target]
        yield number, sources + source_type.start, targets + target_type.start, rows


def pair_keys(sources: NDArray[Any], targets: NDArray[Any]) -> NDArray[np.int64]:
    """Return a number for each edge that only its repeats share."""
    return np.asarray(sources.astype(np.int64) << 32 | targets.astype(np.int64))


def _weights(relation: RawRelation, rows: Ids) -> NDArray[np.float32]:
    if relation.weights is None:
        return np.ones(len(rows), np.float32)
    return relation.weights[rows].astype(np.float32)


def _merged_weights(
    weights: NDArray[np.float32],
    firsts: NDArray[np.int64],
    relations: NDArray[np.int16],
    raw: RawTyped,
    schema: Schema,
    origin: str,
) -> NDArray[np.float32]:
    """Add up the weights of repeats. In a relation without weights, repeats count once."""
    with np.errstate(over="ignore"):
        merged: NDArray[np.float32] = np.add.reduceat(weights, firsts)
    is_plain = np.array([raw.relations[each.table].weights is None for each in schema.relations])
    merged[is_plain[relations]] = 1
    if not np.isfinite(merged).all():
        raise UserError(f"{origin}: repeated edges weigh too much. Scale the weights down.")
    return merged


def _stays_apart(relation: RawRelation) -> bool:
    table = relation.table
    return table.is_labelled or table.is_late is not None or _width(table) > 0


def _width(table: RawTable) -> int:
    return 0 if table.rows.features is None else int(table.rows.features.shape[1])


def _labelled(tables: list[RawTable]) -> int | None:
    return next((number for number, table in enumerate(tables) if table.is_labelled), None)


def _check_relations(schema: Schema, origin: str) -> None:
    if len(schema.relations) > MAX_RELATIONS:
        raise UserError(
            f"{origin} has {len(schema.relations):,} relations with their reverses; the limit is "
            f"{MAX_RELATIONS:,}."
        )
    seen = set()
    for source, name, target in schema.metadata()[1]:
        if (source, name, target) in seen:
            raise UserError(
                f"{origin} has two relations {name!r} from {source} to {target}, of which one may "
                "be an added reverse. Rename one."
            )
        seen.add((source, name, target))
