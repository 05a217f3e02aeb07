"""What an offloaded run holds, by where it must or may lie."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from runners.base.cache import Arrays
from runners.blocks import counts as c
from runners.blocks.counts import Counts, Grid, halo_layer
from runners.context import Context
from runners.graph.csr import where
from runners.kernels.streaming import BYTES_PER_EDGE, MATRICES_PER_PRODUCT
from runners.methods.workload import Schedule
from runners.models.base import trained_parameters
from runners.models.input_widths import learned_width
from runners.models.layered import LayeredModel
from runners.models.size import COPIES_OF_WEIGHTS
from runners.planning.probe import Shapes
from runners.step.inputs import InputStore
from runners.step.offload.chunks import MATRICES_PER_CHUNK
from runners.step.offload.passes import widest_row_bytes
from runners.tasks.base import ExtraRows

Bytes = NDArray[np.float64]
"""One number per worker."""

_BYTES_PER_VERTEX = 24  # Of the whole graph: masks, and maps from ids to rows.
_BYTES_PER_ROW = 48  # Of a block: ids, degrees and offsets.
_ORDERING_BYTES_PER_ROW = 128
_COPIES_OF_OUTPUTS = 4  # The outputs, what the loss makes of them, and the gradients of both.
_LEAST_ROWS_PER_CHUNK = 16


@dataclass(frozen=True)
class Footprint:
    weights: Bytes
    """With their gradients and the optimizer's state, on the device."""
    on_device: Bytes
    """The outputs and the loss."""
    in_host_memory: Bytes
    """Arrays with a few numbers per vertex, and learned embeddings."""
    arrays: Bytes
    """Features and edges. They and `tables` go where `--offload` says."""
    tables: Bytes
    """Activations and their gradients."""
    least_chunk: Bytes
    """What a chunk needs of the device at its smallest."""

    def beside(self, other: "Footprint") -> "Footprint":
        """Return the footprint of both, if they take turns with the device and the tables."""
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)}
        shared = {
            name: np.maximum(getattr(self, name), getattr(other, name))
            for name in ("tables", "least_chunk")
        }
        return Footprint(**sums | shared)


def of_training(
    context: Context,
    model: LayeredModel,
    counts: Counts,
    shapes: Shapes,
    schedule: Schedule,
    extra_rows: list[ExtraRows],
    is_gpu: bool,
) -> Footprint:
    """`counts` is [layers, workers, columns]."""
    itemsize, layers = context.dtype.itemsize, range(len(counts))
    rows_in, rows_out, halo = counts[..., c.ROWS_IN], counts[..., c.ROWS_OUT], _halo(counts)
    widths = _widths(context, model)[:, None] * itemsize
    summed = shapes.widths[:, None] * itemsize
    if schedule.sends_raw_rows and not model.gathers_rows:
        summed = np.array([[model.aggregated_width(layer) * itemsize] for layer in layers])
    inputs = rows_in * widths[:-1]
    inputs[0] *= bool(learned_width(context.spec, context.dataset.schema))
    results = (rows_in + halo if model.gathers_rows else rows_out) * summed
    kept = np.cumsum(inputs + results, axis=0)
    # Backward holds the gradients of outputs, results and inputs, or those of the exchange.
    of_pass = rows_out * widths[1:] + results + inputs
    of_exchange = inputs + (rows_in + (halo > 0) * (rows_in + 3 * halo)) * summed
    gap = np.maximum(inputs, results).max(0)  # A freed table may be too small for the next.
    tables = (kept + np.maximum(of_pass, of_exchange)).max(0) + gap

    held = _held(context, model, counts, shapes.feature_bytes, is_gpu, num_edge_copies=2)
    weights = sum(weight.nbytes for weight in trained_parameters(model))
    num_copies = COPIES_OF_WEIGHTS + (3 if len(rows_in[0]) > 1 else 1)
    on_device = _COPIES_OF_OUTPUTS * rows_out[-1] * widths[-1]
    in_host_memory = held.in_host_memory + schedule.layout_bytes_per_edge * _num_edges(counts)
    for extra in extra_rows:
        extra_bytes = extra.held_numbers * context.weight_type.itemsize
        if extra.is_input:
            in_host_memory = in_host_memory + extra_bytes
        else:
            on_device = on_device + extra_bytes
    if context.spec.wire:
        in_host_memory = in_host_memory + 3 * (halo * summed).max(0)
    return replace(
        held,
        weights=held.weights + num_copies * weights,
        on_device=on_device,
        in_host_memory=in_host_memory,
        tables=tables,
    )


