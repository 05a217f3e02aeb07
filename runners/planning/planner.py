"""Forecasting on a real cluster or on a described one."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from runners.base.cache import Arrays
from runners.blocks.counts import NUM_COLUMNS, Counts, Grid
from runners.comm.wire import row_bytes
from runners.formats.forecasts import Forecast
from runners.graph.csr import where
from runners.machine.cores import num_at_once
from runners.machine.memory import resident_memory
from runners.methods.base import Method
from runners.methods.table import method_class
from runners.methods.workload import Schedule, Workload
from runners.models.base import Model
from runners.models.input_widths import learned_width
from runners.models.layered import LayeredModel
from runners.planning.embedding_rows import embedding_rows
from runners.planning.footprint import Footprint, evaluation_counts, of_training
from runners.planning.forecaster import Forecaster, Speeds
from runners.planning.network import NetworkSpeeds, measure_network
from runners.planning.offloading import Offloader, Room
from runners.planning.plain_probe import PlainProbe
from runners.planning.probe import Costs, Probe, Shapes
from runners.planning.resident_memory import EvaluationLoad
from runners.settings.rules.base import Settings
from runners.settings.spec import RunSpec, settings_that_affect
from runners.settings.tags import Affects
from runners.settings.variants import variant
from runners.tasks.base import ExtraRows, Task

_MAX_EDGES_TO_CUT = 20_000_000  # In all layers together.


class Planner:
    """All calls are collective. The worker with the most vertices does the counting."""

    def __init__(
        self,
        task: Task,
        model: Model,
        described: tuple[Sequence[int], float] | None = None,
    ) -> None:
        """`described` is (workers per server, the link's bits per second), if this one process
        plans for a cluster that it is not part of."""
        self._task, self.model, self._described = task, model, described
        self._context = context = task.context
        spec, topology, owners = context.spec, context.topology, context.dataset.train.owners
        self.grid = Grid(described[0] if described else topology.workers)
        parts = spec.rules.input_parts(range(topology.rank, topology.rank + 1), len(self.grid))
        parts = [int(np.bincount(owners[owners >= 0]).argmax())] if described else parts
        self._vertices = where(np.isin(owners, parts))
        self._sizes, budgets = zip(
            *topology.all_gather([len(self._vertices), context.memory_budget]), strict=True
        )
        self._lead = int(np.argmax(self._sizes))
        self.budgets = np.resize(budgets, len(self.grid))
        self.room = (
            Room.unlimited(spec.device == "cuda" or topology.device.type != "cpu", len(self.grid))
            if described
            else Room.measured(context)
        )
        self._scoring_bytes = scoring = task.scoring_bytes(len(self.grid))
        self.offloader = Offloader(context, model, self.grid, self.budgets, self.room, scoring)
        self._workload = Workload(task, model, self.grid)
        self._interpreter_bytes = 0
        self._rows_of_loss: dict[str, list[ExtraRows]] = {}

    def forecast(self, choices: Sequence[Settings], timed: bool) -> list[Forecast]:
        speeds = self.speeds if timed else None
        specs = [
            variant(self._context.spec, choice).fitted(self.grid.workers) for choice in choices
        ]

        def forecast_all() -> list[Any]:
            shapes, counts = self._shapes, self.counts(specs)
            return [
                self._forecast(settings, spec, shapes, of_spec, speeds).model_dump()
                for settings, spec, of_spec in zip(choices, specs, counts, strict=True)
            ]

        return [Forecast(**forecast) for forecast in self._on_lead(forecast_all)]

    def fetch_cost(self) -> int:
        """Return how many rows a server computes while one crosses its link and its gradient
        returns, as a power of two. It is 0 if a minimum cut of the graph would take too long."""
        speeds, context = self.speeds, self._context
        if context.dataset.train.graph.num_edges * (self.model.num_layers - 1) > _MAX_EDGES_TO_CUT:
            return 0

        def estimate() -> int:
            sharing = max((len(ranks) / at_once for ranks, at_once in speeds.processors), default=1)
            per_row = np.mean([costs.layers[1:, 1:3].sum(1) for costs in speeds.costs])
            computing = per_row * max(sharing, 1) / np.mean(self.grid.workers)
            width, wire = int(self._shapes.widths[1:].mean()), context.spec.wire
            size = row_bytes(wire, width) if wire else width * context.dtype.itemsize
            ratio = 2 * size / speeds.network.across_rate / max(computing, 1e-12)
            return int(2.0 ** round(math.log2(ratio)))

        return int(self._on_lead(estimate))

    @property
    def interpreter_bytes(self) -> int:
        return int(self._on_lead(lambda: self._interpreter_bytes))

    @cached_property
    def speeds(self) -> Speeds:
        """The measured speed of the network, and of the model's layers on each machine or GPU."""
        topology, size = self._context.topology, len(self.grid)
        if self._described:
            network = NetworkSpeeds.described(self._described[1], self.grid.workers)
            return Speeds(network, [self._costs()] * size, [])
        network = measure_network(topology, self._context.dtype)
        local_name = topology.processors[topology.rank]
        neighbours = {
            name: [rank for rank, other in enumerate(topology.processors) if other == name]
            for name in topology.processors
        }
        capacities = topology.all_gather(num_at_once(topology.device))
        processors = [(ranks, capacities[ranks[0]]) for ranks in neighbours.values()]
        # Workers are timed at the same time, since in training they compete for caches and memory.
        timers = {
            name: sorted(ranks, key=lambda rank: -self._sizes[rank])[: int(capacities[ranks[0]])]
            for name, ranks in neighbours.items()
        }
        is_timer = topology.rank in timers[local_name] and len(self._vertices) > 0
        measured = topology.all_gather(self._costs().as_json() if is_timer else None)
        costs = {
            name: Costs.mean([measured[rank] or measured[self._lead] for rank in ranks])
            for name, ranks in timers.items()
        }
        return Speeds(network, [costs[name] for name in topology.processors], processors)

    @cached_property
    def _probe(self) -> Probe:
        kind = PlainProbe if self.model.is_plain else Probe
        return kind(self._context, self.model, self._vertices)

    @cached_property
    def _shapes(self) -> Shapes:
        shapes = self._probe.shapes()
        # The probe has run the libraries' code once, which brought it into memory.
        self._interpreter_bytes = resident_memory(self._context.topology.device)
        return shapes

    def _costs(self) -> Costs:
        return self._probe.costs(self._shapes, len(self._vertices))

    def counts(self, specs: list[RunSpec]) -> Counts:
        """Return each method's own counts as [specs, layers, workers, columns], cached on disk."""
        dataset, is_whole = self._context.dataset, self._context.spec.norm == "batch"
        counted = set(settings_that_affect(Affects.WORK))
        settings = [spec.model_dump(include=counted) for spec in specs]
        key = [dataset.prepared.train_owners, self.grid.workers, is_whole, settings]
        key += [NUM_COLUMNS, *self.model.work_key]

        def build() -> Arrays:
            counts = [self._method(spec).count(spec, self._workload) for spec in specs]
            return {"counts": np.array(counts)}

        return dataset.cache.open(dataset.cache.entry("counts", key, build))["counts"]

    def _forecast(
        self, settings: Settings, spec: RunSpec, shapes: Shapes, counts: Any, speeds: Speeds | None
    ) -> Forecast:
        schedule = self._method(spec).schedule(spec, self._workload)
        if self.room.is_gpu:  # Also if it is only described, and this process has none.
            schedule = replace(schedule, has_dense_inputs=True)
        parts = self._workload, schedule, shapes, counts, self._extra_rows(spec, schedule, counts)
        forecaster, offloading = Forecaster(spec, *parts), None
        memory = forecaster.memory(None if spec.no_eval else self._evaluation)
        if spec.offload:
            offloading, memory = self.offloader.whole_run(
                self.footprint(spec, counts), spec.offload
            )
        elif (memory > self.budgets).any() and self.model.is_layered and not spec.no_eval:
            in_chunks, less_memory = self.offloader.evaluation(beside=forecaster.memory())
            if less_memory.max() < memory.max():
                offloading, memory = in_chunks, less_memory
        return Forecast(
            settings=settings,
            is_exact=spec.rules.is_exact(),
            inter_server_bytes=forecaster.inter_server_bytes(),
            replication=forecaster.replication(),
            memory_bytes=memory.tolist(),
            memory_share=float((memory / self.budgets).max()),
            epoch_seconds=forecaster.seconds(speeds) if speeds else None,
            num_steps=schedule.num_steps,
            offloading=offloading,
        )

    def footprint(self, spec: RunSpec, counts: Counts) -> Footprint:
        """Return what a run of `spec` with these `counts` holds if it is offloaded."""
        assert isinstance(self.model, LayeredModel)
        schedule = self._method(spec).schedule(spec, self._workload)
        work = counts, self._shapes, schedule, self._extra_rows(spec, schedule, counts)
        training = of_training(
            replace(self._context, spec=spec), self.model, *work, self.room.is_gpu
        )
        return training if spec.no_eval else training.beside(self.offloader.of_evaluation)

    @cached_property
    def _evaluation(self) -> EvaluationLoad:
        counts, on_host = evaluation_counts(self._context, self.grid)[0], self._scoring_bytes
        return EvaluationLoad(counts, self._task.num_outputs, 0 if self.room.is_gpu else on_host)

    def _extra_rows(self, spec: RunSpec, schedule: Schedule, counts: Counts) -> list[ExtraRows]:
        work, found = self._workload, []
        if self._task.needs_all_vertices and not spec.rules.has_minibatches():
            placement = str(spec.rules.placement(self.grid.workers))
            if placement not in self._rows_of_loss:
                outputs = self._method(spec).output_ranks(spec, work)
                self._rows_of_loss[placement] = self._task.extra_rows(self.grid, outputs)
            found += self._rows_of_loss[placement]
        if learned_width(spec, self._context.dataset.schema):
            found.append(embedding_rows(spec, work, schedule, counts[0]))
        return found

    def _method(self, spec: RunSpec) -> type[Method]:
        return method_class(spec.method, self.model.is_plain)

    def _on_lead(self, compute: Callable[[], Any]) -> Any:
        """Call `compute` on the lead worker only, and return its result on every rank."""
        topology = self._context.topology
        return topology.all_gather(compute() if topology.rank == self._lead else None)[self._lead]
