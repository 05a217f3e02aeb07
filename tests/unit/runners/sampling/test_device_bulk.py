"""Bulk sampling with tensor operators, against the compiled sampler of the host."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.alone import make_trainer
from support.devices import DEVICES
from support.graphs import random_graph
from support.strategies import graphs

from runners.graph.csr import as_ids
from runners.methods.bulk_sampling.minibatches import DeviceMinibatches, HostMinibatches
from runners.sampling.bulk import BulkSampler
from runners.sampling.device_bulk import DeviceSampler


def edges(layer, values):
    ids, indptr, columns = (
        np.array(part.tolist(), int) for part in (layer.ids, layer.indptr, layer.columns)
    )
    assert len(set(ids)) == len(ids)
    pairs = zip(np.repeat(ids[: len(indptr) - 1], np.diff(indptr)), ids[columns], strict=True)
    return dict(zip(pairs, [1] * len(columns) if values is None else values.tolist(), strict=True))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["sage", "ladies"])
@given(graph=graphs(), fanouts=st.lists(st.integers(-1, 6), min_size=1, max_size=3))
def test_the_device_draws_what_the_host_does(device, kind, graph, fanouts):
    order = np.random.default_rng(0).permutation(graph.num_vertices)
    batches, keys = (
        [as_ids(batch) for batch in (order[::4], [], order[:3], [])],
        [7, 8, 2**32 - 1, 9],
    )
    host = BulkSampler(lambda vertices: (graph, vertices), graph, kind, fanouts)
    sampler = DeviceSampler(graph, kind, fanouts, torch.device(device))
    pairs = zip(sampler.sample(batches, keys), host.sample(batches, keys), strict=True)
    for frontier, (found, expected) in zip(batches, pairs, strict=True):
        for on_device, other in zip(reversed(found), reversed(expected), strict=True):
            assert on_device.ids[: len(on_device.indptr) - 1].tolist() == frontier.tolist()
            assert edges(on_device, on_device.values) == pytest.approx(
                edges(other, other.values(graph))
            )
            frontier = on_device.ids


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "settings",
    [
        {"fanout": (3, 2, 2), "inductive": True},
        {"fanout": 2, "model": "gat"},
        {"fanout": 2, "model": "gcn", "directed": True},
        {"sampler": "ladies", "fanout": 9, "model": "gcn"},
    ],
    ids=str,
)
def test_minibatches_from_the_device_give_the_same_gradients(tmp_path, device, settings):
    toy = random_graph(120, degree=4)
    weights = np.arange(len(toy.sources)) % 7 + 0.5
    arrays = {"x": toy.features, "y": toy.labels, "edge_weight": weights}
    np.savez(tmp_path / "graph.npz", edge_index=np.stack([toy.sources, toy.targets]), **arrays)
    common = {"dataset": str(tmp_path / "graph.npz"), "batch_size": 16, "bulk": 3}
    common["device"] = "cpu" if device == "cpu" else "cuda"
    trainer = make_trainer(tmp_path, method="bulk-sampling", **common, **settings)
    context, traces = trainer.method.context, []
    for source in (HostMinibatches, DeviceMinibatches):
        trainer.method.minibatches = source(context, trainer.method.store)
        steps = trainer.steps(0, updates=False)
        traces.append([(loss, trainer.optimizer.gradients.clone()) for loss in steps])
    assert len(traces[0]) == 5
    torch.testing.assert_close(*traces, rtol=0, atol=1e-10)
