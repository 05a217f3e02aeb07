"""What flexible preloading, cooperative batching and EAS compute and send."""

import numpy as np
import pytest
import torch
from parity.cases import COMMON, GRAPHS, SAMPLED, SHAPES, TOLERANCE
from parity.oracle import OneProcess

from runners.base.keys import make_key
from runners.graph.csr import CsrGraph
from runners.sampling.subgraphs import expand


def test_masking_computes_exactly_the_rows_that_the_targets_need(traces):
    toy = GRAPHS["few-targets"]
    links = (toy.matrix() + toy.matrix().T).toarray() + np.eye(len(toy.labels))
    needed = [
        int((np.linalg.matrix_power(links, hop) @ (toy.split == 1) > 0).sum()) for hop in (3, 2, 1)
    ]
    rows = traces("2+1", "flx0/deepgcn")["record"]["method_details"]["rows_per_layer"]
    assert np.sum(rows, axis=0).tolist() == needed
    assert needed[0] < len(toy.labels)


@pytest.mark.parametrize("method", ["flx3", "cob", "eas"])
@pytest.mark.parametrize("shape", ["2x2", "3x2"])
def test_only_gradients_cross_and_once_per_server(traces, shape, method):
    trace = traces(shape, f"{method}/graphsage")
    size = sum(gradient.nbytes for gradient in trace["gradients"][0].values())
    assert trace["crossed"] == COMMON["n_epochs"] * 2 * (len(SHAPES[shape]) - 1) * size


def test_the_baseline_sends_each_raw_halo_row_once_per_worker(traces):
    trace = traces("2x2", "full-batch/graphsage")
    toy, owners = GRAPHS["sparse"], trace["owners"].numpy()
    pairs = [
        *zip(toy.sources, toy.targets, strict=True),
        *zip(toy.targets, toy.sources, strict=True),
    ]
    rows = len({(u, owners[v]) for u, v in pairs if owners[u] // 2 != owners[v] // 2})
    floats = rows * (20 + 2 * 2 * 8)  # The inputs, then two hidden layers, there and back.
    size = sum(gradient.nbytes for gradient in trace["gradients"][0].values())
    assert trace["crossed"] == COMMON["n_epochs"] * (8 * floats + 2 * size)


@pytest.mark.parametrize("case", SAMPLED)
def test_a_server_samples_like_one_device_however_many_workers_it_has(traces, case):
    alone, together = traces("2x1", case), traces("2x2", case)
    torch.testing.assert_close(together["losses"], alone["losses"], **TOLERANCE)
    torch.testing.assert_close(together["gradients"], alone["gradients"], **TOLERANCE)


def test_batches_count_every_training_vertex_once(traces):
    trace = traces("3x2", "all-neighbours")
    one = OneProcess("all-neighbours", trace["initial"])
    per_server = np.bincount(trace["owners"][one.split == 1] // 2)
    sizes = [sum(len(range(step, count, 3)) for count in per_server) for step in range(3)]
    total = one.summed_loss(one.visible(1), one.split == 1, 0).item()
    assert np.dot(sizes, trace["losses"][:3]) == pytest.approx(total, abs=1e-8)
    assert trace["losses"][:3] != pytest.approx(trace["losses"][3:6])


def test_samples_are_kept_until_the_next_resampling(traces):
    first, second, third = np.reshape(traces("2x2", "sage-kept")["losses"], (3, 3))
    assert first.tolist() == second.tolist()
    assert not np.allclose(first, third)


def test_eas_trains_each_server_on_the_subgraph_that_it_admitted(traces):
    trace = traces("3x2", "eas")
    one, toy = OneProcess("eas", trace["initial"]), GRAPHS["dense"]
    graph = CsrGraph.from_edges(toy.sources, toy.targets, len(toy.labels))
    loss = 0
    for server in range(3):
        inside = trace["owners"] // 2 == server
        members = torch.from_numpy(expand(graph, inside.numpy(), 1, 1, make_key(5, "sample", 0, 0)))
        assert inside.sum() < members.sum() < len(members)
        loss += one.summed_loss(members, inside & (one.split == 1), 0) / (one.split == 1).sum()
    loss.backward()
    assert trace["losses"][0] == pytest.approx(loss.item(), abs=1e-8)
    torch.testing.assert_close(trace["gradients"][0], one.gradients(), **TOLERANCE)
