"""Running single layers of the model on small blocks, to learn what they send, keep and cost."""

import copy
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from runners.base.keys import make_key, shuffled
from runners.blocks.blank_block import BlankBlock
from runners.blocks.layout import arranged
from runners.blocks.typed_edges import TypedEdges
from runners.comm.topology import Topology
from runners.context import Context
from runners.graph.csr import Ids, InEdges
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.backward import backward_from
from runners.kernels.sparse_rows import JoinedRows, ModelInput
from runners.models.base import Model
from runners.models.input_widths import input_width
from runners.models.layered import LayeredModel
from runners.sampling.neighbours import sample_neighbours
from runners.step.inputs import InputStore

FEW_ROWS, _MOST_ROWS, _MOST_EDGES = 16, 1 << 14, 1 << 20
DEGREE = 8
# A GPU needs this many times more rows and edges before its time grows with them.
_LARGER_ON_GPU = 16
_MATRICES_PER_LAYER = 12  # At most, in a pass forward and backward.
_MATRICES_PER_SUM, _BYTES_PER_SAMPLED_EDGE = 4, 100
_SECONDS_PER_TIMING, _MOST_REPEATS = 0.02, 7

PerLayer = NDArray[np.float64]
"""A row per layer."""


@dataclass(frozen=True)
class Shapes:
    widths: PerLayer
    """The width of the rows that each layer aggregates."""
    directions: PerLayer
    """2 where those rows' gradients travel back, else 1."""
    kept: PerLayer
    """Bytes that backward needs, per input row, per output row and per edge."""
    feature_bytes: float
    """Bytes of one row of input features."""


@dataclass(frozen=True)
class Costs:
    """Measured seconds, forward and backward together."""

    layers: PerLayer
    """For each layer: a fixed time, and times per input row, per output row and per edge."""
    sampled_edge: float
    """The time to sample an edge and lay it out."""
    sampled_row: float
    """The time to gather an input row."""

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"layers": self.layers.tolist()}

    @classmethod
    def mean(cls, measured: list[dict[str, Any]]) -> "Costs":
        """Average several results of `as_json`."""
        return cls(
            **{name: np.mean([costs[name] for costs in measured], 0) for name in measured[0]}
        )


