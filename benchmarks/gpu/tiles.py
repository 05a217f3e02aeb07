"""Timing the gathering kernels with other tiles, to fill `GATHERING_TILES`."""

import sys
from collections.abc import Callable
from itertools import product
from statistics import geometric_mean

import numpy as np
import torch

from benchmarks.gpu.plan import PLANS, Plan
from benchmarks.gpu.report import Report
from benchmarks.gpu.timing import seconds_each
from benchmarks.peers.models import load
from runners.blocks.layout import arranged
from runners.comm.rendezvous import join
from runners.graph.csr import as_ids
from runners.kernels.adjacency import Adjacency
from runners.kernels.gpu import aggregation, attention
from runners.kernels.gpu.tiles import GATHERING_TILES, Tile, gathering_tile

_NUM_HEADS = 4
_SHAPES = ((1, 4, 1), (1, 8, 1), (2, 4, 1), (2, 8, 1), (1, 16, 1), (4, 4, 2), (4, 8, 4), (8, 2, 1))
"""Rows, entries and warps."""


def _candidates(kernel: str, width: int) -> list[Tile]:
    """Return the shipped tile, and then others: narrow ones, and ones that span the row."""
    narrow = [Tile(rows, entries, 64, warps) for rows, entries, warps in _SHAPES]
    whole = [tile.widened(width) for tile in narrow]
    return list(dict.fromkeys([gathering_tile(kernel, width), *narrow, *whole]))


def _matrix(graph: str, device: torch.device) -> Adjacency:
    """Return the adjacency, with its rows in the order that training gives them."""
    view = load(graph).train
    order = arranged(view, as_ids(np.arange(view.graph.num_vertices)))
    edges = view.graph.neighbours(order)
    return Adjacency(edges.indptr, as_ids(np.argsort(order))[edges.sources], len(order), device)


def _work(kernel: str, matrix: Adjacency, width: int, device: torch.device) -> Callable[[], object]:
    x = torch.randn(matrix.num_rows, width, device=device)
    if kernel == "aggregation":
        return lambda: aggregation.sum_rows(matrix.on_device, x, None, None, None)
    z = x.view(len(x), _NUM_HEADS, -1)
    scores = torch.randn(len(x), _NUM_HEADS, device=device, requires_grad=True)
    return lambda: torch.autograd.grad(
        attention.gat_means(matrix, z, scores, scores, 0.2, None), scores, z
    )


def sweep(report: Report, plan: Plan) -> None:
    device = join("tiles", "cuda")[0].device
    report.section(
        "Tiles",
        "Milliseconds of one aggregation, and of attention forward and backward. Each first tile "
        "is the shipped one.",
        ["Kernel", "Width", "Rows, entries, columns, warps", *plan.graphs],
    )
    matrices = [_matrix(graph, device) for graph in plan.graphs]
    best: dict[str, dict[int, Tile]] = {}
    for kernel, width in product(GATHERING_TILES, plan.widths):
        works, shipped = (
            [_work(kernel, m, width, device) for m in matrices],
            GATHERING_TILES[kernel],
        )
        means = {}
        for tile in _candidates(kernel, width)[: plan.num_tiles]:
            GATHERING_TILES[kernel] = {width: tile}
            with report.attempt(kernel, width, tuple(tile)) as end:
                times = [seconds_each(work, device, plan) for work in works]
                means[tile] = geometric_mean(times)
                end(*(f"{1000 * seconds:.3g}" for seconds in times))
        GATHERING_TILES[kernel] = shipped
        best.setdefault(kernel, {})[width] = min(means, key=means.__getitem__)
    report.write(f"\nThe fastest, for runners/kernels/gpu/tiles.py: `GATHERING_TILES = {best}`")


if __name__ == "__main__":
    sweep(Report(sys.argv[1]), PLANS[sys.argv[2]])