def evaluation_counts(context: Context, grid: Grid) -> Counts:
    """Count a layer of the test, which computes every vertex, as [1, workers, columns]."""
    view, cache = context.dataset.evaluation_views[1], context.dataset.cache
    key = [view.name, context.dataset.prepared.eval_owners, grid.workers, c.NUM_COLUMNS]

    def build() -> Arrays:
        members = where(view.owners >= 0)
        return {"counts": halo_layer(grid, view.graph.neighbours, members, view.owners)[0][None]}

    return cache.open(cache.entry("counts", key, build))["counts"]


def of_evaluation(
    context: Context, model: LayeredModel, grid: Grid, is_gpu: bool, scoring_bytes: int
) -> Footprint:
    """Of the test. `scoring_bytes` are the task's."""
    counts = evaluation_counts(context, grid)
    rows, halo = counts[0, :, c.ROWS_IN], _halo(counts)[0]
    widths = _widths(context, model)
    if not learned_width(context.spec, context.dataset.schema):
        widths[0] = min(widths[0], widths[1])
    num_rows = 3 * rows + (halo > 0) * (rows + 3 * halo)  # Inputs, operands, and sums or outputs.
    # Validation's layers have fewer rows than the test's, but then they share no block.
    held = _held(context, model, counts, _feature_bytes(context), is_gpu, model.num_layers)
    outputs = rows * widths[-1] * context.weight_type.itemsize
    return replace(
        held,
        in_host_memory=held.in_host_memory + 2 * outputs + scoring_bytes,
        arrays=held.arrays + 2 * outputs,
        tables=num_rows * widths.max() * context.dtype.itemsize,
    )


def _held(
    context: Context,
    model: LayeredModel,
    counts: Counts,
    feature_bytes: float,
    is_gpu: bool,
    num_edge_copies: int,
) -> Footprint:
    """Return the footprint of laid-out blocks and their features."""
    graph, rows_in = context.dataset.train.graph, counts[..., c.ROWS_IN]
    blocks = _distinct(counts)
    per_row = _BYTES_PER_ROW * (blocks[..., c.ROWS_IN] + _halo(blocks)).sum(0)
    in_host_memory = _BYTES_PER_VERTEX * graph.num_vertices + _ORDERING_BYTES_PER_ROW * rows_in[0]
    features = rows_in[0] * feature_bytes
    edge_bytes = 4 * num_edge_copies
    if graph.has_edge_data:  # With positions, and weights in the rows' type.
        edge_bytes = 2 * edge_bytes + 8
        in_host_memory = in_host_memory + 8 * num_edge_copies * _num_edges(counts)
    is_sparse = InputStore(context).is_sparse
    least_chunk = _least_chunk(context, model, is_gpu)
    nothing = np.zeros(counts.shape[1])
    return Footprint(
        weights=nothing,
        on_device=nothing,
        in_host_memory=in_host_memory + per_row + 3 * is_sparse * features,
        arrays=edge_bytes * _num_edges(counts) + (not is_sparse) * features,
        tables=nothing,
        least_chunk=nothing + least_chunk,
    )


def _least_chunk(context: Context, model: LayeredModel, is_gpu: bool) -> int:
    """A row's neighbours reach a GPU together, and on a CPU too if the model reads their rows."""
    row_bytes = max(widest_row_bytes(context, model, layer) for layer in (0, model.num_layers - 1))
    degree = int(np.diff(context.dataset.train.graph.indptr).max(initial=0)) + 2
    if model.gathers_rows:
        hub = degree * (MATRICES_PER_CHUNK // 2 * row_bytes + BYTES_PER_EDGE)
    else:
        summed = model.carried_width * context.weight_type.itemsize
        hub = is_gpu * degree * (MATRICES_PER_PRODUCT * summed + BYTES_PER_EDGE)
    return max(hub, _LEAST_ROWS_PER_CHUNK * MATRICES_PER_CHUNK * row_bytes)


def _widths(context: Context, model: LayeredModel) -> NDArray[np.int64]:
    """Return the width of each layer's input, and of the output."""
    first = model.input_width
    return np.array([first, *[model.carried_width] * (model.num_layers - 1), model.num_outputs])


def _feature_bytes(context: Context) -> float:
    store = InputStore(context)
    if not store.is_sparse:
        return store.row_bytes
    some = context.owned(context.dataset.train)[:256]
    return store.features(some).nbytes / max(len(some), 1)


def _distinct(counts: Counts) -> Counts:
    """Layers with the same counts share a block."""
    return np.unique(counts, axis=0)


def _num_edges(counts: Counts) -> Bytes:
    return np.asarray(_distinct(counts)[..., c.EDGES].sum(0), np.float64)


def _halo(counts: Counts) -> Counts:
    return counts[..., c.BORROWED] + counts[..., c.RECEIVED]
