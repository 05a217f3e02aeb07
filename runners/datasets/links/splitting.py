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
from runners.datasets.base.raw import SPLIT_NAMES, TEST, TRAIN, UNUSED, VAL, RawGraph
from runners.datasets.links.negatives import NonEdges
from runners.datasets.readers.ogb import MEANS_NOTE
from runners.graph.csr import Ids, as_ids
from runners.settings.tasks import USUAL_SHARES, edge_shares

_MOST_RIVALS, _FEWEST_RIVALS, _RIVALS_IN_ALL = 100, 10, 20_000_000

Roles = NDArray[np.uint8]


@dataclass(frozen=True)
class Recipe:
    seed: int
    shares: tuple[float, float, float] | None
    """Of training, validation and test. None holds out nothing, for a prediction's new graph."""


def split_edges(raw: RawGraph, recipe: Recipe, origin: str) -> tuple[RawGraph, Arrays]:
    """Return the graph without its held-out edges, and the arrays of `Links`."""
    if MEANS_NOTE in raw.notes:
        raise UserError(
            f"{origin} has no vertex features, and the mean of its edges' features would give "
            "held-out edges away. For --task link, use a copy without the edges' features."
        )
    size, is_edge = len(raw.labels), raw.sources != raw.targets
    is_edge &= True if raw.weights is None else raw.weights != 0
    codes, pair_of = np.unique(_codes(raw.sources, raw.targets, size)[is_edge], return_inverse=True)
    pairs, roles = _oriented(codes, size), np.full(len(codes), TRAIN, np.uint8)
    given, warnings, is_late = dict[str, Any](), list[str](), np.zeros_like(is_edge)
    if recipe.shares is None:
        how = "none held out, as this is not the graph of the run"
    elif raw.held_out is not None:
        how, given = "as given, with the negatives", raw.held_out
        warnings += _repeats_in_given(given, codes, size)
    elif raw.edge_roles is not None:
        how, roles = "as given", _by_column(raw.edge_roles[is_edge], pair_of, warnings)
        if not (roles == TRAIN).any():
            raise UserError(f"{origin} has no training edge. Give some the split `train`.")
    else:
        counts = _counts(len(codes), recipe.shares, origin)
        if raw.edge_times is None:
            how, roles = "from --seed", _at_random(pairs, counts, recipe.seed)
        else:
            how = "by time"
            roles, end = _by_time(raw.edge_times[is_edge], pair_of, counts, origin)
            is_late = raw.edge_times > end  # A later repeat must not add to a pair's weight.
    has_own_split = raw.held_out is not None or raw.edge_roles is not None
    if has_own_split and recipe.shares not in (None, edge_shares(USUAL_SHARES)):
        raise UserError(f"{origin} has its own split of the edges. Leave out --edge-shares.")
    kept = is_edge & ~is_late
    kept[is_edge] &= roles[pair_of] <= TRAIN
    arrays = {
        f"{SPLIT_NAMES[role] or 'unused'}_pairs": pairs[:, roles == role] for role in range(4)
    }
    arrays |= given
    arrays |= _negatives(arrays, size, recipe.seed, origin)
    sizes = (f"{arrays[f'{name}_pairs'].shape[1]:,} {name}" for name in SPLIT_NAMES[1:])
    graph = replace(
        raw,
        sources=raw.sources[kept],
        targets=raw.targets[kept],
        weights=None if raw.weights is None else raw.weights[kept],
        notes=(f"Split of the edges, {how}: {', '.join(sizes)}.", *raw.notes),
        warnings=(*raw.warnings, *warnings),
    )
    return graph, arrays


def _codes(sources: NDArray[Any], targets: NDArray[Any], size: int) -> NDArray[np.int64]:
    """Return a number for each edge that is the same for its reverse."""
    low, high = (pick(sources, targets).astype(np.int64) for pick in (np.minimum, np.maximum))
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
    if count := len(np.unique(pair_of[(roles[pair_of] != of_edges) & (of_edges != UNUSED)])):
        warnings.append(
            f"Pairs whose repeats or reverses are in different splits: {count:,}. Each counts in "
            "the last of train, val and test that it is in, so that no held-out edge is trained on."
        )
    return roles


def _by_time(
    times: NDArray[np.float64], pair_of: NDArray[Any], counts: list[int], origin: str
) -> tuple[Roles, float]:
    """Return the roles by each pair's first time, and the last time of training.

    Equal times share a split, which may make it larger than its share.
    """
    firsts = np.full(sum(counts), np.inf)
    np.minimum.at(firsts, pair_of, times)
    ends = np.sort(firsts)[np.cumsum(counts[:2]) - 1]
    roles = (TRAIN + np.searchsorted(ends, firsts)).astype(np.uint8)
    for role in (VAL, TEST):
        if counts[role - TRAIN] and not (roles == role).any():
            raise UserError(
                f"{origin}: so many edges have the same time that none is left for the split "
                f"{SPLIT_NAMES[role]}. Give finer times, or choose other --edge-shares."
            )
    return roles, float(ends[0])


def _repeats_in_given(given: Arrays, codes: NDArray[np.int64], size: int) -> list[str]:
    pairs = np.concatenate([given["val_pairs"], given["test_pairs"]], axis=1)
    count = int(np.isin(_codes(pairs[0], pairs[1], size), codes).sum())
    text = (
        f"The dataset's own split repeats {count:,} of its training edges among the held-out ones. "
        "They stay, so that scores compare with published ones."
    )
    return [text] if count else []


def _negatives(arrays: Arrays, size: int, seed: int, origin: str) -> Arrays:
    """Return the negatives and rivals that `arrays` lacks. A pair that has none turns around."""
    known = [own for name, own in arrays.items() if name.endswith("_pairs")]
    others, found = NonEdges(np.concatenate(known, axis=1), size), {}
    num_held_out = sum(arrays[f"{split}_pairs"].shape[1] for split in ("val", "test"))
    count = min(max(_RIVALS_IN_ALL // max(num_held_out, 1), _FEWEST_RIVALS), _MOST_RIVALS)
    for split in ("val", "test"):
        pairs, rivals = arrays[f"{split}_pairs"], arrays.get(f"{split}_rivals")
        if rivals is not None:
            found[f"{split}_negatives"] = np.stack([pairs[0], rivals[:, 0]])
            continue
        pairs = found[f"{split}_pairs"] = np.where(others.counts[pairs[0]], pairs, pairs[::-1])
        if not others.counts[pairs[0]].all():
            raise UserError(
                f"{origin} is too dense to predict links: both ends of a held-out edge are linked "
                "to every vertex, which leaves no negative to compare it with."
            )
        found[f"{split}_rivals"] = others.partners(pairs[0], count, make_key(seed, split, "rivals"))
        if f"{split}_negatives" not in arrays:
            key = make_key(seed, split, "negatives")
            found[f"{split}_negatives"] = others.pairs(pairs.shape[1], key)
    return found
