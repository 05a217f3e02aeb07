"""What a method tells the planner about its work, and the helpers with which it counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from runners.blocks.counts import Counts, Grid, halo_layer, server_layers
from runners.blocks.layout import holders_among
from runners.blocks.needs import Needs
from runners.graph.csr import Ids, Neighbours, where
from runners.models.base import Model
from runners.settings.spec import RunSpec
from runners.tasks.base import Task


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How a method runs its layers. The defaults are one step per epoch on the whole graph."""

    num_steps: int = 1
    sends_raw_rows: bool = False
    """Rows travel at their full width, before a weight narrows them."""
    overlaps: bool = False
    """Rows travel during aggregation."""
    never_waits_for_rows: bool = False
    """Rows travel during the whole step."""
    sent_share: float = 1
    """The share of the counted rows that travel."""
    stage_layers: Sequence[range] | None = None
    """The layers of each pipeline stage; None if every worker runs all."""
    num_chunks: int = 1
    """A layer runs this many times per step, each time on a part of its rows."""
    samplings_per_step: float = 0
    num_held_batches: int = 1
    num_history_copies: int = 0
    """Copies of each layer's input and halo rows that are kept between steps."""
    num_halo_copies: int = 0
    """Copies of each layer's halo rows alone."""
    has_dense_inputs: bool = False
    """Input features are dense even where they are stored sparse."""
    num_stored_rows: float | NDArray[np.float64] = 0
    """Feature rows that a worker holds outside its batches: one number for all, or one each."""
    stored_bytes: int = 0
    """Anything else that a worker holds."""
    layout_bytes_per_edge: int = 0
    """What laying the blocks out takes of the host's memory, even if the run is offloaded."""
    fetched_bytes: NDArray[np.float64] | None = None
    """Per worker and epoch: what sampling moves between servers."""


class Workload:
    """The training graph, as the context's spec places it on `grid`, and counts of its layers."""

    def __init__(self, task: Task, model: Model, grid: Grid) -> None:
        context = task.context
        self.context, self.model, self.grid = context, model, grid
        self.graph, self.owners = context.dataset.train.graph, context.dataset.train.owners
        self.training, self.minibatch_examples = task.examples, task.minibatch_examples
        self.members = where(self.owners >= 0)
        self._preloaded = cache(self._preloaded_layers)
        self.layer = cache(lambda count, hop: count(self, hop))
        """`layer(count, hop)` is `count(workload, hop)`, computed once."""

    @cached_property
    def needs(self) -> Needs:
        spec, dataset = self.context.spec, self.context.dataset
        return Needs(dataset, self.grid.server_of, spec.num_convs, spec.norm == "batch")

    def owners_under(self, spec: RunSpec) -> Ids:
        """Return each vertex's owner under `spec`'s method, which may place them otherwise."""
        recipe = spec.rules.placement(self.grid.workers)
        if recipe == self.context.spec.rules.placement(self.grid.workers):
            return self.owners
        from runners.graph.placement import place  # Imports METIS, which a run's ranks never need.

        return place(self.graph, self.owners >= 0, self.graph.mask(self.training), recipe)["owners"]

    def halo_exchange(self, hop: int) -> Counts:
        """Count a layer that fetches its halo from the owners, `hop` layers below the top."""
        outputs = where(self.needs.distances <= hop)
        return halo_layer(self.grid, self.graph.neighbours, outputs, self.owners)[0]

    def preloading(self, spec: RunSpec, upper: Callable[["Workload", int], Counts]) -> list[Counts]:
        """Count all layers, input layer first: `--flexible-hop` of them inside each server, and
        each later one by `upper(workload, hop)`, where `hop` is the number of layers above it."""
        assert spec.flexible_hop is not None
        num_upper, last = spec.num_convs - spec.flexible_hop, self.needs.last_hop
        layers = [self.layer(upper, min(hop, last)) for hop in range(num_upper)]
        if spec.flexible_hop:
            depth = spec.flexible_hop if num_upper < last else spec.num_convs - last
            layers += self._preloaded(min(num_upper, last), depth)[: spec.flexible_hop]
        return layers[::-1]

    def inside_servers(
        self, work_of: Callable[[int], tuple[Sequence[Neighbours], Ids]]
    ) -> list[Counts]:
        """Count the layers, from the top down, of servers that compute all the rows they need.

        `work_of(server)` returns a sampler per layer, from the top down, and the server's targets.
        """
        grid, vertices = self.grid, np.arange(len(self.owners), dtype=np.int32)

        def counts(server: int) -> Counts:
            holders = holders_among(vertices, self.owners, grid.ranks(server))
            return np.array(server_layers(grid, *work_of(server), holders, self.owners))

        return list(sum(map(counts, range(1, len(grid.workers))), counts(0)))

    def _preloaded_layers(self, hop: int, depth: int) -> list[Counts]:
        samplers = [self.graph.neighbours] * depth
        return self.inside_servers(lambda server: (samplers, self.needs.rows(hop, server)))
