"""Turning a method's counts of rows and edges into bytes, memory and seconds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runners.blocks import counts as c
from runners.blocks.counts import Counts
from runners.comm.reduce import num_shares
from runners.comm.wire import row_bytes
from runners.methods.workload import Schedule, Workload
from runners.models.layered import LayeredModel
from runners.models.layers import BatchNorm
from runners.planning.network import NetworkSpeeds
from runners.planning.probe import Costs, PerLayer, Shapes
from runners.planning.resident_memory import EvaluationLoad, ResidentMemory
from runners.settings.spec import RunSpec
from runners.step.buckets import Bucket, gradient_buckets
from runners.step.recomputation import segments
from runners.tasks.base import ExtraRows

_FORWARD_SHARE = 0.4
# At every exchange the workers wait for the slowest, for about this share of the layer's time.
_STRAGGLING = 0.04


@dataclass(frozen=True)
class Speeds:
    network: NetworkSpeeds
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
        self._work, self._extra_rows = work, extra_rows
        context, model, grid, layers = work.context, work.model, work.grid, range(len(counts))
        self._spec, self._context, self._model, self._grid = spec, context, model, grid
        self._schedule, self._shapes = schedule, shapes
        fetched = schedule.fetched_bytes
        self._fetched = np.zeros(len(grid)) if fetched is None else fetched
        self._layers = schedule.stage_layers or [layers]
        num_parts = len(grid) // len(self._layers)
        self._stages = [range(first, first + num_parts) for first in range(0, len(grid), num_parts)]
        self._buckets = [
            gradient_buckets(model, of_stage, len(set(grid.server_of[ranks])))
            for of_stage, ranks in zip(self._layers, self._stages, strict=True)
        ]
        self._counts = np.zeros_like(counts)
        for of_stage, ranks in zip(self._layers, self._stages, strict=True):
            self._counts[np.ix_(of_stage, ranks)] = counts[np.ix_(of_stage, ranks)]

        self._widths, directions = shapes.widths, shapes.directions
        if schedule.sends_raw_rows and isinstance(model, LayeredModel) and not model.reads_rows:
            self._widths = np.array([model.aggregated_width(layer) for layer in layers])
            directions = np.array(
                [1 + (layer > 0 or model.first_rows_have_gradient) for layer in layers]
            )
        self._repeats = np.array(layers) < segments(len(layers), bool(spec.recompute))[-1].start
        self._trips = directions + self._repeats
        self._row_bytes = self._widths * context.dtype.itemsize
        self._wire_bytes = np.array([self._on_wire(int(width)) for width in self._widths])

    def inter_server_bytes(self) -> int:
        rows = self._column(c.SENT).sum(1) @ (self._wire_bytes * self._trips)
        rows *= self._schedule.sent_share
        for extra in self._extra_rows:
            rows += 2 * extra.sent.sum() * self._on_wire(extra.width) + extra.request_bytes
        gradients = sum(2 * (num_servers - 1) * size for num_servers, size in self._syncs())
        gradients += 2 * (len(self._grid.workers) - 1) * self._statistics_bytes()
        outside_steps = 2 * self._handed_bytes().sum() + self._fetched.sum()
        return int(self._schedule.num_steps * (rows + gradients) + outside_steps)

    def replication(self) -> float:
        rows = self._counts[:, :, [c.ROWS_IN, c.BORROWED, c.RECEIVED]].sum((1, 2)).max()
        return float(rows / (self._context.dataset.train.owners >= 0).sum())

    def memory(self, evaluation: EvaluationLoad | None = None) -> NDArray[np.int64]:
        """Return each worker's peak bytes, not counting the interpreter."""
        work = self._work, self._schedule, self._shapes, self._counts, self._extra_rows
        return ResidentMemory(self._spec, *work, self._widths).peak(evaluation)

    def seconds(self, speeds: Speeds) -> float:
        """Return the time of an epoch."""
        schedule, network = self._schedule, speeds.network
        work, summing = self._work_seconds(speeds)
        talking, crossing = self._exchange_seconds(network)
        sent_shares = [2 * (count - 1) / count * size for count, size in self._syncs()]
        syncing = max(sent_shares) / network.across_rate
        gathering, sync_overhead = self._sync_overhead_seconds(network)
        of_extra_rows = self._extra_row_seconds(speeds)
        if len(self._stages) > 1:
            pipelined = self._pipelined(speeds, work, talking + crossing)
            return pipelined + syncing + sync_overhead + of_extra_rows

        rounds = (self._column(c.ROUNDS_INSIDE) + self._column(c.ROUNDS_ACROSS)).max(1)
        computing = _elapsed(work, speeds) * (1 + _STRAGGLING * rounds * self._trips)
        if schedule.overlaps:
            crossing = np.maximum(crossing - _elapsed(summing, speeds), 0)
        if schedule.never_waits_for_rows:
            crossing = np.maximum(crossing.sum(keepdims=True) - computing.sum(), 0)
        syncing = _exposed(self._buckets[0], syncing, (1 - _FORWARD_SHARE) * computing)
        sync_overhead += (len(self._buckets[0]) - 1) * (sync_overhead - gathering)
        layers = computing.sum() + talking.sum() + crossing.sum()
        step = layers + syncing + sync_overhead + of_extra_rows
        fetching = self._per_server(self._fetched[None]).max() / network.across_rate
        return float(schedule.num_steps * step + fetching)

    def _work_seconds(self, speeds: Speeds) -> tuple[PerLayer, PerLayer]:
        """Return each layer's computing on each worker, and the aggregation's part of it."""
        schedule, edges = self._schedule, self._column(c.EDGES)
        rows_in, rows_out = self._column(c.ROWS_IN), self._column(c.ROWS_OUT)
        fixed, per_input, per_output, per_edge = np.array([cost.layers for cost in speeds.costs]).T
        summing = per_edge * (edges - rows_out)
        dense = fixed * schedule.num_chunks * (rows_in > 0)
        dense += per_input * rows_in + per_output * rows_out
        work = (dense + summing) * (
            1 + _FORWARD_SHARE * (self._repeats[:, None] | bool(self._spec.offload))
        )
        per_sampled_edge = np.array([cost.sampled_edge for cost in speeds.costs])
        per_sampled_row = np.array([cost.sampled_row for cost in speeds.costs])
        work += per_sampled_edge * edges * schedule.samplings_per_step
        work[0] += per_sampled_row * rows_in[0] * schedule.samplings_per_step
        return work, summing

    def _exchange_seconds(self, network: NetworkSpeeds) -> tuple[PerLayer, PerLayer]:
        """Return each layer's time for messages and copies, and that between servers."""
        schedule, sent, received = self._schedule, self._column(c.SENT), self._column(c.RECEIVED)
        # Rows between servers are also copied in and out of buffers, as those inside one are.
        moved = self._column(c.BORROWED) + (sent + received) / 2
        # Rows that travel wider than they are summed are narrowed again by each receiver.
        moved *= 1 + 2 * (self._widths > self._shapes.widths)[:, None]
        copying = schedule.sent_share * moved.max(1) * self._row_bytes / network.inside_rate
        latency = network.inside_round * self._column(c.ROUNDS_INSIDE).max(1)
        latency += network.across_round * self._column(c.ROUNDS_ACROSS).max(1)
        talking = (copying + schedule.num_chunks * latency) * self._trips

        busiest = np.maximum(self._per_server(sent), self._per_server(received)).max(1)
        average = self._per_server(sent).mean(1)
        crossing = np.maximum(busiest / network.across_rate, average / network.crowded_rate)
        crossing *= self._wire_bytes * self._trips
        return talking, crossing * schedule.sent_share

    def _sync_overhead_seconds(self, network: NetworkSpeeds) -> tuple[float, float]:
        """Return the last bucket's way through its server, which is never hidden; and that with
        the latency of a bucket's messages."""
        last, most_workers = self._buckets[0][-1].nbytes, max(self._grid.workers)
        carriers = num_shares(last, list(self._grid.workers))
        gathering = 2 * (most_workers - 1) * last / carriers / network.inside_rate
        latency = 2 * (network.inside_round + network.across_round / most_workers)
        return gathering, gathering + latency

    def _extra_row_seconds(self, speeds: Speeds) -> float:
        per_edge, total = np.array([[cost.layers[-1, 3] for cost in speeds.costs]]), 0.0
        for extra in self._extra_rows:
            busiest = self._per_server(np.stack([extra.sent, extra.received])).max()
            total += 2 * busiest * self._on_wire(extra.width) / speeds.network.across_rate
            total += _elapsed(per_edge * extra.num_sums, speeds)[0]
        return total

    def _pipelined(self, speeds: Speeds, work: PerLayer, waiting: PerLayer) -> float:
        """Return a pipeline's seconds per step: the slowest stage's, plus the time to fill it."""
        filling = (len(self._stages) - 1) / self._schedule.num_chunks
        slowest = max(
            work[of_stage].max(1).sum() + waiting[of_stage].sum() for of_stage in self._layers
        )
        computing = max(slowest * (1 + filling), _elapsed(work.sum(0, keepdims=True), speeds)[0])
        handing = (
            2 * self._per_server(self._handed_bytes()[None]).max() / speeds.network.across_rate
        )
        return float(max(computing, handing) + filling * min(computing, handing) / 2)

    def _handed_bytes(self) -> PerLayer:
        """Return the bytes that each worker sends to the next stage on another server."""
        server_of, num_parts = self._grid.server_of, len(self._stages[0])
        crosses = np.r_[server_of[:-num_parts] != server_of[num_parts:], [False] * num_parts]
        size = self._on_wire(self._model.carried_width)
        return np.asarray(crosses * self._column(c.ROWS_OUT).max(0) * size, dtype=np.float64)

    def _syncs(self) -> list[tuple[int, int]]:
        """Return (servers, bytes between servers) of each stage's gradient all-reduce."""
        wire = self._spec.rules.gradient_rounding()
        return [
            (
                len(set(self._grid.server_of[ranks])),
                sum(bucket.bytes_on(wire) for bucket in buckets),
            )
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

    def _on_wire(self, width: int) -> int:
        return row_bytes(self._spec.wire or self._spec.row_type, width)

    def _column(self, column: int) -> PerLayer:
        return self._counts[:, :, column].astype(np.float64)

    def _per_server(self, table: PerLayer) -> PerLayer:
        return np.add.reduceat(table, np.cumsum([0, *self._grid.workers[:-1]]), axis=1)


def _exposed(buckets: Sequence[Bucket], sending: float, backward: PerLayer) -> float:
    """Return the seconds that gradient sync still takes after backward ends."""
    total, left = sum(bucket.nbytes for bucket in buckets), 0.0
    for index, bucket in enumerate(buckets):
        layer, later = bucket.lowest_layer, buckets[index + 1 :]
        shares_layer = any(other.lowest_layer == layer for other in later)
        hidden = backward[:layer].sum() + shares_layer * backward[layer] / 2
        queued = sum(other.nbytes for other in (bucket, *later))
        left = max(left, sending * queued / total - hidden)
    return float(left)


def _elapsed(work: PerLayer, speeds: Speeds) -> PerLayer:
    """Return each layer's seconds: those of the slowest worker or shared processor."""
    shared = [work[:, ranks].sum(1) / capacity for ranks, capacity in speeds.processors]
    return np.asarray(np.max([work.max(1), *shared], axis=0))
