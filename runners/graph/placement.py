"""Where each method puts the vertices. A placement is computed once, and cached."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from runners.base.cache import Arrays
from runners.base.keys import make_key, shuffled
from runners.base.spilling import uneven_blocks
from runners.graph.csr import CsrGraph, Ids, Mask, where
from runners.graph.partition import NO_OWNER, min_cut, partition


def place(graph: CsrGraph, members: Mask, training: Mask, recipe: Sequence[Any]) -> Arrays:
    """Return the `owners`, and any `chunks`, for a recipe from `runners.settings.rules`."""
    kind, *arguments = recipe
    if kind in ("min-cut", "min-volume", "min-cover"):
        return {"owners": partition(graph, members, training, arguments, kind)}
    vertices = where(members)
    if kind == "chunks":
        return _chunks(graph, vertices, training, *arguments)
    num_parts = sum(arguments)
    owners = np.full(graph.num_vertices, NO_OWNER, dtype=np.int32)
    if kind in ("cyclic", "random"):
        order = vertices if kind == "cyclic" else shuffled(vertices, make_key("partition"))
        owners[order] = np.arange(len(vertices)) % num_parts
    else:  # Contiguous ranges with equal numbers of edges.
        degrees = graph.degrees(vertices)
        owners[vertices] = (np.cumsum(degrees) - degrees) * num_parts // degrees.sum()
    return {"owners": owners}


def _chunks(
    graph: CsrGraph, vertices: Ids, training: Mask, num_chunks: int, num_parts: int
) -> Arrays:
    """Cut the graph into min-cut chunks, and each chunk into one piece per graph part.

    Chunks come first, so they, and with them the result, do not depend on the number of parts.
    Each chunk's pieces go to the parts that already hold most of their neighbours.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import, and needed only here.

    chunks, owners = np.full((2, graph.num_vertices), NO_OWNER, dtype=np.int32)
    chunks[vertices] = min_cut(graph, vertices, training, [1] * num_chunks)
    for chunk in range(num_chunks):
        members = where(chunks == chunk)
        pieces = min_cut(graph, members, training, [1] * num_parts)
        shared_edges = np.zeros((num_parts, num_parts), np.int64)
        for block in uneven_blocks(graph.degrees(members)):
            edges = graph.neighbours(members[block])
            placed = owners[edges.sources] != NO_OWNER
            piece_of_edge = np.repeat(pieces[block], np.diff(edges.indptr))[placed]
            cells = piece_of_edge * num_parts + owners[edges.sources[placed]]
            shared_edges += np.bincount(cells, minlength=num_parts**2).reshape(num_parts, num_parts)
        _, part_of_piece = linear_sum_assignment(shared_edges, maximize=True)
        owners[members] = part_of_piece[pieces]
    return {"owners": owners, "chunks": chunks}
