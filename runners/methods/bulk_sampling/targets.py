"""Which examples a worker trains on in each step."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from runners.base.keys import make_key, shuffled
from runners.graph.csr import Ids
from runners.methods.bulk_sampling.grid_cell import GridCell
from runners.sampling.bulk import BulkSampler, SampledLayer
from runners.sampling.hidden import HiddenEdges
from runners.settings.rules.bulk_sampling import EVEN_PLACEMENTS
from runners.settings.spec import RunSpec
from runners.tasks.base import Examples

Share = dict[int, Ids]
"""A worker's examples in one step, by the number of the minibatch that they are sampled for."""


@dataclass(frozen=True)
class Bulk:
    """A worker's shares of consecutive steps, which are sampled together."""

    shares: list[Share]
    of_task: Examples
    seed: int
    epoch: int

    @cached_property
    def examples(self) -> list[Ids]:
        """Each step's."""
        return [np.concatenate(list(share.values())) for share in self.shares]

    @cached_property
    def targets(self) -> list[Ids]:
        """The vertices that each step computes, in the order of its output rows."""
        return list(map(self.of_task.vertices, self.examples, self.draws))

    @property
    def draws(self) -> list[int]:
        """Each step's key for the task's random choices."""
        return [make_key(self.seed, "examples", self.epoch, min(share)) for share in self.shares]

    @property
    def keys(self) -> list[int]:
        """The random key of each minibatch in each share."""
        numbers = (number for share in self.shares for number in share)
        return [make_key(self.seed, "sample", self.epoch, number) for number in numbers]

    def sample(self, sampler: BulkSampler) -> list[list[SampledLayer]]:
        """Return each step's layers, from the input to the output."""
        if self.of_task.are_vertices:
            pieces = [piece for share in self.shares for piece in share.values()]
            sampled = iter(sampler.sample(pieces, self.keys))
            return [sampler.join([next(sampled) for _ in share]) for share in self.shares]
        steps = sampler.sample(self.targets, self.keys)  # Each share is of one minibatch.
        if not self.of_task.hides_edges:
            return steps
        hidden = (HiddenEdges(self.of_task.hidden(examples)) for examples in self.examples)
        return [
            [edges.from_layer(layer) for layer in layers]
            for edges, layers in zip(hidden, steps, strict=True)
        ]


class TargetSplitter:
    """Cuts an epoch's shuffled examples into minibatches, P for each step.

    Rank r takes minibatch t·P + r in step t, unless the blocks follow the graph's clusters. Then
    each server takes those of the step's targets that it holds, so that most of their neighbours
    are near. Each is still sampled with its minibatch's key, so the step's loss is the same.
    """

    def __init__(self, spec: RunSpec, cell: GridCell, of_task: Examples) -> None:
        self._spec, self._cell, self._of_task = spec, cell, of_task
        self._near = [rank for rank in cell.column if not cell.is_far[rank]]
        is_clustered = spec.rules.placement(cell.workers)[0] not in EVEN_PLACEMENTS
        # What LADIES draws for a target depends on the rest of its minibatch.
        self._follows_servers = is_clustered and spec.sampler == "sage"
        self._follows_servers &= len(self._near) < cell.num_blocks and of_task.are_vertices

    def bulks(self, epoch: int) -> list[Bulk]:
        spec = self._spec
        assert spec.batch_size and spec.bulk
        order = shuffled(self._of_task.ids, make_key(spec.seed, "minibatches", epoch))
        steps = range(math.ceil(len(order) / (spec.batch_size * self._cell.num_workers)))
        shares = [self.share(order, step, spec.batch_size) for step in steps]
        firsts = steps[:: spec.bulk]
        return [
            Bulk(shares[first : first + spec.bulk], self._of_task, spec.seed, epoch)
            for first in firsts
        ]

    def share(self, order: Ids, step: int, size: int) -> Share:
        """Return this rank's share of a step. It may have no targets."""
        cell = self._cell
        first = step * cell.num_workers + cell.column.start
        local = step * cell.num_workers + cell.rank
        # The targets of all minibatches of this grid column.
        targets = order[first * size : (first + cell.num_blocks) * size]
        if self._spec.local_targets:
            return {local: targets[cell.holders(self._of_task.anchors(targets)) == cell.rank]}
        if not self._follows_servers:
            return {local: order[local * size : (local + 1) * size]}
        in_server = np.flatnonzero(~cell.is_far[cell.holders(targets)])
        places = np.array_split(in_server, len(self._near))[self._near.index(cell.rank)]
        numbers = first + places // size
        share = {int(number): targets[places[numbers == number]] for number in np.unique(numbers)}
        return share or {local: targets[:0]}
