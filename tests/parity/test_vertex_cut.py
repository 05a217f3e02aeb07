"""What a vertex cut sends. Its exactness is in test_parity.py."""

import numpy as np
import pytest
from parity.cases import GRAPHS

from runners.base.errors import UserError
from runners.graph.csr import CsrGraph
from runners.methods.vertex_cut.edge_policies import cartesian_grid, local_edges, make_policy
from runners.settings.spec import make_spec

TOY = GRAPHS["dense"]
GRAPH = CsrGraph.from_edges(TOY.sources, TOY.targets, 150, directed=True)
MASTERS = np.arange(150, dtype=np.int32) // 25


def details(traces, shape, policy):
    variant = "gcnii" if shape == "3+2" else "gcn-directed"
    return traces(shape, f"{policy}/{variant}")["record"]["method_details"]


@pytest.mark.parametrize(
    ("policy", "idle", "busy"), [("oec", "reduce", "broadcast"), ("iec", "broadcast", "reduce")]
)
def test_a_phase_that_a_policy_does_not_need_sends_nothing(traces, policy, idle, busy):
    counts, trace = details(traces, "3x2", policy), traces("3x2", f"{policy}/gcn-directed")
    assert sum(counts[f"{idle}_rows"]) == 0
    weights = sum(gradient.numel() for gradient in trace["gradients"][0].values())
    # Three layers of width 8, there and back; and the gradient sync of three servers of two.
    floats = sum(counts[f"{busy}_rows"]) * 3 * 8 * 2 + (2 * 2 + 3 * 2) * weights
    assert trace["sent"].sum() == len(trace["losses"]) * 8 * floats


@pytest.mark.parametrize(("shape", "grid"), [("2x2", (2, 2)), ("3x2", (3, 2)), ("3+2", (5, 1))])
def test_cvc_talks_only_along_its_row_and_column(traces, shape, grid):
    assert cartesian_grid(grid[0] * grid[1]) == grid
    assert max(details(traces, shape, "cvc")["num_partners"]) == sum(grid) - 2


def test_broadcast_and_reduce_are_adjoint(traces):
    gathered, summed = np.sum(traces("3x2", "own-policy/graphsage")["probe"], axis=0).T
    assert np.abs(gathered).min() > 0
    np.testing.assert_allclose(gathered, summed, atol=1e-10)


@pytest.mark.parametrize(
    ("policy", "owner"),
    [
        ("oec", lambda s, d: s // 25),
        ("iec", lambda s, d: d // 25),
        ("cvc", lambda s, d: s // 50 * 2 + d // 25 % 2),
        ("hvc", lambda s, d: (d if GRAPH.indptr[s + 1] - GRAPH.indptr[s] > 6 else s) // 25),
    ],
)
def test_each_edge_lives_once_where_its_policy_says_whatever_the_block_size(
    policy, owner, monkeypatch
):
    monkeypatch.setattr("runners.methods.vertex_cut.edge_policies._EDGES_PER_BLOCK", 17)
    options = {"hub_threshold": 6} if policy == "hvc" else {}
    function = make_policy(
        make_spec(dataset="g", method="vertex-cut", policy=policy, **options), GRAPH
    )
    found = [
        (s, d, rank)
        for rank in range(6)
        for s, d in zip(*local_edges(GRAPH, MASTERS, function, rank, 6)[:2], strict=True)
    ]
    edges = {(s, d) for d, s in zip(TOY.sources, TOY.targets, strict=True) if s != d}
    assert sorted(found) == sorted((s, d, owner(s, d)) for s, d in edges)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s + 99", "from 0 to 5 per edge"),
        ("0", "per edge"),
        ("1 / 0", "p.py, line `return 1 / 0`: ZeroDivisionError"),
    ],
)
def test_a_wrong_policy_is_named(tmp_path, body, message):
    (tmp_path / "p.py").write_text(f"def f(s, d, masters, num_workers): return {body}")
    spec = make_spec(dataset="g", method="vertex-cut", policy=f"{tmp_path}/p.py:f")
    with pytest.raises(UserError, match=message):
        local_edges(GRAPH, MASTERS, make_policy(spec, GRAPH), 0, 6)
    (tmp_path / "p.py").write_text("def f(s, d, masters, num_workers): return masters[s]")
    assert (
        make_spec(dataset="g", method="vertex-cut", policy=spec.policy).computation()
        != spec.computation()
    )
