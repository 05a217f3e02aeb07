"""Flexible preloading (Song et al., PACT 2024)."""

from runners.blocks.counts import Counts
from runners.blocks.layout import LayerRule, LayoutBuilder
from runners.methods.base import Method
from runners.methods.workload import Workload
from runners.settings.spec import RunSpec


class FlexiblePreloading(Method):
    """A server computes the first k convolutions for its k-hop neighbourhood by itself.

    Those exchange only inside the server; later ones exchange across servers. Exact for any k.
    """

    def set_up(self) -> None:
        spec, view = self.context.spec, self.context.dataset.train
        assert spec.flexible_hop is not None
        rules = [
            LayerRule(view.graph.neighbours, within_server=layer < spec.flexible_hop)
            for layer in range(spec.num_convs)
        ]
        targets = self.targets(every_row=spec.norm == "batch")
        layout = LayoutBuilder(view, self.context.layout_topology).build(targets, rules)
        self.batch = self.whole_batch(layout)

    @classmethod
    def count(cls, spec: RunSpec, work: Workload) -> list[Counts]:
        return work.preloading(spec, Workload.halo_exchange)
