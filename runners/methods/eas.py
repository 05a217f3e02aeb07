"""Expansion-aware sampling (Song et al., PACT 2024)."""

from runners.graph.csr import Ids
from runners.layout import LayerRule
from runners.methods.batches import ServerBatches


class ExpansionAwareSampling(ServerBatches):
    """A server keeps all of its own edges, and samples only beyond its boundary.

    Exact with a hop for every convolution and fanout -1.
    """

    def rules(self, targets: Ids, key: int) -> list[LayerRule]:
        return self.expansion_rules(key)
