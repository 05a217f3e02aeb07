"""Running single layers of the model on small blocks, to learn what they send, keep and cost."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.block import Block, Rows
from runners.comm.topology import Topology
from runners.context import Context
from runners.graph.csr import Ids, as_ids
from runners.kernels.adjacency import Adjacency
from runners.layout import arranged
from runners.models.base import Model
from runners.sampling.neighbours import sample_neighbours

_FEW_ROWS, _MOST_ROWS, _MOST_EDGES = 16, 1 << 15, 1 << 20
_SECONDS_PER_TIMING, _MOST_REPEATS = 0.02, 7

Table = NDArray[np.float64]
"""A row per layer."""


@dataclass(frozen=True)
class Shapes:
    widths: Table
    """Of the rows that the layer sums."""
    directions: Table
    """2 where those rows' gradients travel back, else 1."""
    kept: Table
    """Bytes that backward needs, per input row and per output row."""
    feature_bytes: float
    """Per row."""


@dataclass(frozen=True)
class Costs:
    """Seconds, forward and backward together."""

    layers: Table
    """Fixed, per input row, per output row, and per edge."""
    sampled_edge: float
    """To sample an edge and lay it out."""
    sampled_row: float
    """To gather an input row."""

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"layers": self.layers.tolist()}

    @classmethod
    def mean(cls, measured: list[dict[str, Any]]) -> "Costs":
        """Of several `as_json`."""
        return cls(**{name: np.mean([own[name] for own in measured], 0) for name in measured[0]})


@dataclass(frozen=True)
class _ProbeBlock(Block):
    adjacency: Adjacency
    summed: list[tuple[int, bool]]

    def sum_neighbours(self, x: Tensor) -> Tensor:
        self.summed.append((x.shape[1], x.requires_grad))
        return self.adjacency @ x


