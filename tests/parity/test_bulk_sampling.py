"""Bulk sampling. Unlimited fanout against the whole graph is in test_parity.py."""

import itertools
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from parity.cases import GRAPHS, MODES, SAMPLERS, TOLERANCE
from parity.oracle import OneProcess
from scipy.stats import chisquare
from support.alone import make_trainer
from support.strategies import dense, graphs

from runners.graph.csr import CsrGraph, as_ids
from runners.sampling.bulk import BulkSampler


def sampler(graph, kind, fanouts):
    return BulkSampler(lambda vertices: (graph, vertices), graph, kind, fanouts)


@pytest.mark.parametrize("kind", SAMPLERS)
@given(graph=graphs(), fanouts=st.lists(st.integers(0, 5), min_size=1, max_size=3))
def test_blocks_hold_real_edges_and_the_right_number_of_distinct_picks(kind, graph, fanouts):
    links = dense(graph) + np.eye(graph.num_vertices)
    batches = [as_ids(np.arange(start, graph.num_vertices, 5)) for start in range(3)]
    for frontier, layers in zip(
        batches, sampler(graph, kind, fanouts).sample(batches, [1, 2, 3]), strict=True
    ):
        for layer, fanout in zip(reversed(layers), fanouts, strict=True):
            assert layer.ids[: len(frontier)].tolist() == frontier.tolist()
            assert len(set(layer.ids)) == len(layer.ids)
            rows = np.split(layer.ids[layer.columns], layer.indptr[1:])[:-1]
            for vertex, row in zip(frontier, rows, strict=True):
                assert links[vertex, row].all()
                available = (
                    links[vertex].sum() if kind == "sage" else links[vertex, layer.ids].sum()
                )
                assert (
                    len(set(row))
                    == len(row)
                    == (min(fanout + 1, available) if kind == "sage" else available)
                )
            if kind == "ladies":
                drawn = min(fanout, links[frontier].any(axis=0).sum())
                assert drawn <= len(layer.ids) <= drawn + len(frontier)
            frontier = layer.ids


@pytest.mark.parametrize("kind", SAMPLERS)
def test_frequencies_pass_a_chi_square_test(kind):
    toy = GRAPHS["dense"]
    graph = CsrGraph.from_edges(toy.sources, toy.targets, 150)
    links, batch = (
        dense(graph) + np.eye(150),
        as_ids(np.array([3] if kind == "sage" else [3, 4, 5])),
    )
    squares = links / np.outer(links.sum(axis=1), links.sum(axis=1))
    expected = links[3].copy() if kind == "sage" else squares[batch].sum(axis=0)
    expected[batch] = 0
    sampled = sampler(graph, kind, [1]).sample([batch] * 4000, range(4000))
    counts = np.bincount(
        np.concatenate([layer.ids[len(batch) :] for (layer,) in sampled]), minlength=150
    )
    assert not counts[expected == 0].any()
    possible = expected > 0
    assert (
        chisquare(counts[possible], expected[possible] / expected.sum() * counts.sum()).pvalue
        > 0.001
    )


def test_ladies_divides_columns_by_their_probability():
    # From the centre of a star, leaf u has p ∝ 1/degree(u); leaf 1 has two more links.
    graph = CsrGraph.from_edges(np.array([0, 0, 0, 1, 1]), np.array([1, 2, 3, 4, 5]), 6)
    p = np.array([1 / 4, 1 / 4, 1 / 2, 1 / 2]) / 1.5
    layers = [
        layer
        for (layer,) in sampler(graph, "ladies", [1]).sample(
            [as_ids(np.array([0]))] * 40, range(40)
        )
    ]
    found = {int(layer.ids[-1]): layer.inverse_chances[-1] for layer in layers}
    assert found == pytest.approx({0: 1, 1: 1 / p[1], 2: 1 / p[2], 3: 1 / p[3]})


@pytest.mark.parametrize("kind", SAMPLERS)
@pytest.mark.parametrize("variant", ["k1", "k3", *MODES])
@pytest.mark.parametrize("shape", ["2x2", "3x2"])
def test_samples_do_not_depend_on_bulk_workers_replication_or_mode(traces, kind, variant, shape):
    trace = traces(shape, f"{kind}/{variant}")
    assert len(trace["samples"]) > 10
    assert trace["samples"] == traces("1x1", f"{kind}/k1")["samples"]
    torch.testing.assert_close(
        trace["gradients"], traces(shape, f"{kind}/k1")["gradients"], **TOLERANCE
    )


