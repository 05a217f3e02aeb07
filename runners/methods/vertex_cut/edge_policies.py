"""Which worker owns an edge, in DeepGalois's terms: for an edge (s, d), s aggregates from d."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from runners.base.errors import UserError
from runners.graph.csr import CsrGraph, Ids, Positions, as_ids
from runners.settings.spec import RunSpec
from runners.user_code.importing import import_reference, user_errors
from runners.user_code.reading import split_reference

Policy = Callable[[Ids, Ids, Ids, int], Any]
"""`policy(s, d, masters, num_workers)` gives an owner for each edge of a block."""

_EDGES_PER_BLOCK = 1 << 21


def cartesian_grid(num_workers: int) -> tuple[int, int]:
    """Return the grid's rows and columns: the squarest factors, with no more columns than rows."""
    columns = max(c for c in range(1, math.isqrt(num_workers) + 1) if num_workers % c == 0)
    return num_workers // columns, columns


def make_policy(spec: RunSpec, graph: CsrGraph) -> Policy:
    def hybrid(s: Ids, d: Ids, masters: Ids, _: int) -> Any:
        assert spec.hub_threshold is not None
        return np.where(graph.degrees(s) - 1 > spec.hub_threshold, masters[d], masters[s])

    def cartesian(s: Ids, d: Ids, masters: Ids, num_workers: int) -> Any:
        columns = cartesian_grid(num_workers)[1]
        return masters[s] // columns * columns + masters[d] % columns

    built_in: dict[str | None, Policy] = {
        "oec": lambda s, d, masters, _: masters[s],
        "iec": lambda s, d, masters, _: masters[d],
        "hvc": hybrid,
        "cvc": cartesian,
    }
    return built_in.get(spec.policy) or _user_policy(str(spec.policy), str(spec.policy_source))


def edge_blocks(graph: CsrGraph) -> Iterator[tuple[Ids, Ids]]:
    """Yield the s and d of all edges, a block at a time."""
    for start in range(0, graph.num_edges, _EDGES_PER_BLOCK):
        d = graph.indices[start : start + _EDGES_PER_BLOCK]
        positions = np.arange(start, start + len(d))
        s = np.searchsorted(graph.indptr, positions, "right") - 1
        yield as_ids(s), d


def local_edges(
    graph: CsrGraph, masters: Ids, policy: Policy, rank: int, num_workers: int
) -> tuple[Ids, Ids, Positions | None]:
    """Return the s and d of this worker's edges, and their positions if the graph `has_edge_data`.

    Only one block of the other workers' edges is held at a time.
    """
    ends, positions = [np.empty((2, 0), np.int32)], [np.empty(0, np.int64)]
    start = 0
    for s, d in edge_blocks(graph):
        is_local = policy(s, d, masters, num_workers) == rank
        ends.append(np.stack([s[is_local], d[is_local]]))
        if graph.has_edge_data:
            positions.append(start + np.flatnonzero(is_local))
        start += len(s)
    s, d = np.concatenate(ends, axis=1)
    return s, d, np.concatenate(positions) if graph.has_edge_data else None


def _user_policy(name: str, source: str) -> Policy:
    """Load the policy FILE:FUNCTION, and wrap it in a check of what it returns."""
    file, _ = split_reference(name)
    with user_errors(f"--policy {name}", quote_line=True):
        function = import_reference(name, {file.removesuffix(".py"): source}, "policy")

    def checked(s: Ids, d: Ids, masters: Ids, num_workers: int) -> Any:
        with user_errors(f"--policy {name}", quote_line=True):
            owners = np.asarray(function(s.copy(), d, masters, num_workers))
        is_valid = owners.shape == s.shape and owners.dtype.kind in "iu"
        if not is_valid or owners.min() < 0 or owners.max() >= num_workers:
            raise UserError(
                f"--policy {name} must return one integer from 0 to {num_workers - 1} per edge."
            )
        return owners

    return checked
