"""Holds out the edges of the relation whose links a run on a typed graph predicts."""

from dataclasses import replace

import numpy as np

from runners.base.cache import Arrays
from runners.base.errors import UserError, suggest
from runners.datasets.base.columns import listing
from runners.datasets.base.raw import NEITHER_SIDE, SOURCE_SIDE, TARGET_SIDE, RawGraph
from runners.datasets.base.texts import Texts
from runners.datasets.base.typed import RawRelation, RawTable, RawTyped
from runners.datasets.links.splitting import SplitRecipe, choose_held_out
from runners.datasets.links.stored import NO_CANDIDATE
from runners.datasets.typed.building import pair_keys
from runners.graph.csr import Mask, as_ids

_SHARE_OF_A_COPY = 0.9


def predicted_relation(raw: RawTyped, name: str | None, origin: str) -> int:
    """`name` is a relation's, or where several have one name, SOURCE/NAME/TARGET."""
    short = [relation.table.name for relation in raw.relations]
    full = [
        "/".join([raw.types[each.source].name, each.table.name, raw.types[each.target].name])
        for each in raw.relations
    ]
    found = [n for n in range(len(short)) if name in (None, short[n], full[n])]
    if len(found) == 1:
        return found[0]
    names = [
        each if short.count(each) == 1 else long for each, long in zip(short, full, strict=True)
    ]
    if name is None or found:
        raise UserError(
            f"{origin} has the relations {listing(names) or 'of no table'}. Name the one whose "
            "links are to be learnt with --predict."
        )
    raise UserError(f"{origin} has no relation {name!r} to --predict. {suggest(name, names)}")


def hold_out(
    raw: RawTyped, number: int, recipe: SplitRecipe, origin: str
) -> tuple[RawTyped, Arrays]:
    """Return the graph without labels and with held-out rows as late ones, and `Links`' arrays."""
    if raw.cutoffs is not None:
        raise UserError(
            f"{origin} has a [split], which --task link does not read. Remove it, and choose the "
            "periods' sizes with --edge-shares."
        )
    relation, starts = raw.relations[number], np.cumsum([0, *(t.num_rows for t in raw.types)])
    kinds = dict.fromkeys([relation.source, relation.target])
    ranges = [np.arange(starts[kind], starts[kind + 1]) for kind in kinds]
    vertices = as_ids(np.concatenate(ranges))
    alone = _alone(relation, list(map(len, ranges)))
    recipe = replace(recipe, sides=len(kinds))
    split = choose_held_out(alone, recipe, f"{origin}, {relation.table.name}")

    arrays = {
        name: np.where(values == NO_CANDIDATE, NO_CANDIDATE, vertices[values])
        for name, values in split.arrays.items()
        if name != "sides"
    }
    if alone.sides is None:
        arrays["members"] = vertices
    else:
        arrays["sides"] = np.full(starts[-1], NEITHER_SIDE, np.uint8)
        arrays["sides"][vertices] = alone.sides

    def after_training(table: RawTable, is_late: Mask | None = None) -> RawTable:
        if table.times is not None and split.training_end is not None:
            is_later = ~(table.times <= split.training_end)
            is_late = is_later if is_late is None else is_late | is_later
        return replace(table, is_labelled=False, is_late=is_late)

    relations, notes = [], list(split.notes)
    for other in raw.relations:
        is_hidden: Mask | None = split.is_held_out
        if other is not relation:
            is_hidden = _repeats(raw, other, number, split.is_held_out)
            if is_hidden is not None and is_hidden.any():
                notes.append(f"{other.table.name} repeats them, so it lacks the held-out ones too.")
        relations.append(replace(other, table=after_training(other.table, is_hidden)))
    end = split.training_end
    raw = replace(
        raw,
        types=[_with_ids(after_training(table)) for table in raw.types],
        relations=relations,
        cutoffs=None if end is None else (end, end),
        notes=(f"The links of {relation.table.name} are predicted.", *notes, *raw.notes),
        warnings=(*raw.warnings, *split.warnings),
    )
    return raw, arrays


def _alone(relation: RawRelation, sizes: list[int]) -> RawGraph:
    """Return the relation as a graph of only its one or two types."""
    has_sides, table = len(sizes) == 2, relation.table
    return RawGraph(
        as_ids(relation.sources),
        as_ids(relation.targets) + has_sides * sizes[0],
        features=None,
        labels=np.zeros(sum(sizes), np.int32),
        split=None,
        weights=relation.weights,
        sides=np.repeat([SOURCE_SIDE, TARGET_SIDE], sizes).astype(np.uint8) if has_sides else None,
        edge_roles=table.rows.split,
        edge_times=table.times,
    )


def _repeats(raw: RawTyped, other: RawRelation, number: int, is_held_out: Mask) -> Mask | None:
    """If `other` is the reverse of relation `number`, or nearly a part of it, return its rows that
    would give a held-out pair away."""
    relation, theirs = raw.relations[number], _pairs(other)
    if {other.source, other.target} != {relation.source, relation.target} or not len(theirs):
        return None
    ours = _pairs(relation)
    if other.reverse != number and np.isin(theirs, ours).mean() < _SHARE_OF_A_COPY:
        return None
    return np.isin(theirs, np.setdiff1d(ours[is_held_out], ours[~is_held_out]))


def _pairs(relation: RawRelation) -> np.ndarray:
    """Return a number for each row that is the same for its reverse, in any relation."""
    ends = relation.sources, relation.targets
    if relation.source == relation.target:
        return pair_keys(np.minimum(*ends), np.maximum(*ends))
    return pair_keys(*(ends if relation.source < relation.target else ends[::-1]))


def _with_ids(table: RawTable) -> RawTable:
    """Files of pairs name a vertex without an id by its number within its type."""
    ids = table.rows.ids or Texts.of(map(str, range(table.num_rows)))
    return replace(table, rows=replace(table.rows, ids=ids))