@pytest.mark.parametrize("mode", ["c1", "c2"])
@pytest.mark.parametrize("shape", ["2x2", "3x2"])
def test_the_distributed_product_equals_the_serial_one(traces, mode, shape):
    toy = GRAPHS["dense"]
    links = ((toy.matrix() + toy.matrix().T).toarray() > 0) & ~np.eye(150, dtype=bool)
    for vertices, entries in traces(shape, f"sage/{mode}")["probe"]:
        assert entries == [np.flatnonzero(row).tolist() for row in np.eye(150)[vertices] @ links]


@pytest.mark.parametrize(("shape", "num_workers"), [("2x2", 4), ("3x2", 6)])
@pytest.mark.parametrize("replication", [1, 2])
def test_a_rank_holds_c_over_p_of_graph_and_features(traces, shape, num_workers, replication):
    whole = traces(shape, "sage/k1")["record"]["method_details"]
    split = traces(shape, f"sage/c{replication}")["record"]["method_details"]
    dealt = traces(shape, f"ladies/c{replication}")["record"]["method_details"]
    # A cut balances the vertices. Dealing them out balances their edges too.
    for key, details in itertools.product(("graph_bytes", "feature_bytes"), (split, dealt)):
        shares = np.array(details[key]) / whole[key]
        assert shares.sum() == pytest.approx(replication, rel=0.02)
        slack = 0.5 if details is split and key == "graph_bytes" else 0.3
        assert shares == pytest.approx(replication / num_workers, rel=slack)


@pytest.mark.parametrize("cache", ["none", "default", "ample"])
def test_cached_and_packed_rows_leave_losses_and_gradients_as_they_are(traces, cache):
    trace, whole = traces("2+1", f"cache/{cache}"), traces("2+1", "cache/whole-copies")
    for key in ("losses", "gradients"):
        torch.testing.assert_close(trace[key], whole[key], **TOLERANCE)


def test_the_default_cache_saves_traffic_and_holds_a_quarter_of_a_block(traces):
    none, default = (traces("2+1", f"cache/{cache}") for cache in ("none", "default"))
    assert default["crossed"] < none["crossed"]
    assert none["record"]["method_details"]["row_cache_bytes"] == [0] * 3
    held = default["record"]["method_details"]
    assert held["row_cache_bytes"] == pytest.approx([sum(held["feature_bytes"]) / 12] * 3, rel=0.1)
    extra = np.subtract(
        held["estimated_bytes"], none["record"]["method_details"]["estimated_bytes"]
    )
    assert extra.sum() > sum(held["row_cache_bytes"]) / 2  # Fewer rows are under way at once.


@pytest.mark.parametrize(("shape", "case"), [("3x2", "every-batch"), ("2+1", "local-targets")])
def test_every_vertex_is_trained_once_also_in_the_last_partial_step(traces, shape, case):
    trace = traces(shape, case)
    one, per_step = OneProcess(case, trace["initial"]), 7 * len(trace["sent"])
    num_full, rest = divmod(int((one.split == 1).sum()), per_step)
    assert 0 < rest < per_step - 7
    total = one.summed_loss(one.visible(1), one.split == 1, 0).item()
    assert np.dot([per_step] * num_full + [rest], trace["losses"]) == pytest.approx(total, abs=1e-8)


def test_the_next_bulk_is_sampled_while_this_one_trains(tmp_path, small_graph):
    trainer = make_trainer(
        tmp_path,
        dataset=str(small_graph),
        method="bulk-sampling",
        batch_size=50,
        bulk=2,
        replication=1,
    )
    sampler, calls = trainer.method.minibatches.sampler, threading.Semaphore(0)
    sample = sampler.sample
    sampler.sample = lambda *arguments: (sample(*arguments), calls.release())[0]
    steps = trainer.steps(0)
    next(steps)
    assert calls.acquire(timeout=20)
    assert calls.acquire(timeout=20)
    assert len(list(steps)) == 3
