"""The minimum cover, and the rounding of the rows that cross."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.matching import matching_size
from support.strategies import graphs

from runners.comm.wire import Wire, row_bytes
from runners.graph.cover import crossings_into
from runners.graph.csr import as_ids, where


@given(
    graphs(max_vertices=60), st.lists(st.integers(1, 3), min_size=2, max_size=4), st.integers(0, 99)
)
def test_the_crossings_serve_every_cut_edge_and_equal_a_maximum_matching(graph, workers, seed):
    random, server_of = np.random.default_rng(seed), as_ids(np.repeat(range(len(workers)), workers))
    owners = as_ids(random.integers(sum(workers), size=graph.num_vertices))
    servers = server_of[owners]
    targets = where((servers == 0) & (random.random(len(owners)) < 0.8))
    crossings = crossings_into(graph, owners, server_of, targets)
    rows = graph.neighbours(targets)
    indptr, sources = rows.indptr, rows.sources
    edges = np.c_[np.repeat(targets, np.diff(indptr)), sources][servers[sources] != 0]

    assert len(crossings) == matching_size(np.c_[edges[:, 0], servers[edges[:, 1]]], edges[:, 1:])
    assert not server_of[crossings.receivers].any()
    rows, sums = crossings[~crossings.is_sum], crossings[crossings.is_sum]
    assert (rows.senders == owners[rows.vertices]).all()
    assert (sums.receivers == owners[sums.vertices]).all()
    summed = set(zip(sums.vertices, server_of[sums.senders], strict=True))
    assert all(s in rows.vertices or (d, servers[s]) in summed for d, s in edges)


def through(wire, rows):
    packed, result = wire.encode(rows), torch.empty_like(rows)
    assert packed.shape == (len(rows), row_bytes(wire.kind, rows.shape[1]))
    wire.decode(packed, result)
    return result


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (50, 64)])
def test_int8_is_within_a_step_of_each_row_s_own_scale(shape):
    torch.manual_seed(0)
    rows = torch.randn(shape) * torch.logspace(-12, 6, shape[0]).unsqueeze(1)
    rows[1:2] = 0
    steps = rows.abs().amax(1, keepdim=True) / 127
    assert ((through(Wire("int8", 1), rows) - rows).abs() <= steps * 1.001).all()


def test_int8_is_right_on_average_and_repeats_for_a_key():
    rows, wire = torch.tensor([[127, 0.25, -0.1, 3.9, -126.5]]), Wire("int8", 7)
    draws = torch.cat([through(wire, rows) for _ in range(2000)])
    torch.testing.assert_close(draws.mean(0), rows[0], atol=0.04, rtol=0)
    assert torch.equal(through(Wire("int8", 7), rows)[0], draws[0])


def test_bfloat16_rounds_to_nearest():
    rows = torch.randn(9, 5)
    assert torch.equal(through(Wire("bfloat16", 0), rows), rows.bfloat16().float())
