"""The loss of links against its definition, on one worker and on several."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.data import loader
from torch.nn.functional import logsigmoid

from runners.base.keys import keyed_hash, make_key
from runners.comm.in_process import run_ranks
from runners.graph.csr import as_ids, where
from runners.tasks.base import OutputRanks
from runners.tasks.links.decoder import PairDecoder
from runners.tasks.links.objective import LocalPairs, PairObjective
from runners.tasks.links.pools import Pools

SPEC = SimpleNamespace(seed=7, negatives=None)


@pytest.mark.parametrize("num_ranks", [1, 4])
@pytest.mark.parametrize("first_target", [0, 14], ids=["one side", "two sides"])
def test_only_negatives_that_are_no_visible_edges_count(tmp_path, first_target, num_ranks):
    random = np.random.default_rng(0)
    edges = np.stack([random.integers(14, size=70), first_target + random.integers(14, size=70)])
    np.savez(tmp_path / "g.npz", edge_index=edges)
    links = loader(tmp_path)(tmp_path / "g.npz", task="link", edge_shares="60,20,20").links
    rows = torch.tensor(random.normal(size=(first_target + 14, 5)), requires_grad=True)

    numbers = np.arange(count := links.train.shape[1])
    ends = first_target + keyed_hash(numbers, make_key(7, "negatives", 3)) % 14
    drawn = np.stack([numbers * 14 // count, ends]).T.tolist()
    visible = set(map(frozenset, links.train.T.tolist()))
    negatives = [(a, b) for a, b in drawn if a != b and {a, b} not in visible]
    assert len(negatives) < count
    terms = [logsigmoid(rows[a] @ rows[b]) for a, b in links.train.T.tolist()]
    terms += [logsigmoid(-rows[a] @ rows[b]) for a, b in negatives]
    expected = -sum(terms) / (2 * count)
    (slopes,) = torch.autograd.grad(expected, rows)

    holders = as_ids(np.arange(len(rows)) % min(num_ranks, 3))  # The fourth has no vertex.

    def share(topology):
        local = as_ids(where(holders == topology.rank)[::-1])
        outputs, decoder = OutputRanks(holders, topology.ranks), PairDecoder("dot", 5)
        pairs, pools = LocalPairs(links, local, outputs, topology), Pools(links, SPEC)
        value = PairObjective(pairs, decoder, pools, 7).loss(rows[local], 3)
        return value.item(), torch.autograd.grad(value, rows)[0]

    values, gradients = zip(*run_ranks(num_ranks, share, lambda: lambda: None), strict=True)
    assert sum(values) == pytest.approx(expected.item(), abs=1e-12)
    torch.testing.assert_close(sum(gradients), slopes)
