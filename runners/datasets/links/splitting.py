"""Splits a graph's edges into training, validation and test pairs.

An edge, its reverse and its repeats are one pair, so they all land in one split.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.cache import Arrays
from runners.base.errors import UserError
from runners.base.keys import keyed_hash, make_key
from runners.datasets.base.raw import (
    SOURCE_SIDE,
    SPLIT_NAMES,
    TARGET_SIDE,
    TEST,
    TRAIN,
    UNUSED,
    VAL,
    RawGraph,
)
from runners.datasets.links.held_out import missing_negatives
from runners.datasets.links.sides import Sides, find_sides, source_first, within_a_side
from runners.datasets.links.times import by_time
from runners.datasets.named.catalog import CATALOG
from runners.datasets.readers.ogb import MEANS_NOTE
from runners.graph.csr import Ids, Mask, as_ids
from runners.settings.tasks import USUAL_SHARES, edge_shares

Roles = NDArray[np.uint8]


@dataclass(frozen=True)
class SplitRecipe:
    seed: int
    shares: tuple[float, float, float] | None
    """Of training, validation and test. None holds out nothing, for a prediction."""
    sides: int | None = None
    """As `--sides` gives it."""
    per_source: bool = False
    """Whether a split by time holds out each source's latest edges."""


@dataclass(frozen=True)
class EdgeSplit:
    arrays: Arrays
    """Those of `Links`."""
    is_held_out: Mask
    """For each of the graph's edges, whether training must not see it."""
    training_end: float | None
    """The last time of training, if one holds for all edges."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def split_edges(raw: RawGraph, recipe: SplitRecipe, origin: str) -> tuple[RawGraph, Arrays]:
    """Return the graph without its held-out edges, and the arrays of `Links`."""
    if recipe.shares is None and raw.held_out is not None:
        raw = _with_held_out_edges(raw)
    split = choose_held_out(raw, recipe, origin)
    kept = _is_edge(raw) & ~split.is_held_out
    graph = replace(
        raw,
        sources=raw.sources[kept],
        targets=raw.targets[kept],
        weights=None if raw.weights is None else raw.weights[kept],
        notes=(*split.notes, *raw.notes),
        warnings=(*raw.warnings, *split.warnings),
    )
    return graph, split.arrays


def choose_held_out(raw: RawGraph, recipe: SplitRecipe, origin: str) -> EdgeSplit:
    if MEANS_NOTE in raw.notes:
        raise UserError(
            f"{origin} has no vertex features, and the mean of its edges' features would give "
            "held-out edges away. For --task link, use a copy without the edges' features."
        )
    has_given_split = raw.held_out is not None or raw.edge_roles is not None
    if has_given_split and recipe.shares not in (None, edge_shares(USUAL_SHARES)):
        raise UserError(f"{origin} has its own split of the edges. Leave out --edge-shares.")
    size, is_edge = len(raw.labels), _is_edge(raw)
    codes, pair_of = np.unique(_codes(raw.sources, raw.targets, size)[is_edge], return_inverse=True)
    pairs = _oriented(codes, size)
    roles = np.full(len(codes), TRAIN, np.uint8)
    is_held_out, end = np.zeros_like(is_edge), None
    given: Arrays = {} if recipe.shares is None else dict(raw.held_out or {})
    notes: list[str] = []
    warnings: list[str] = []
    sides = _sides(raw, is_edge, given, recipe.sides, notes, origin)
    has_times = raw.edge_times is not None and not has_given_split
    if recipe.per_source and recipe.shares and (sides is None or not has_times):
        raise UserError(
            f"--time-split per-user needs two sides and a split by time, but {origin} has "
            + ("one side. Give --sides 2." if has_times else "no such split. Give --time-column.")
        )
    if recipe.shares is None:
        how = "none held out for this prediction"
    elif raw.held_out is not None:
        how, roles = "as given", _beside_given(raw, codes, recipe.seed, notes, origin)
    elif raw.edge_roles is not None:
        how, roles = "as given", _by_column(raw.edge_roles[is_edge], pair_of, warnings)
        if not (roles == TRAIN).any():
            raise UserError(f"{origin} has no training edge. Give some the split `train`.")
    elif raw.edge_times is None:
        counts = _counts(len(codes), recipe.shares, origin)
        how, roles = "from --seed", _at_random(pairs, counts, recipe.seed)
    else:
        groups = source_first(pairs, sides)[0] if recipe.per_source and sides is not None else None
        how = "by time" if groups is None else "by each source's time"
        counts, times = _counts(len(codes), recipe.shares, origin), raw.edge_times[is_edge]
        roles, ends = by_time(times, pair_of, groups, counts, origin)
        end = float(ends[0]) if groups is None else None
        is_held_out[is_edge] = times > ends[pair_of]  # A later repeat must add no weight.
    is_held_out[is_edge] |= roles[pair_of] > TRAIN
    arrays: Arrays = {
        f"{SPLIT_NAMES[role] or 'unused'}_pairs": pairs[:, roles == role] for role in range(4)
    }
    arrays |= given
    if sides is not None:
        arrays = _across(arrays, sides, notes) | {"sides": sides}
    arrays |= missing_negatives(arrays, size, sides, recipe.seed, origin)
    sizes = (f"{arrays[f'{name}_pairs'].shape[1]:,} {name}" for name in SPLIT_NAMES[1:])
    notes.insert(0, f"Split of the edges, {how}: {', '.join(sizes)}.")
    return EdgeSplit(arrays, is_held_out, end, tuple(notes), tuple(warnings))


def _is_edge(raw: RawGraph) -> Mask:
    is_edge: Mask = raw.sources != raw.targets
    return is_edge if raw.weights is None else is_edge & (raw.weights != 0)


def _with_held_out_edges(raw: RawGraph) -> RawGraph:
    """Add the pairs that the source keeps apart and its edges lack, with a weight of 1."""
    listed = [pairs for name, pairs in (raw.held_out or {}).items() if name.endswith("_pairs")]
    size, (sources, targets) = len(raw.labels), np.concatenate(listed, axis=1)
    codes, first = np.unique(_codes(sources, targets, size), return_index=True)
    new = first[~np.isin(codes, _codes(raw.sources, raw.targets, size))]
    weights = raw.weights
    return replace(
        raw,
        sources=np.append(raw.sources, sources[new]),
        targets=np.append(raw.targets, targets[new]),
        weights=None if weights is None else np.append(weights, np.ones(len(new), weights.dtype)),
    )


def _sides(
    raw: RawGraph, is_edge: Mask, given: Arrays, wanted: int | None, notes: list[str], origin: str
) -> Sides | None:
    """Return the sides that the reader found, or else those that the edges show."""
    if wanted == 1 or any(name.endswith("_candidates") for name in given):
        return None
    if raw.sides is not None:
        return raw.sides
    listed = np.stack([raw.sources[is_edge], raw.targets[is_edge]])
    held_out = (pairs for name, pairs in given.items() if name.endswith("_pairs"))
    sources, targets = np.concatenate([listed, *held_out], axis=1)
    sides = find_sides(sources, targets, len(raw.labels), is_certain=wanted == 2)
    if sides is not None:
        num_sources, num_targets = (sides == SOURCE_SIDE).sum(), (sides == TARGET_SIDE).sum()
        notes.append(
            f"Two sides: every edge joins one of {num_sources:,} sources to one of "
            f"{num_targets:,} targets. If they are one kind of thing, give --sides 1."
        )
    elif wanted == 2:
        raise UserError(
            f"--sides 2 does not fit {origin}: some of its vertices are on both sides. Number the "
            "targets after the sources, or give --sides 1."
        )
    return sides


def _across(arrays: Arrays, sides: Sides, notes: list[str]) -> Arrays:
    """Start all pairs on the sources' side, and drop given negatives that do not cross."""
    crossing = {}
    for name, pairs in arrays.items():
        if name.endswith("_pairs") or not within_a_side(pairs, sides).any():
            crossing[name] = source_first(pairs, sides)
        else:
            notes.append(
                f"The given {name.replace('_', ' ')} are drawn anew, as some stay on one side, "
                "where any model tells them from edges."
            )
    return crossing


