"""The parts of bulk sampling's 1.5D mode. Whole runs are in tests/parity/test_bulk_sampling.py."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.strategies import graphs

from runners.base.errors import UserError
from runners.graph.csr import CsrGraph, as_ids
from runners.methods.bulk_sampling.grid_cell import GridCell
from runners.methods.bulk_sampling.packing import message_bytes, pack, unpack
from runners.methods.bulk_sampling.row_cache import RowCache, cache_capacity
from runners.methods.bulk_sampling.targets import TargetSplitter
from runners.sampling.bulk import BulkSampler
from runners.settings.spec import make_spec
from runners.tasks.base import Examples


def bulk_spec(**settings):
    return make_spec(dataset="d", method="bulk-sampling", **{"replication": 1} | settings)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(("num_rows", "every"), [(0, 1), (7, 1), (7, 2), (7, 5), (7, 1000)])
def test_a_message_keeps_every_bit_and_shrinks_if_most_are_zeros(dtype, num_rows, every):
    rows = torch.zeros(num_rows * 13, dtype=dtype)
    rows[::every] = 0.3
    rows[1:3] = torch.tensor([-0.0, torch.nan])[: len(rows)]
    rows = rows.view(num_rows, 13)
    message = pack(rows)
    assert len(message) == message_bytes(rows)
    assert len(message) <= rows.nbytes / 2 if every >= 5 else len(message) == rows.nbytes
    assert unpack(message, num_rows, rows).view(torch.uint8).equal(rows.view(torch.uint8))


@given(capacity=st.integers(0, 8), bulks=st.lists(st.lists(st.integers(0, 11)), max_size=6))
def test_the_cache_trades_a_row_only_for_one_that_is_read_more(capacity, bulks):
    cache = RowCache(capacity, CsrGraph.from_edges(np.array([0]), np.array([1]), 12))
    stored, totals = np.full(capacity, -1), np.zeros(12, dtype=int)
    for bulk in bulks:
        vertices, reads = np.unique(as_ids(np.array(bulk)), return_counts=True)
        totals[vertices] += reads
        offered = np.union1d(cache.ids, vertices)
        slots, admitted = cache.admit(vertices, reads)
        stored[slots] = vertices[admitted]
        assert stored[: len(cache.ids)].tolist() == cache.ids.tolist()
        assert len(set(cache.ids)) == len(cache.ids)
        assert sorted(totals[cache.ids])[::-1] == sorted(totals[offered])[::-1][:capacity]


@pytest.mark.parametrize(
    ("workers", "size", "num_rows"),
    [([1, 1], None, 12), ([1, 1], "1KB", 10), ([1, 1], "1GB", 50), ([1, 1], 0, 0), ([2], "1GB", 0)],
)
def test_the_cache_is_no_larger_than_asked_nor_than_other_servers_rows(workers, size, num_rows):
    cell = GridCell(0, workers, 1, as_ids(np.arange(100) % 2))
    assert cache_capacity(bulk_spec(row_cache=size), cell, row_bytes=100) == num_rows


@pytest.mark.parametrize("local_targets", [None, True])
@pytest.mark.parametrize(("workers", "copies"), [((1, 1), 1), ((3, 2), 1), ((1, 2, 1), 2)])
@given(num_targets=st.integers(1, 40), seed=st.integers(0, 9))
def test_a_step_s_targets_go_to_their_servers(local_targets, workers, copies, num_targets, seed):
    spec = bulk_spec(replication=copies, local_targets=local_targets)
    rng, size = np.random.default_rng(seed), 3 * sum(workers)
    block_of = as_ids(rng.integers(sum(workers) // copies, size=num_targets))
    order, ranks = rng.permutation(num_targets), range(sum(workers))
    for step in range(-(-num_targets // size)):
        found = {}
        for cell in (GridCell(rank, workers, copies, block_of) for rank in ranks):
            splitter = TargetSplitter(spec, cell, Examples(None, order))
            for number, targets in splitter.share(order, step, 3).items():
                assert not cell.is_far[cell.holders(targets)].any()
                assert not found.keys() & set(targets)
                found |= dict.fromkeys(targets, number)
        numbers = {v: i // 3 for i, v in enumerate(order) if i // size == step}
        assert found.keys() == numbers.keys()
        assert local_targets or found == numbers


@given(graph=graphs(), fanouts=st.lists(st.integers(0, 3), min_size=1, max_size=3))
def test_joined_samples_compute_what_each_does_alone(graph, fanouts):
    def sums(layers):
        x = 1.5 ** layers[0].ids.astype(float)
        for layer in layers:
            assert layer.columns[layer.indptr[:-1]].tolist() == list(range(len(layer.row_ids)))
            x = np.array([row.sum() for row in np.split(x[layer.columns], layer.indptr[1:])[:-1]])
        return list(zip(layers[-1].row_ids, x, strict=True))

    sampler = BulkSampler(lambda vertices: (graph, vertices), graph, "sage", fanouts)
    batches = [as_ids(np.arange(start, graph.num_vertices, 4)) for start in range(3)]
    samples = sampler.sample(batches, [1, 2, 3])
    assert sums(sampler.join(samples)) == [pair for part in samples for pair in sums(part)]


@pytest.mark.parametrize(
    ("settings", "workers", "recipe"),
    [
        ({}, [3, 2], ["min-cut", 3, 2]),
        ({"replication": 2}, [2, 2, 2], ["min-cut", 2, 1]),
        ({"replication": 2}, [2, 2], ["cyclic", 2]),
        ({"sampler": "ladies"}, [1, 1], ["cyclic", 2]),
        ({"sampler": "ladies", "local_targets": True}, [1, 1], ["min-cut", 1, 1]),
        ({"partition": "random"}, [1, 1], ["random", 1, 1]),
    ],
)
def test_the_graph_is_cut_only_where_targets_can_follow(settings, workers, recipe):
    assert bulk_spec(**settings).rules.placement(workers) == recipe


@pytest.mark.parametrize(
    "option", [{"row_cache": 0}, {"local_targets": True}, {"partition": "random"}]
)
def test_options_of_the_partitioned_mode_need_it(option):
    with pytest.raises(UserError, match="give --replication"):
        bulk_spec(replication=None, **option)


def test_the_default_cache_gives_way_to_a_shortage_of_memory_but_a_chosen_one_does_not():
    assert [preferred for preferred, _ in bulk_spec().rules.preferences()] == [{}, {"row_cache": 0}]
    assert [preferred for preferred, _ in bulk_spec(row_cache="1GB").rules.preferences()] == [{}]
