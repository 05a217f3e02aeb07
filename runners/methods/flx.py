"""Flexible preloading (Song et al., PACT 2024)."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from torch import Tensor

from runners import events
from runners.comm.topology import share
from runners.graph.csr import where
from runners.layout import LayerRule, LayoutBuilder
from runners.memory import preloading_bytes
from runners.methods.base import Method


class FlexiblePreloading(Method):
    """A server computes the first k convolutions for its k-hop neighbourhood by itself.

    Those exchange only inside the server; later ones exchange across servers. Exact for any k.
    """

    def set_up(self) -> None:
        spec, view = self.context.spec, self.context.dataset.train
        self.settled["flexible_hop"] = self._depth
        rules = [
            LayerRule(view.graph.neighbours, within_server=layer < self._depth)
            for layer in range(spec.num_convs)
        ]
        targets, in_loss = self.targets(every_row=spec.norm == "batch")
        layout = LayoutBuilder(view, self.context.topology).build(targets, rules)
        self._batch = self.whole_batch(layout, in_loss)

    def steps(self, epoch: int) -> Iterator[Tensor]:
        yield self.backward(self._batch, epoch)

    def estimate_memory(self) -> int:
        return self._needs[self._depth]

    @cached_property
    def _needs(self) -> list[int]:
        context = self.context
        view, ranks = context.dataset.train, context.topology.server_ranks
        own, width = where(np.isin(view.owners, ranks)), context.dataset.features.width
        return preloading_bytes(view.graph, own, len(ranks), width, context.spec)

    @cached_property
    def _depth(self) -> int:
        """The user's, or else the largest that fits on every worker."""
        context, deepest = self.context, self.model.num_layers
        if context.spec.flexible_hop is not None:
            return context.spec.flexible_hop
        fitting = [depth for depth, need in enumerate(self._needs) if need <= context.memory_budget]
        depth = int(min(share(max(fitting, default=0))))
        if depth < deepest and context.topology.rank == 0:
            events.note(f"flx preloads {depth} of {deepest} hops: more would not fit in memory")
        return depth