def _beside_given(
    raw: RawGraph, codes: NDArray[np.int64], seed: int, notes: list[str], origin: str
) -> Roles:
    """Return the roles of the edges of a graph that lists its held-out pairs apart."""
    assert raw.held_out is not None
    size, roles = len(raw.labels), np.full(len(codes), TRAIN, np.uint8)
    for role in (VAL, TEST):
        if (pairs := raw.held_out.get(f"{SPLIT_NAMES[role]}_pairs")) is not None:
            roles[np.isin(codes, _codes(pairs[0], pairs[1], size))] = role
    known = CATALOG.get(raw.benchmark or "")
    if count := int((roles != TRAIN).sum()):
        if known and known.repeats_held_out:
            notes.append(f"Held-out pairs that are training edges too, by its rules: {count:,}.")
            roles[:] = TRAIN
        else:
            notes.append(f"Held-out pairs that were taken out of the training edges: {count:,}.")
    if not (roles == TRAIN).any():
        raise UserError(
            f"{origin} holds out all of its edges. Of the three graphs that RandomLinkSplit "
            "returns, pass the last."
        )
    if "val_pairs" not in raw.held_out:
        train, val, _ = edge_shares(USUAL_SHARES)
        left = np.flatnonzero(roles == TRAIN)
        num_val = int(len(left) * val / (train + val))
        counts = [len(left) - num_val, num_val, 0]
        roles[left] = _at_random(_oriented(codes[left], size), counts, seed)
        notes.append("The validation edges are drawn from the training edges, by --seed.")
    return roles


