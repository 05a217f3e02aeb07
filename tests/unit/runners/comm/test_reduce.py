"""The all-reduce, on even and uneven clusters."""

import itertools

import pytest
import torch
from support.thread_ranks import bytes_across, on_ranks

from runners.comm import reduce
from runners.comm.reduce import AllReduce
from runners.comm.wire import Wire, row_bytes

WIDTH = 8
CASES = list(itertools.product((0, 1, 5, 60), (None, "bfloat16", "int8"), (False, True)))


def values_of(rank, num_rows):
    generator = torch.Generator().manual_seed(rank)
    return torch.randn(num_rows, WIDTH, dtype=torch.float64, generator=generator)


@pytest.mark.parametrize("workers", [[3], [1, 1], [2, 2], [3, 2], [2, 3, 2], [1, 1, 2, 1]], ids=str)
def test_all_get_the_same_sum_less_the_errors_and_it_crosses_once(workers, monkeypatch):
    monkeypatch.setattr(reduce, "_MIN_SHARE_BYTES", 64)

    def program(topology):
        results = []
        for num_rows, kind, listens in CASES:
            values, wire = values_of(topology.rank, num_rows), kind and Wire(kind, None)
            total = AllReduce(topology.ranks, values, topology, wire, listens)
            total.complete()
            results.append((values, total.errors, bytes_across(topology)))
        return results

    for (num_rows, kind, _), *ranks in zip(CASES, *on_ranks(workers, program), strict=True):
        sums, errors, sent = zip(*ranks, strict=True)
        exact = sum(values_of(rank, num_rows) for rank in range(sum(workers)))
        assert all(torch.equal(rank_sum, sums[0]) for rank_sum in sums)
        torch.testing.assert_close(sums[0] + (sum(errors) if kind else 0), exact)
        torch.testing.assert_close(sums[0], exact, atol=0.1, rtol=0)
        assert sum(sent) == 2 * (len(workers) - 1) * num_rows * row_bytes(kind or "float64", WIDTH)
        if num_rows == 60 and len(workers) > 1:
            assert sum(map(bool, sent)) == len(workers) * min(workers)
