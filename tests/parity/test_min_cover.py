"""What min-cover and a narrow wire send, and whether the planner knew it beforehand."""

import numpy as np
import pytest
import torch
from parity.cases import CASES, GRADIENT_WIRES, GRAPHS, SHAPES, WIRES
from support.matching import matching_size
from support.reference import whole_edges

EVERY_CASE = [(shape, case) for shape in SHAPES for case in CASES[shape]]


@pytest.mark.parametrize("shape", ["2x2", "3x2", "2+1"])
def test_the_rows_that_cross_are_as_few_as_a_maximum_matching(traces, shape):
    trace, toy = traces(shape, "cover0/graphsage"), GRAPHS["sparse"]
    servers = np.repeat(range(len(SHAPES[shape])), SHAPES[shape])[trace["owners"]]
    sources, targets = whole_edges(toy.sources, toy.targets, len(servers)).numpy()
    needed, expected = toy.split == 1, []
    for _ in range(3):
        is_cut = needed[targets] & (servers[sources] != servers[targets])
        # An end of an edge is one vertex for each server at the other end.
        ends = [(targets, servers[sources]), (sources, servers[targets])]
        expected.insert(0, matching_size(*(np.c_[v, s][is_cut] for v, s in ends)))
        needed = np.isin(range(len(servers)), sources[needed[targets]])
    assert np.sum(trace["record"]["method_details"]["crossing_rows"], axis=0).tolist() == expected
    assert trace["crossed"] < traces(shape, "flx0/graphsage")["crossed"]


@pytest.mark.parametrize("case", WIRES | GRADIENT_WIRES)
def test_a_narrow_wire_sends_less_and_stays_near_the_exact_result(traces, case):
    kind, exact_case = case.split(":")
    rounded, exact = traces("2x2", case), traces("2x2", exact_case)
    assert (rounded["record"]["approximate"], exact["record"]["approximate"]) == (True, False)
    assert rounded["crossed"] < exact["crossed"]
    ours, theirs = (
        torch.cat([part.flatten() for part in trace["gradients"][0].values()])
        for trace in (rounded, exact)
    )
    limit = {"float32": 1e-5, "bfloat16": 0.05, "int8": 0.1}[kind.removesuffix("-gradients")]
    assert 0 < (ours - theirs).norm() / theirs.norm() < limit


def test_the_planner_predicts_the_bytes_of_every_case(traces):
    """Where features are fetched, it counts them on a few samples, and these graphs are tiny."""
    for shape, case in EVERY_CASE:
        trace = traces(shape, case)
        spec, forecast = trace["record"]["spec"], trace["record"]["plan"]["chosen"]
        fetches = spec["replication"] not in (None, sum(SHAPES[shape]))
        fetches = fetches or spec["boundary_rate"] not in (None, 0, 1)
        fetches = fetches or bool(spec["replication"] and spec["learned_embeddings"])
        predicted = forecast["inter_server_bytes"] * spec["n_epochs"]
        assert predicted == pytest.approx(trace["crossed"], rel=0.1 if fetches else 0.02), case


def test_auto_measures_the_link_and_says_why(traces):
    record = traces("2x2", "auto/graphsage")["record"]
    plan = record["plan"]
    assert record["spec"]["method"] == "auto"
    assert plan["chosen"] in plan["forecasts"]
    assert plan["chosen"]["epoch_seconds"] <= 1.03 * min(
        forecast["epoch_seconds"] for forecast in plan["forecasts"]
    )
    assert plan["link_bits_per_second"] > 0
    assert "fastest exact plan that fits" in plan["reason"]


@pytest.mark.parametrize("shape", ["2x1", "3x2"])
def test_the_dearer_a_fetch_the_fewer_rows_cross(traces, shape):
    details = [traces(shape, f"copies{n}/graphsage")["record"]["method_details"] for n in (2, 8)]
    cheap, dear = (np.sum(detail["crossing_rows"]) for detail in details)
    assert cheap > dear