class Probe:
    """Works on a copy of the model and talks to no one. All middle layers are taken as alike."""

    def __init__(self, context: Context, model: Model, vertices: Ids) -> None:
        """`vertices` are some whose features this worker has."""
        self._context, self._model = context, copy.deepcopy(model)
        self._vertices = vertices
        self._alone = Topology(0, [1], context.topology.device, timedelta())

    def shapes(self) -> Shapes:
        n = _FEW_ROWS

        def shape(layer: int) -> list[float]:
            most, block = self._kept_bytes(layer, 4 * n, 2 * n)
            per_input = (most - self._kept_bytes(layer, 2 * n, 2 * n)[0]) / (2 * n)
            per_output = (most - self._kept_bytes(layer, 4 * n, n)[0]) / n
            width = sum(width for width, _ in block.summed)
            return [width, 1 + any(needs for _, needs in block.summed), per_input, per_output]

        table = self._per_layer(shape)
        size = _nbytes(self._inputs(0, 16 * n)) / (16 * n)
        return Shapes(table[:, 0], table[:, 1], table[:, 2:], size)

    def costs(self, shapes: Shapes, typical_rows: int) -> Costs:
        n = min(max(typical_rows, 16 * _FEW_ROWS), _MOST_ROWS)
        view = self._context.dataset.train
        own = arranged(view, self._vertices)
        own = own[: max(np.searchsorted(np.cumsum(view.graph.degrees(own)), _MOST_EDGES), 1)]
        adjacency, num_edges = self._real_edges(own, *view.graph.neighbours(own))

        def cost(layer: int) -> list[float]:
            fixed = self._layer_seconds(layer, _FEW_ROWS, _FEW_ROWS)
            inputs_only = max(self._layer_seconds(layer, n, _FEW_ROWS), fixed)
            whole = max(self._layer_seconds(layer, n, n), inputs_only)
            x = self._random(adjacency.num_columns, int(shapes.widths[layer]))
            edges = self._seconds(lambda: adjacency.transposed.multiply(adjacency.multiply(x)))
            edges *= shapes.directions[layer] / 2
            return [fixed, (inputs_only - fixed) / n, (whole - inputs_only) / n, edges / num_edges]

        def sample() -> Adjacency:
            return self._real_edges(own, *sample_neighbours(view.graph, own, -1, 0))[0].transposed

        rows = self._context.features(own[: 16 * _FEW_ROWS])
        order = torch.arange(len(rows), device=rows.device)
        gathering = self._seconds(lambda: rows.index_select(0, order)) / len(rows)
        return Costs(self._per_layer(cost), self._seconds(sample) / num_edges, gathering)

    def _per_layer(self, measure: Callable[[int], list[float]]) -> Table:
        last = self._model.num_layers - 1
        kinds = [layer if layer in (0, last) else 1 for layer in range(last + 1)]
        measured = {kind: measure(kind) for kind in set(kinds)}
        return np.array([measured[kind] for kind in kinds])

    def _real_edges(self, own: Ids, indptr: Any, sources: Ids) -> tuple[Adjacency, int]:
        graph = self._context.dataset.train.graph
        is_other = graph.mask(sources)
        is_other[own] = False
        columns = np.concatenate([own, np.flatnonzero(is_other)])
        places = np.empty(graph.num_vertices, dtype=np.int32)
        places[columns] = np.arange(len(columns))
        return Adjacency(indptr, places[sources], len(columns), self._alone.device), len(sources)

    def _block(self, num_inputs: int, num_outputs: int) -> _ProbeBlock:
        """Self-loops only."""
        ids, ones = as_ids(np.arange(num_inputs)), np.ones(num_inputs)
        loops = Adjacency(
            np.arange(num_outputs + 1), ids[:num_outputs], len(ids), self._alone.device
        )
        inputs, outputs = (
            Rows.of(own, num_outputs, self._alone) for own in (ids, ids[:num_outputs])
        )
        return _ProbeBlock(inputs, outputs, ones, ones[:num_outputs], loops, [])

    def _inputs(self, layer: int, num_rows: int) -> Tensor:
        if layer == 0:
            return self._context.inputs(np.resize(self._vertices, num_rows))
        return self._random(num_rows, self._model.carried_width).requires_grad_()

    def _random(self, num_rows: int, width: int) -> Tensor:
        values = np.resize(np.random.default_rng(0).random(1021, np.float32), (num_rows, width))
        return torch.from_numpy(values).to(self._alone.device, self._context.dtype)

    def _kept_bytes(self, layer: int, num_inputs: int, num_outputs: int) -> tuple[int, _ProbeBlock]:
        """The features are counted apart, and the last layer's output is kept for the loss."""
        h, block = self._inputs(layer, num_inputs), self._block(num_inputs, num_outputs)
        kept: list[Tensor] = []

        def keep(tensor: Tensor) -> Tensor:
            kept.append(tensor)
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            output = self._model.layer(layer, h, block, 0)
        is_last = layer == self._model.num_layers - 1
        sizes = _storages([*kept, output] if is_last else kept)
        if layer == 0:
            sizes = {key: size for key, size in sizes.items() if key not in _storages([h])}
        return sum(sizes.values()), block

    def _layer_seconds(self, layer: int, num_inputs: int, num_outputs: int) -> float:
        h, block = self._inputs(layer, num_inputs), self._block(num_inputs, num_outputs)

        def run() -> None:
            output = self._model.layer(layer, h, block, 0)
            output.backward(output.detach())
            if layer > 0:
                h.grad = None

        return self._seconds(run)

    def _seconds(self, run: Callable[[], object]) -> float:
        """The median of a few runs. The first only warms up."""
        times: list[float] = []
        while len(times) < 4 or (len(times) <= _MOST_REPEATS and sum(times) < _SECONDS_PER_TIMING):
            started = time.perf_counter()
            run()
            self._alone.meter.collect()  # Waits for the device.
            times.append(time.perf_counter() - started)
        return median(times[1:])


def _storages(tensors: list[Any]) -> dict[int, int]:
    storages = [tensor.untyped_storage() for tensor in tensors if isinstance(tensor, Tensor)]
    return {storage.data_ptr(): storage.nbytes() for storage in storages}


def _nbytes(inputs: Any) -> int:
    return int(inputs.nbytes)
