"""Cooperative batches from the device's samplers, against the host's, on several workers.

The tensor operators run on the CPU here. tests/gpu and tests/parity run them on a GPU.
"""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.thread_ranks import on_ranks

from runners.context import Context
from runners.datasets.loaded import View
from runners.graph.csr import CsrGraph, as_ids, where
from runners.methods.granndis.batches import BatchId, ServerShare
from runners.methods.granndis.device_batches import DeviceBatches
from runners.methods.granndis.host_batches import HostBatches
from runners.settings.spec import make_spec
from runners.step.inputs import InputStore
from runners.tasks.base import Examples

SAMPLERS = [
    {"fanout": (2, -1, 1)},
    {"fanout": (0, 3, 100)},
    {"fanout": -1},
    {"sampler": "eas", "fanout": 1, "subgraph_hop": 4},
    {"sampler": "eas", "fanout": 2},
    {"sampler": "eas", "fanout": -1, "subgraph_hop": 2},
    {"sampler": "saint", "subgraph_hop": 5},
    {"sampler": "cluster"},
]


def context_of(spec, view, topology):
    """Each vertex's feature is its id."""
    features = SimpleNamespace(width=1, is_sparse=False, release=lambda: None)
    features.rows = lambda vertices: vertices[:, None].astype(np.float32)
    dataset = SimpleNamespace(train=view, features=features, split=view.owners, schema=None)
    return Context(spec, dataset, topology, 10**9)


def described(sampled):
    """Return a batch in global ids. The halo's come through the block's own exchange."""
    blocks, features = sampled
    assert features[:, 0].tolist() == blocks[0].inputs.ids.tolist()
    layers = []
    for block in blocks:
        ids = block.inputs.ids
        assert block.outputs.ids.tolist() == ids[: len(block.outputs)].tolist()
        columns = block.gather(ids.double()[:, None])[:, 0].long()
        sources, targets = block.adjacency.edge_index
        weights = block.adjacency.edge_weights(torch.float64)
        weights = [1] * len(sources) if weights is None else weights.tolist()
        edges = zip(ids[targets].tolist(), columns[sources].tolist(), weights, strict=True)
        of_rows = block.degrees.tolist(), block.num_kept.tolist()
        layers.append([sorted(edges), *(dict(zip(ids.tolist(), v, strict=False)) for v in of_rows)])
    return layers, blocks[-1].outputs.ids.tolist()


@pytest.mark.parametrize("options", SAMPLERS, ids=str)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 1000),
    workers=st.sampled_from([[1], [3], [2, 1]]),
    num_steps=st.integers(1, 3),
)
def test_the_device_draws_and_lays_out_what_the_host_does(options, seed, workers, num_steps):
    random = np.random.default_rng(seed)
    size = int(random.integers(2, 50))
    ends = random.integers(size, size=(2, random.integers(5 * size)))
    weights = random.integers(1, 9, ends.shape[1]) / 4 if seed % 2 else None
    graph = CsrGraph.from_edges(*ends, size, directed=seed % 3 == 0, weights=weights)
    view = View(graph, as_ids(random.integers(sum(workers), size=size)), None, "")
    has_every_row = num_steps == 1 and seed % 4 < 2
    is_training = has_every_row | (random.random(size) < 0.4)
    spec = make_spec(dataset="cora", method="cob", seed=seed, **options)

    def both(topology):
        inside = np.isin(view.owners, topology.server_ranks)
        shuffled = as_ids(np.random.default_rng(0).permutation(where(view.owners == topology.rank)))
        context, training = context_of(spec, view, topology), where(inside & is_training)
        of_task = Examples(None, where(is_training))
        share = ServerShare(
            context, InputStore(context), inside, of_task, training, num_steps, has_every_row
        )
        targets = {
            place: shuffled[np.isin(shuffled, share.examples_of(place))]
            for place in (BatchId(0, 0), BatchId(3, num_steps - 1))
        }
        sources = HostBatches(share), DeviceBatches(share)
        return [[described(source.sample(*at)) for at in targets.items()] for source in sources]

    for from_host, from_device in on_ranks(workers, both):
        assert from_device == from_host
