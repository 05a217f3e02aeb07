"""What cooperative batching asks of its samplers, whether they run on the host or on a device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from runners.base.keys import make_key
from runners.blocks.block import Block
from runners.blocks.layout import dealt
from runners.graph.csr import Ids, Mask, where
from runners.kernels.sparse_rows import Inputs
from runners.methods.context import Context


class Place(NamedTuple):
    """A batch's round of sampling, and its step in the epoch."""

    round: int
    step: int


class Sampled(NamedTuple):
    blocks: Sequence[Block]
    features: Inputs
    labels: Tensor


@dataclass(frozen=True)
class ServerShare:
    """A server's vertices, and how they are dealt into batches."""

    context: Context
    inside: Mask
    training: Ids
    """The server's training vertices, ascending."""
    num_steps: int
    every_row: tuple[Ids, Ids] | None
    """If the one batch computes all rows: this worker's vertices, and the first, in the loss."""

    def order_key(self, round_: int) -> int:
        """Step s takes every `num_steps`-th of `training` from s on, in this key's order."""
        return make_key(self.context.spec.seed, "batches", round_)

    def sample_key(self, place: Place) -> int:
        return make_key(self.context.spec.seed, "sample", *place)

    def within(self, hops: int) -> Ids:
        """Return the vertices within `hops` of those from which the sampler sets out."""
        roots = where(self.inside) if self.context.spec.sampler == "eas" else self.training
        return self.context.dataset.train.graph.closure(roots, hops)

    def holders(self, vertices: Ids) -> Ids:
        owners = self.context.dataset.train.owners[vertices]
        return dealt(vertices, owners, self.context.topology.server_ranks)

    def input_vertices(self) -> Ids:
        """Return every vertex whose features this worker could need, ascending."""
        reachable = self.within(self.context.spec.rules.reach())
        return np.compress(self.holders(reachable) == self.context.topology.rank, reachable)

    def feature_bytes(self, vertices: Ids) -> int:
        return len(vertices) * self.context.dataset.features.width * self.context.dtype.itemsize


class Batches(ABC):
    """Every worker of a server asks for the same batches in the same order."""

    @abstractmethod
    def sample(self, place: Place) -> Sampled:
        """Return this worker's share of a batch."""

    @abstractmethod
    def preparing(self, place: Place) -> AbstractContextManager[None]:
        """Work on the batch that `sample` will be asked for next, while a step runs in here."""
