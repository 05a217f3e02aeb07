"""The samples of `runners.sampling.bulk`, drawn with tensor operators on a graph that is on a GPU.

The draws are the same ones. Only the order of a layer's new vertices differs. The host waits for
the device a few times per layer and bulk, to learn sizes, and reads no sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runners.base.keys import keyed_hash, make_key
from runners.graph.csr import SELF_LOOP_WEIGHT, CsrGraph, Ids
from runners.kernels.base.chosen import best
from runners.kernels.base.host import upload
from runners.kernels.subsets import draw_subsets


@dataclass(frozen=True)
class DeviceLayer:
    """A CSR block whose columns are `ids` and rows a prefix of them. Rows start with self-loops."""

    ids: Tensor
    indptr: Tensor
    columns: Tensor
    values: Tensor | None
    """Per entry: the edge's weight, divided by its column's chance of having been drawn."""
    longest_row: int | None
    """An upper bound, if the fanout sets one."""


@dataclass(frozen=True)
class _Entries:
    """The sampled edges of all minibatches' frontiers, sorted by row."""

    rows: Tensor
    sources: Tensor
    values: Tensor | None


class DeviceSampler:
    def __init__(
        self, graph: CsrGraph, kind: str, fanouts: Sequence[int], device: torch.device
    ) -> None:
        """`fanouts` go from the output layer inward."""
        self._kind, self._fanouts, self._device = kind, fanouts, device
        self._num_vertices = graph.num_vertices
        self._indptr = upload(np.array(graph.indptr), device)
        # Edge 0 stands for every self-loop, so the graph's edges are numbered from 1.
        self._indices = upload(np.insert(graph.indices, 0, 0), device)
        self._weights = None
        if graph.weights is not None:
            self._weights = upload(np.insert(graph.weights, 0, SELF_LOOP_WEIGHT), device)

    def sample(self, batches: Sequence[Ids], keys: Sequence[int]) -> list[list[DeviceLayer]]:
        """Return each minibatch's layers, from the input to the output.

        A vertex of minibatch b has the code b·N + vertex, so that one sort serves them all.
        """
        codes = [b * self._num_vertices + ids.astype(np.int64) for b, ids in enumerate(batches)]
        frontier = upload(np.concatenate(codes), self._device)
        bounds = [0, *accumulate(map(len, batches))]
        samples: list[list[DeviceLayer]] = [[] for _ in batches]
        draw = self._ladies if self._kind == "ladies" else self._neighbours
        for depth, fanout in enumerate(self._fanouts):
            layer_keys = upload(np.array([make_key(key, depth) for key in keys]), self._device)
            entries = draw(frontier, fanout, layer_keys)
            longest_row = fanout + 1 if self._kind == "sage" and fanout >= 0 else None
            frontier, bounds, layers = self._extract(frontier, bounds, entries, longest_row)
            for sample, layer in zip(samples, layers, strict=True):
                sample.insert(0, layer)
        return samples

    def _degrees(self, vertices: Tensor) -> Tensor:
        return self._indptr[vertices + 1] - self._indptr[vertices]

    def _neighbours(self, frontier: Tensor, fanout: int, keys: Tensor) -> _Entries:
        """Draw each row's self-loop, and at most `fanout` (-1: all) of its edges."""
        batches, vertices = frontier // self._num_vertices, frontier % self._num_vertices
        degrees = self._degrees(vertices)
        lengths = 1 + (degrees if fanout < 0 else degrees.clamp_max(fanout))
        starts = lengths.cumsum(0) - lengths
        rows = torch.repeat_interleave(lengths)
        places = self._range(len(rows)) - starts[rows]
        (crowded,) = (degrees >= lengths).nonzero(as_tuple=True)
        if len(crowded):
            streams = keyed_hash(vertices[crowded], keys[batches[crowded]])
            drawn = best(draw_subsets)(degrees[crowded], streams, fanout)
            places[starts[crowded, None] + 1 + self._range(fanout)] = 1 + drawn
        edges = (self._indptr[vertices][rows] + places) * (places > 0)
        others = batches[rows] * self._num_vertices + self._indices[edges]
        weights = None if self._weights is None else self._weights[edges].double()
        return _Entries(rows, torch.where(places > 0, others, frontier[rows]), weights)

    def _ladies(self, frontier: Tensor, size: int, keys: Tensor) -> _Entries:
        """Draw `size` vertices per minibatch, and keep the edges from them and the frontier."""
        entries = self._neighbours(frontier, -1, keys)
        codes, candidate_of = entries.sources.unique(return_inverse=True)
        batches, vertices = codes // self._num_vertices, codes % self._num_vertices
        shares = 1 / (self._degrees(frontier % self._num_vertices) + 1).double()
        weights = shares.new_zeros(len(codes)).index_add_(0, candidate_of, shares[entries.rows])
        weights /= self._degrees(vertices) + 1

        factors = torch.ones_like(weights)
        if size >= 0:
            uniform = (keyed_hash(vertices, keys[batches]).double() + 0.5) / 2**32
            order = (-uniform.log() / weights).argsort()
            order = order[batches[order].argsort(stable=True)]
            firsts = torch.searchsorted(batches, self._range(len(keys) + 1))
            totals = weights.new_zeros(len(keys)).index_add_(0, batches, weights)
            chances = (size * weights / totals[batches]).clamp_max(1)
            chances = torch.where(firsts.diff()[batches] > size, chances, 1)
            is_drawn = self._range(len(codes)) - firsts[batches] < size
            factors[order] = torch.where(is_drawn, 1 / chances[order], 0)
            factors.index_fill_(0, torch.searchsorted(codes, frontier), 1)
        (kept,) = factors[candidate_of].nonzero(as_tuple=True)
        values = factors[candidate_of[kept]]
        values = values if entries.values is None else values * entries.values[kept]
        return _Entries(entries.rows[kept], entries.sources[kept], values)

    def _extract(
        self, frontier: Tensor, bounds: list[int], entries: _Entries, longest_row: int | None
    ) -> tuple[Tensor, list[int], list[DeviceLayer]]:
        """Return the next frontier, its bounds per minibatch, and each minibatch's block."""
        num_rows, num_vertices = len(frontier), self._num_vertices
        codes, code_of = entries.sources.unique(return_inverse=True)
        # Within a minibatch the frontier keeps its order, and the new vertices follow it.
        ranks = torch.full_like(codes, num_rows)
        ranks[torch.searchsorted(codes, frontier)] = self._range(num_rows)
        order = (codes // num_vertices * (num_rows + 1) + ranks).argsort(stable=True)
        following, columns = codes[order], order.argsort()[code_of]
        indptr = functional.pad(entries.rows.bincount(minlength=num_rows).cumsum(0), (1, 0))

        ends = torch.searchsorted(codes, self._range(len(bounds)) * num_vertices)
        edge_ends = indptr[upload(np.array(bounds), self._device)]
        new_bounds, edge_bounds = torch.stack([ends, edge_ends]).tolist()
        ids, values = following % num_vertices, entries.values
        layers = []
        for batch in range(len(bounds) - 1):
            first_row, last_row = bounds[batch : batch + 2]
            first_id, last_id = new_bounds[batch : batch + 2]
            edges = slice(*edge_bounds[batch : batch + 2])
            layer = DeviceLayer(
                ids[first_id:last_id],
                indptr[first_row : last_row + 1] - edges.start,
                columns[edges] - first_id,
                None if values is None else values[edges],
                longest_row,
            )
            layers.append(layer)
        return following, new_bounds, layers

    def _range(self, stop: int) -> Tensor:
        return torch.arange(stop, device=self._device)
