"""What cooperative batching asks of its samplers, whether they run on the host or on a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from runners.base.keys import make_key, shuffled
from runners.blocks.block import Block
from runners.blocks.layout import holders_among
from runners.context import Context
from runners.graph.csr import Ids, Mask, where
from runners.kernels.sparse_rows import Inputs
from runners.step.inputs import InputStore
from runners.tasks.base import Examples


class BatchId(NamedTuple):
    """A batch's round of sampling, and its step in the epoch."""

    round: int
    step: int


class Sampled(NamedTuple):
    blocks: Sequence[Block]
    features: Inputs


@dataclass(frozen=True)
class ServerShare:
    """A server's vertices, and how they are dealt into batches."""

    context: Context
    store: InputStore
    inside: Mask
    """The server's vertices, and any others whose outputs its examples need."""
    of_task: Examples
    examples: Ids
    """The server's, ascending."""
    num_steps: int
    has_every_row: bool
    """Whether the one batch computes all of the server's vertices, and not only its examples."""

    def examples_of(self, batch_id: BatchId) -> Ids:
        """Return the server's examples in a batch, ascending."""
        if self.num_steps == 1:
            return self.examples
        return np.sort(self._order(batch_id.round)[batch_id.step :: self.num_steps])

    def roots_of(self, batch_id: BatchId) -> Ids:
        """Return the vertices whose outputs the server's examples in a batch need, ascending."""
        return self.of_task.vertices(self.examples_of(batch_id), self.sample_key(batch_id))

    @cached_property
    def _order(self) -> Callable[[int], Ids]:
        seed, examples = self.context.spec.seed, self.examples
        return lru_cache(1)(lambda round_: shuffled(examples, make_key(seed, "batches", round_)))

    def sample_key(self, batch_id: BatchId) -> int:
        return make_key(self.context.spec.seed, "sample", *batch_id)

    def within(self, hops: int) -> Ids:
        """Return the vertices within `hops` of those from which the sampler sets out."""
        is_eas = self.context.spec.sampler == "eas"
        roots = where(self.inside) if is_eas else self.of_task.reach(self.examples)
        return self.context.dataset.train.graph.closure(roots, hops)

    def holders(self, vertices: Ids) -> Ids:
        owners = self.context.dataset.train.owners[vertices]
        return holders_among(vertices, owners, self.context.topology.server_ranks)

    def input_vertices(self) -> Ids:
        """Return every vertex whose features this worker could need, ascending."""
        reachable = self.within(self.context.spec.rules.reach())
        return np.compress(self.holders(reachable) == self.context.topology.rank, reachable)


class Batches(ABC):
    """Every worker of a server asks for the same batches in the same order."""

    @abstractmethod
    def sample(self, batch_id: BatchId, targets: Ids) -> Sampled:
        """Return this worker's share of a batch, whose output rows are `targets`."""

    @abstractmethod
    def preparing(self, batch_id: BatchId, targets: Ids) -> AbstractContextManager[None]:
        """Work on the batch that `sample` will be asked for next, while a step runs in here."""
