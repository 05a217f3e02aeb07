"""The samplers of cooperative batching, by the name that `--sampler` gives."""

from functools import partial

from runners.base.keys import make_key
from runners.graph.csr import CsrGraph, Ids, Mask, Neighbours
from runners.sampling.neighbours import sample_neighbours
from runners.sampling.subgraphs import InducedSubgraph, expand, random_walks
from runners.settings.spec import RunSpec


def make_samplers(
    spec: RunSpec, graph: CsrGraph, inside: Mask, targets: Ids, key: int
) -> list[Neighbours]:
    """Return a sampler per convolution, input layer first, for a server's batch of `targets`.

    `inside` marks the server's own vertices. No sampler may go further than `CobRules.reach`.
    With `eas`, a server keeps all of its own edges, and samples only beyond its boundary. One batch
    with fanout -1 is exact under `sage`, and under `eas` with a hop for every convolution.
    """
    if spec.sampler == "eas":
        assert spec.subgraph_hop is not None
        members = expand(graph, inside, spec.subgraph_hop, spec.fanouts()[0], key)
    elif spec.sampler == "saint":
        assert spec.subgraph_hop is not None
        members = random_walks(graph, targets, spec.subgraph_hop, key)
    elif spec.sampler == "cluster":
        members = graph.mask(targets)
    else:
        assert spec.sampler == "sage"
        return [
            partial(sample_neighbours, graph, fanout=fanout, key=make_key(key, layer))
            for layer, fanout in enumerate(reversed(spec.fanouts()))
        ]
    return [InducedSubgraph(graph, members).neighbours] * spec.num_convs