def _codes(sources: NDArray[Any], targets: NDArray[Any], size: int) -> NDArray[np.int64]:
    """Return a number for each edge that is the same for its reverse."""
    low = np.minimum(sources, targets).astype(np.int64)
    high = np.maximum(sources, targets).astype(np.int64)
    return np.asarray(low * size + high)


def _hashes(pairs: NDArray[Any], key: int) -> NDArray[np.int64]:
    return np.asarray(keyed_hash(keyed_hash(pairs[0].astype(np.int64), key) ^ pairs[1], key))


def _oriented(codes: NDArray[np.int64], size: int) -> Ids:
    """Return the pairs with either end first, so that low ids are not favoured."""
    pairs = as_ids(np.stack(np.divmod(codes, size)))
    return np.where(_hashes(pairs, make_key("first end")) & 1, pairs[::-1], pairs)


def _counts(num_pairs: int, shares: tuple[float, float, float], origin: str) -> list[int]:
    held_out = [int(num_pairs * share + 1e-9) for share in shares[1:]]
    counts = [num_pairs - sum(held_out), *held_out]
    if any(share and not count for share, count in zip(shares, counts, strict=True)):
        needed = int(np.ceil(1 / min(filter(None, shares)) - 1e-9))
        raise UserError(
            f"{origin} is too small to split: it has {num_pairs:,} distinct edges, and each of "
            f"training, validation and test needs one. Give it {needed:,} or more, or choose "
            "other --edge-shares."
        )
    return counts


def _at_random(pairs: Ids, counts: list[int], seed: int) -> Roles:
    roles = np.empty(pairs.shape[1], np.uint8)
    order = np.argsort(_hashes(pairs, make_key(seed, "edge split")), kind="stable")
    roles[order] = np.repeat([TRAIN, VAL, TEST], counts)
    return roles


def _by_column(of_edges: Roles, pair_of: NDArray[Any], warnings: list[str]) -> Roles:
    roles = np.full(pair_of.max(initial=-1) + 1, UNUSED, np.uint8)
    np.maximum.at(roles, pair_of, of_edges)
    is_overruled = (roles[pair_of] != of_edges) & (of_edges != UNUSED)
    if count := len(np.unique(pair_of[is_overruled])):
        warnings.append(
            f"Pairs whose repeats or reverses are in different splits: {count:,}. Each counts in "
            "the last of train, val and test that it is in, so that no held-out edge is trained on."
        )
    return roles
