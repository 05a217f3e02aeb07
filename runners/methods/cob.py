"""Cooperative batching (Song et al., PACT 2024)."""

from functools import partial

from runners.graph.csr import Ids
from runners.keys import make_key
from runners.layout import LayerRule
from runners.methods.batches import ServerBatches
from runners.sampling.neighbours import sample_neighbours
from runners.sampling.subgraphs import random_walks


class CooperativeBatching(ServerBatches):
    """Server-wide batches with a choice of sampler. Exact with `sage`, fanout -1 and one batch."""

    def rules(self, targets: Ids, key: int) -> list[LayerRule]:
        spec, graph = self.context.spec, self.context.dataset.train.graph
        if spec.sampler == "eas":
            return self.expansion_rules(key)
        if spec.sampler == "cluster":
            return self.subgraph_rules(graph.mask(targets))
        if spec.sampler == "saint":
            assert spec.subgraph_hop is not None
            return self.subgraph_rules(random_walks(graph, targets, spec.subgraph_hop, key))
        return [
            LayerRule(
                partial(sample_neighbours, graph, fanout=fanout, key=make_key(key, layer)),
                within_server=True,
            )
            for layer, fanout in enumerate(reversed(spec.fanouts()))
        ]
