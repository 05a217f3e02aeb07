"""Reads what named arrays say about links: the pairs to test on, or the edges' splits or times."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.raw import TEST, RawGraph, check_ids
from runners.datasets.readers.arrays import NamedArrays, edge_ends

PAIRS, LABELS, TIMES, ROLES = "edge_label_index", "edge_label", "edge_time", "edge_split"


def with_edge_labels(raw: RawGraph, arrays: NamedArrays, origin: object) -> RawGraph:
    """The pairs are PyG's: those with a label above 0 are edges, and the others negatives."""
    pairs, labels, times, roles = (arrays.first((name,)) for name in (PAIRS, LABELS, TIMES, ROLES))
    if pairs is not None:
        return replace(raw, held_out=_test_pairs(pairs, labels, len(raw.labels), origin))
    if roles is not None:
        roles = _per_edge(roles, ROLES, len(raw.sources), origin)
        if not np.isin(roles, range(TEST + 1)).all():
            raise UserError(f"{origin}: {ROLES} must be 1 (train), 2 (val), 3 (test) or 0 (none).")
        return replace(raw, edge_roles=roles.astype(np.uint8))
    if times is not None:
        times = times.astype(np.int64) if times.dtype.kind == "M" else times
        return replace(raw, edge_times=_per_edge(times, TIMES, len(raw.sources), origin))
    return raw


def _test_pairs(
    listed: NDArray[Any], labels: NDArray[Any] | None, num_vertices: int, origin: object
) -> dict[str, NDArray[Any]]:
    pairs = np.stack(edge_ends(listed, f"{origin}: {PAIRS}"))
    check_ids(pairs, num_vertices, f"{origin}: {PAIRS}")
    pairs = pairs.astype(np.int32)
    if labels is None:
        return {"test_pairs": pairs}
    is_edge = _per_edge(labels, LABELS, pairs.shape[1], origin) > 0
    negatives = {} if is_edge.all() else {"test_negatives": pairs[:, ~is_edge]}
    return {"test_pairs": pairs[:, is_edge]} | negatives


def _per_edge(values: NDArray[Any], name: str, count: int, origin: object) -> NDArray[np.float64]:
    if values.size != count or values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise UserError(
            f"{origin}: {name} must be one finite number for each of {count:,} pairs; found "
            f"{values.dtype} of shape {values.shape}. Correct it, or leave it out."
        )
    return values.reshape(-1).astype(np.float64)
