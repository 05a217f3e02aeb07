"""Turning a method's counts of rows and edges into bytes, memory and seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runners.blocks import counts as c
from runners.blocks.counts import Counts
from runners.comm.reduce import num_shares
from runners.comm.wire import row_bytes
from runners.graph.csr import Graph
from runners.methods.workload import Schedule, Workload
from runners.models.layered import LayeredModel
from runners.models.layers import BatchNorm
from runners.models.size import COPIES_OF_WEIGHTS
from runners.planning.network import Network
from runners.planning.probe import Costs, Shapes, Table
from runners.settings.spec import RunSpec
from runners.step.buckets import Bucket, gradient_buckets, layer_bytes
from runners.step.recomputation import segments
from runners.tasks.base import ExtraRows

# Temporary matrices of a layer: per row that it computes, and per row that it exchanges.
_PASSING_PER_ROW, _PASSING_PER_HALO_ROW = 6, 3
_BYTES_PER_EDGE = 8  # An int32 in the adjacency and one in its transpose.
_BYTES_PER_ROW = 48  # Ids, degrees, scales and offsets.
_FORWARD_SHARE = 0.4
# At every exchange the workers wait for the slowest, for about this share of the layer's time.
_STRAGGLING = 0.04


@dataclass(frozen=True)
class Speeds:
    network: Network
    costs: Sequence[Costs]
    """One for each worker."""
    processors: Sequence[tuple[Sequence[int], float]]
    """The workers that share cores or a GPU, and how many of them can run at once."""


class Forecaster:
    """Forecasts one spec. Its tables have a row per layer and a column per worker."""

    def __init__(
        self,
        spec: RunSpec,
        work: Workload,
        schedule: Schedule,
        shapes: Shapes,
        counts: Counts,
        extra_rows: Sequence[ExtraRows] = (),
    ) -> None:
        self._extra_rows = extra_rows
        context, model, grid, layers = work.context, work.model, work.grid, range(len(counts))
        self._spec, self._context, self._model, self._grid = spec, context, model, grid
        self._schedule, self._shapes, self._layer_bytes = schedule, shapes, layer_bytes(model)
        fetched = schedule.fetched_bytes
        self._fetched = np.zeros(len(grid)) if fetched is None else fetched
        self._layers = schedule.stage_layers or [layers]
        num_parts = len(grid) // len(self._layers)
        self._stages = [range(first, first + num_parts) for first in range(0, len(grid), num_parts)]
        self._buckets = [
            gradient_buckets(model, own, len(set(grid.server_of[ranks])))
            for own, ranks in zip(self._layers, self._stages, strict=True)
        ]
        self._counts = np.zeros_like(counts)
        for own, ranks in zip(self._layers, self._stages, strict=True):
            self._counts[np.ix_(own, ranks)] = counts[np.ix_(own, ranks)]

        self._widths, directions = shapes.widths, shapes.directions
        if schedule.sends_raw_rows and isinstance(model, LayeredModel) and not model.reads_rows:
            self._widths = np.array([model.aggregated_width(layer) for layer in layers])
            directions = np.array(
                [1 + (layer > 0 or model.first_rows_have_gradient) for layer in layers]
            )
        self._segments = segments(len(layers), bool(spec.recompute))
        self._repeats = np.array(layers) < self._segments[-1].start
        self._trips = directions + self._repeats
        self._row_bytes = self._widths * context.dtype.itemsize
        self._wire_bytes = np.array([self._on_wire(int(width)) for width in self._widths])

    def inter_server_bytes(self) -> int:
        rows = self._column(c.SENT).sum(1) @ (self._wire_bytes * self._trips)
        rows *= self._schedule.sent_share
        for own in self._extra_rows:
            rows += 2 * own.sent.sum() * self._on_wire(own.width) + own.request_bytes
        gradients = sum(2 * (num_servers - 1) * size for num_servers, size in self._syncs())
        gradients += 2 * (len(self._grid.workers) - 1) * self._statistics_bytes()
        outside_steps = 2 * self._handed_bytes().sum() + self._fetched.sum()
        return int(self._schedule.num_steps * (rows + gradients) + outside_steps)

    def replication(self) -> float:
        rows = self._counts[:, :, [c.ROWS_IN, c.BORROWED, c.RECEIVED]].sum((1, 2)).max()
        return float(rows / (self._context.dataset.train.owners >= 0).sum())

    def memory(self) -> NDArray[np.int64]:
        """Return each worker's peak bytes, not counting the interpreter."""
        schedule = self._schedule
        spec, shapes, dataset = self._spec, self._shapes, self._context.dataset
        rows_in, rows_out = self._column(c.ROWS_IN), self._column(c.ROWS_OUT)
        halo = self._column(c.BORROWED) + self._column(c.RECEIVED)
        matrix_row = self._model.carried_width * self._context.dtype.itemsize
        on_edges = shapes.kept[:, 2:] * self._column(c.EDGES)
        kept = shapes.kept[:, :1] * rows_in + shapes.kept[:, 1:2] * rows_out + on_edges
        kept += schedule.num_history_copies * (rows_in + halo) * self._row_bytes[:, None]
        # A model that reads its neighbours' rows needs them again in backward.
        num_halo_copies = schedule.num_halo_copies + self._model.reads_rows
        kept += num_halo_copies * halo * self._row_bytes[:, None]
        parts = self._segments
        activations = np.max([kept[part].sum(0) for part in parts], axis=0)
        activations += sum(rows_in[part.start] * matrix_row for part in parts[1:])
        passing = _PASSING_PER_ROW * rows_in * matrix_row + 2 * on_edges
        activations += (passing + _PASSING_PER_HALO_ROW * halo * self._row_bytes[:, None]).max(0)

        # Layers with the same counts share a block.
        distinct = list({own.tobytes(): layer for layer, own in enumerate(self._counts)}.values())
        structure = _BYTES_PER_EDGE * self._column(c.EDGES) + _BYTES_PER_ROW * (rows_in + halo)
        dense_row = dataset.features.width * self._context.dtype.itemsize
        feature_row = dense_row if schedule.has_dense_inputs else shapes.feature_bytes
        batch = structure[distinct].sum(0) + rows_in[0] * feature_row
        held = batch * schedule.num_held_batches
        # Gradient sync also holds what arrives and what left early, and two steps' errors.
        syncing = (len(self._grid.workers) > 1) * (4 if spec.rules.gradient_rounding() else 2)
        held += (COPIES_OF_WEIGHTS + syncing) * self._weight_bytes(range(len(kept)))
        held += schedule.num_stored_rows * feature_row + schedule.stored_bytes
        held += (
            sum(own.held_numbers for own in self._extra_rows) * self._context.weight_type.itemsize
        )
        if not spec.no_eval:
            graph: Graph = dataset.evaluation_views[1].graph
            num_rows = graph.num_vertices / len(self._grid)
            num_edges = graph.num_edges / len(self._grid)
            whole = num_rows * shapes.feature_bytes + _BYTES_PER_EDGE * num_edges
            held += whole  # For validation. The test needs as much again, once training is over.
            activations = np.maximum(
                activations, whole + (_PASSING_PER_ROW + 1) * num_rows * matrix_row
            )
        return np.asarray(held + activations, dtype=np.int64)

    def seconds(self, speeds: Speeds) -> float:
        """Return the time of an epoch."""
        schedule, network, num_chunks = self._schedule, speeds.network, self._schedule.num_chunks
        fixed, per_input, per_output, per_edge = np.array([own.layers for own in speeds.costs]).T
        rows_in, rows_out = self._column(c.ROWS_IN), self._column(c.ROWS_OUT)
        summing = per_edge * (self._column(c.EDGES) - rows_out)
        work = fixed * num_chunks * (rows_in > 0) + per_input * rows_in + per_output * rows_out
        work = (work + summing) * (1 + _FORWARD_SHARE * self._repeats[:, None])
        per_sample = np.array([[own.sampled_edge, own.sampled_row] for own in speeds.costs]).T
        work += per_sample[0] * self._column(c.EDGES) * schedule.samplings_per_step
        work[0] += per_sample[1] * rows_in[0] * schedule.samplings_per_step

        # Rows between servers are also copied in and out of buffers, as those inside one are.
        moved = self._column(c.BORROWED) + (self._column(c.SENT) + self._column(c.RECEIVED)) / 2
        # Rows that travel wider than they are summed are narrowed again by each receiver.
        moved *= 1 + 2 * (self._widths > self._shapes.widths)[:, None]
        talking = schedule.sent_share * moved.max(1) * self._row_bytes / network.inside_rate
        talking += num_chunks * network.inside_round * self._column(c.ROUNDS_INSIDE).max(1)
        talking += num_chunks * network.across_round * self._column(c.ROUNDS_ACROSS).max(1)
        talking *= self._trips
        busiest = np.maximum(*(self._per_server(self._column(k)) for k in (c.SENT, c.RECEIVED)))
        crossing = busiest.max(1) * self._wire_bytes * self._trips / network.across_rate
        crossing *= schedule.sent_share
        syncing = (
            max(2 * (count - 1) / count * size for count, size in self._syncs())
            / network.across_rate
        )
        last = self._buckets[0][-1].nbytes  # Only its way through the server is never hidden.
        carriers = num_shares(last, list(self._grid.workers))
        gathering = 2 * (max(self._grid.workers) - 1) * last / carriers / network.inside_rate
        sync_overhead = gathering + 2 * (
            network.inside_round + network.across_round / max(self._grid.workers)
        )
        of_extra = 0.0
        for own in self._extra_rows:
            ends = self._per_server(np.stack([own.sent, own.received])).max()
            of_extra += 2 * ends * self._on_wire(own.width) / network.across_rate
            of_extra += _elapsed(per_edge[-1:] * own.num_sums, speeds)[0]
        if len(self._stages) > 1:
            return (
                self._pipelined(speeds, work, talking + crossing)
                + syncing
                + sync_overhead
                + of_extra
            )

        rounds = (self._column(c.ROUNDS_INSIDE) + self._column(c.ROUNDS_ACROSS)).max(1)
        computing = _elapsed(work, speeds) * (1 + _STRAGGLING * rounds * self._trips)
        if schedule.overlaps:
            crossing = np.maximum(crossing - _elapsed(summing, speeds), 0)
        syncing = _exposed(self._buckets[0], syncing, (1 - _FORWARD_SHARE) * computing)
        sync_overhead += (len(self._buckets[0]) - 1) * (sync_overhead - gathering)
        if schedule.never_waits_for_rows:
            crossing = np.maximum(crossing.sum(keepdims=True) - computing.sum(), 0)
        step = computing.sum() + talking.sum() + crossing.sum() + syncing + sync_overhead + of_extra
        fetching = self._per_server(self._fetched[None]).max() / network.across_rate
        return float(schedule.num_steps * step + fetching)

    def _pipelined(self, speeds: Speeds, work: Table, waiting: Table) -> float:
        """Return a pipeline's seconds per step: the slowest stage's, plus the time to fill it."""
        filling = (len(self._stages) - 1) / self._schedule.num_chunks
        slowest = max(work[own].max(1).sum() + waiting[own].sum() for own in self._layers)
        computing = max(slowest * (1 + filling), _elapsed(work.sum(0, keepdims=True), speeds)[0])
        handing = (
            2 * self._per_server(self._handed_bytes()[None]).max() / speeds.network.across_rate
        )
        return float(max(computing, handing) + filling * min(computing, handing) / 2)

    def _handed_bytes(self) -> Table:
        """Return the bytes that each worker sends to the next stage on another server."""
        server_of, num_parts = self._grid.server_of, len(self._stages[0])
        crosses = np.r_[server_of[:-num_parts] != server_of[num_parts:], [False] * num_parts]
        size = self._on_wire(self._model.carried_width)
        return np.asarray(crosses * self._column(c.ROWS_OUT).max(0) * size, dtype=np.float64)

    def _syncs(self) -> list[tuple[int, int]]:
        """Return (servers, bytes between servers) of each stage's gradient all-reduce."""
        wire = self._spec.rules.gradient_rounding()
        return [
            (len(set(self._grid.server_of[ranks])), sum(own.bytes_on(wire) for own in buckets))
            for buckets, ranks in zip(self._buckets, self._stages, strict=True)
        ]

    def _statistics_bytes(self) -> int:
        """Return the bytes that batch norm all-reduces: three float64 per column, each way."""
        return sum(
            24 * len(norm.weight) * (2 + int(repeats))
            for layer, repeats in enumerate(self._repeats)
            for module in self._model.modules_of(layer)
            for norm in module.modules()
            if isinstance(norm, BatchNorm)
        )

    def _weight_bytes(self, layers: range) -> int:
        return sum(self._layer_bytes[layers.start : layers.stop])

    def _on_wire(self, width: int) -> int:
        return row_bytes(self._spec.wire or self._spec.row_type, width)

    def _column(self, column: int) -> Table:
        return self._counts[:, :, column].astype(np.float64)

    def _per_server(self, table: Table) -> Table:
        return np.add.reduceat(table, np.cumsum([0, *self._grid.workers[:-1]]), axis=1)


def _exposed(buckets: Sequence[Bucket], sending: float, backward: Table) -> float:
    """Return the seconds that gradient sync still takes after backward ends."""
    total, left = sum(bucket.nbytes for bucket in buckets), 0.0
    for index, bucket in enumerate(buckets):
        layer, later = bucket.lowest_layer, buckets[index + 1 :]
        shares_layer = any(own.lowest_layer == layer for own in later)
        hidden = backward[:layer].sum() + shares_layer * backward[layer] / 2
        queued = sum(own.nbytes for own in (bucket, *later))
        left = max(left, sending * queued / total - hidden)
    return float(left)


def _elapsed(work: Table, speeds: Speeds) -> Table:
    """Return each layer's seconds: those of the slowest worker or shared processor."""
    shared = [work[:, ranks].sum(1) / capacity for ranks, capacity in speeds.processors]
    return np.asarray(np.max([work.max(1), *shared], axis=0))