class Probe:
    """Measures a copy of the model, with no communication. One middle layer stands for all."""

    def __init__(self, context: Context, model: Model, vertices: Ids) -> None:
        """`vertices` are some whose features this worker has."""
        self._context, self._model = context, copy.deepcopy(model)
        self._vertices, self._store = vertices, InputStore(context)
        self._alone = Topology(0, [1], context.topology.device)
        self._is_typed = context.dataset.schema is not None and not model.is_plain
        # Each type has a range of ids, so the first few vertices would all be of one.
        self._tried = shuffled(vertices, make_key("probe")) if self._is_typed else vertices

    def shapes(self) -> Shapes:
        sent = self._per_layer(self._exchanges)
        kept = self._per_layer(lambda layers: self._slopes(self._kept_bytes, layers, 4 * FEW_ROWS))
        size = self._inputs(0, 16 * FEW_ROWS).nbytes / (16 * FEW_ROWS)
        return Shapes(sent[:, 0], sent[:, 1], kept[:, 1:], size)

    def costs(self, shapes: Shapes, typical_rows: int) -> Costs:
        view, larger = self._context.dataset.train, self._enlargement()
        n = min(
            max(typical_rows, 16 * FEW_ROWS),
            larger * _MOST_ROWS // (DEGREE if self._model.reads_rows else 1),
        )
        # What is timed must fit too, also where the run itself would be offloaded.
        room = self._context.memory_budget // self._row_bytes()
        n = min(n, max(room // self._num_matrices(), 4 * FEW_ROWS))
        most_edges = larger * _MOST_EDGES
        if view.graph.num_vertices > room // _MATRICES_PER_SUM:
            most_edges = min(most_edges, room // _MATRICES_PER_SUM)
        most_sampled = min(_MOST_EDGES, self._context.memory_budget // _BYTES_PER_SAMPLED_EDGE)
        vertices = arranged(view, self._vertices)
        ends = np.cumsum(view.graph.degrees(vertices))
        sampled, summed = (
            vertices[: max(np.searchsorted(ends, most), 1)] for most in (most_sampled, most_edges)
        )
        adjacency, num_edges = self._real_edges(summed, view.graph.neighbours(summed))

        @cache
        def edge_seconds(width: int) -> float:
            x = self._random(adjacency.num_columns, width)
            if self._is_typed:
                return self._typed_seconds(summed, adjacency, x) / num_edges / 2
            both = self._seconds(lambda: adjacency.transposed.multiply(adjacency.multiply(x)))
            return both / num_edges / 2

        def cost(layers: range) -> PerLayer:
            table = self._slopes(self._pass_seconds, layers, n)
            if not self._model.reads_rows:  # A sum's time depends on where the real rows lie.
                width = int(shapes.widths[layers].mean())
                table[:, 3] = edge_seconds(width) * shapes.directions[layers]
            return table

        def sample() -> Adjacency:
            return self._real_edges(sampled, sample_neighbours(view.graph, sampled, -1, 0))[
                0
            ].transposed

        num_gathered = 16 * FEW_ROWS if larger == 1 else n
        rows = self._store.features(vertices[:num_gathered], dense=True).to_dense()
        order = torch.arange(len(rows), device=rows.device)
        gathering = self._seconds(lambda: rows.index_select(0, order)) / len(rows)
        sampling = self._seconds(sample) / int(ends[len(sampled) - 1])
        return Costs(self._per_layer(cost), sampling, gathering)

    def _exchanges(self, layers: range) -> PerLayer:
        """Return each layer's `widths` and `directions`."""
        blocks = self._blocks([FEW_ROWS] * (len(layers) + 1), 1)
        self._forward(layers, self._inputs(layers.start, FEW_ROWS), blocks)
        widths = [sum(width for width, _ in block.exchanged) for block in blocks]
        back = [sum(width * needs for width, needs in block.exchanged) for block in blocks]
        return np.column_stack([widths, 1 + np.divide(back, widths)])

    def _enlargement(self) -> int:
        """Return how many times larger than on a CPU the timed blocks are, as memory allows."""
        if self._alone.device.type == "cpu":
            return 1
        size = _MOST_ROWS * self._row_bytes() * self._num_matrices()
        return max(min(self._context.memory_budget // size, _LARGER_ON_GPU), 1)

    def _row_bytes(self) -> int:
        context, dataset = self._context, self._context.dataset
        width = input_width(context.spec, dataset.features.width, dataset.schema)
        dense_width = 0 if self._store.is_sparse else width
        return max(dense_width, self._model.carried_width) * context.dtype.itemsize

    def _num_matrices(self) -> int:
        return _MATRICES_PER_LAYER * (1 if self._model.is_layered else self._model.num_layers)

    def _per_layer(self, measure: Callable[[range], PerLayer]) -> PerLayer:
        last = self._model.num_layers - 1
        if not self._model.is_layered:
            return measure(range(last + 1))
        kinds = [layer if layer in (0, last) else 1 for layer in range(last + 1)]
        measured = {kind: measure(range(kind, kind + 1)) for kind in set(kinds)}
        return np.concatenate([measured[kind] for kind in kinds])

    def _slopes(
        self, measure: Callable[[range, list[BlankBlock]], float], layers: range, n: int
    ) -> PerLayer:
        """Fit `measure` for each layer as: fixed, per input row, per output row and per edge.

        Blocks grow from few rows to `n`, from the inputs up. A cost that cannot be assigned to one
        layer is spread over all.
        """
        count, more = len(layers), n - FEW_ROWS

        def with_large(levels: int, degree: int = 1) -> float:
            sizes = [n] * levels + [FEW_ROWS] * (count + 1 - levels)
            return measure(layers, self._blocks(sizes, degree))

        totals = [with_large(levels) for levels in sorted({0, 1, 2, count + 1})]
        steps = np.diff(np.maximum.accumulate(totals)) / more
        table = np.zeros((count, 4))
        table[:, 0], table[0, 1:3], table[1:, 2] = (
            totals[0] / count,
            steps[:2],
            steps[-1] / max(count - 1, 1),
        )
        if self._model.reads_rows:
            extra = max(with_large(count + 1, DEGREE) - totals[-1], 0)
            table[:, 3] = extra / (n * (DEGREE - 1) * count)
        return table

    def _real_edges(self, outputs: Ids, edges: InEdges) -> tuple[Adjacency, int]:
        graph = self._context.dataset.train.graph
        is_other = graph.mask(edges.sources)
        is_other[outputs] = False
        columns = np.concatenate([outputs, np.flatnonzero(is_other)])
        places = np.empty(graph.num_vertices, dtype=np.int32)
        places[columns] = np.arange(len(columns))
        adjacency = Adjacency(edges.indptr, places[edges.sources], len(columns), self._alone.device)
        return adjacency, len(edges.sources)

    def _typed_seconds(self, outputs: Ids, adjacency: Adjacency, x: Tensor) -> float:
        """Return the time of real edges, with the products that each of their relations takes."""
        view, width = self._context.dataset.train, x.shape[1]
        edges = TypedEdges.of(view, outputs, adjacency, view.graph.neighbours(outputs).positions())
        assert edges is not None
        matrix = edges.matrix(True, x.dtype)
        weights = x.new_zeros(len(edges.schema.relations) + len(edges.schema.types), width, width)
        for_x, for_weights = torch.zeros_like(x), torch.zeros_like(weights)
        return self._seconds(
            lambda: matrix.add_gradients(
                matrix.multiply(x, weights), x, weights, for_x, for_weights
            )
        )

    def _blocks(self, sizes: list[int], degree: int) -> list[BlankBlock]:
        blocks = [BlankBlock.of(*shape, self._alone.device, degree) for shape in pairwise(sizes)]
        if not self._is_typed:
            return blocks
        view = self._context.dataset.train
        return [block.typed_as(view, np.resize(self._tried, len(block.inputs))) for block in blocks]

    def _forward(self, layers: range, h: ModelInput, blocks: list[BlankBlock]) -> Tensor:
        if isinstance(self._model, LayeredModel):
            return self._model.layer(layers.start, h, blocks[0], 0)
        return self._model.forward(h, blocks)

    def _inputs(self, layer: int, num_rows: int) -> ModelInput:
        if layer == 0:
            x = self._store.trial_input(np.resize(self._tried, num_rows))
            if isinstance(x, JoinedRows):
                return JoinedRows(x.features, x.learned.requires_grad_())
            return x.to_dense().requires_grad_() if self._context.spec.learned_embeddings else x
        return self._random(num_rows, self._model.carried_width).requires_grad_()

    def _random(self, num_rows: int, width: int) -> Tensor:
        values = np.resize(np.random.default_rng(0).random(1021, np.float32), (num_rows, width))
        return torch.from_numpy(values).to(self._alone.device, self._context.dtype)

    def _kept_bytes(self, layers: range, blocks: list[BlankBlock]) -> float:
        """Return the bytes that autograd saves, with the logits but without the input features."""
        h, kept = self._inputs(layers.start, len(blocks[0].inputs)), list[Tensor]()

        def keep(tensor: Tensor) -> Tensor:
            kept.append(tensor.detach())  # With its history, the graph would hold itself for ever.
            return kept[-1]

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            output = self._forward(layers, h, blocks)
        sizes = _storages([*kept, output] if layers.stop == self._model.num_layers else kept)
        features = (
            _storages([h.features if isinstance(h, JoinedRows) else h]) if layers.start == 0 else {}
        )
        return sum(size for key, size in sizes.items() if key not in features)

    def _pass_seconds(self, layers: range, blocks: list[BlankBlock]) -> float:
        h = self._inputs(layers.start, len(blocks[0].inputs))

        def run() -> None:
            output = self._forward(layers, h, blocks)
            backward_from(output, output.detach())
            if isinstance(h, Tensor):
                h.grad = None

        return self._seconds(run)

    def _seconds(self, run: Callable[[], object]) -> float:
        """Return the median time of a few runs, after one that warms up."""
        times: list[float] = []
        while len(times) < 3 or (len(times) <= _MOST_REPEATS and sum(times) < _SECONDS_PER_TIMING):
            started = time.perf_counter()
            run()
            self._alone.meter.wait_for_device()
            times.append(time.perf_counter() - started)
        return median(times[1:])


def _storages(tensors: list[Any]) -> dict[int, int]:
    dense = [
        tensor
        for tensor in tensors
        if isinstance(tensor, Tensor) and tensor.layout == torch.strided
    ]
    storages = [tensor.untyped_storage() for tensor in dense]
    return {storage.data_ptr(): storage.nbytes() for storage in storages}
