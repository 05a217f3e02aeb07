from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ae.experiments.catalog import EXPERIMENTS, ClusterShape, choose_experiments
from ae.experiments.grids import SHIPPED, user_experiment
from ae.experiments.run_specs import plan_runs
from ae.hosts.config import parse_config
from ae.running.sweep import by_cluster
from runners.base.errors import UserError

REAL = ("a", "b", "c")


def plan(entries, hosts=("sandbox",) * 2, trials=1, name="mine", **overrides):
    config = parse_config({"hosts": hosts, "experiments": {name: entries}}, Path("/"))
    experiment = user_experiment(name, config.experiments[name])
    shape = ClusterShape((2,) * len(hosts), hosts[0] == "sandbox")
    return config.cluster, plan_runs([experiment], ["cora"], shape, trials, overrides)


def test_a_grid_interleaves_its_methods_and_varies_the_seed():
    methods = {"base": "full-batch", "few": {"method": "eas", "fanout": 5}}
    entries = {"grid": {"--n-hidden": range(8, 17, 8)}, "methods": methods, "settings": {"seed": 5}}
    runs = plan(entries, trials=2)[1]
    assert [run.row for run in runs[:3]] == [
        "n_hidden=8, base",
        "n_hidden=8, few",
        "n_hidden=16, base",
    ]
    assert [(run.spec.seed, run.spec.fanout) for run in runs[2:6]] == [
        (5, None),
        (5, 5),
        (6, None),
        (6, 5),
    ]


def test_each_server_count_and_link_rate_gets_a_cluster():
    entries = {"grid": {"servers": [1, 3], "link": ["1gbit", None], "method": ["flx", "eas"]}}
    cluster, runs = plan(entries)
    found = [(len(sized.hosts), sized.link, len(at)) for sized, at in by_cluster(runs, cluster)]
    assert found == [(1, 10**9, 2), (1, None, 2), (3, 10**9, 2), (3, None, 2)]
    cluster, (run,) = plan({"settings": {"servers": 2}}, REAL)
    assert [host.name for host in run.cluster(cluster).hosts] == ["a", "b"]


@pytest.mark.parametrize(
    ("entries", "options", "message"),
    [
        ({"grid": {"hidden": [1]}}, {}, "Did you mean 'n_hidden'"),
        ({"grids": {}}, {}, "Did you mean 'grid'"),
        ({"grid": {"lr": 0.1}}, {}, "should be a valid list"),
        ({"grid": {"lr": [0.1, 0.1]}}, {}, "a value twice"),
        ({"grid": {"lr": [-1]}}, {}, "In the row 'lr=-1, auto': --lr -1 is not valid"),
        ({"grid": {"lr": [1]}, "settings": {"lr": 2}}, {}, "set it nowhere else"),
        ({"grid": {"link": ["fast"]}}, {}, "not a link rate"),
        ({"grid": {"link": ["1gbit"]}}, {"hosts": REAL}, "only the sandbox"),
        ({"grid": {"servers": [4]}}, {"hosts": REAL}, "`hosts` has 3"),
        ({"grid": {"n_epochs": [1, 2]}}, {"n_epochs": 3}, "leave out --n-epochs"),
        ({"methods": {"far": {"link": "1gbit"}}}, {}, "Methods share their link"),
        ({}, {"name": "../x"}, "cannot be called"),
        ({}, {"name": "ae1"}, "cannot be called"),
        ([], {}, "must be a dict"),
    ],
)
def test_mistakes_are_named(entries, options, message):
    with pytest.raises(UserError, match=message):
        plan(entries, **options)


KEYS = st.sampled_from(["servers", "workers", "link", "seed", "method", "dataset", "fanout", "lr"])
VALUES = st.sampled_from([None, True, -1, 2, 0.5, "flx", "1gbit", [2, 3], {}, object()])
SETTINGS = st.dictionaries(KEYS, VALUES, max_size=1)


@given(SETTINGS, st.dictionaries(KEYS, st.lists(VALUES, max_size=2), max_size=1), SETTINGS)
def test_any_grid_is_planned_or_refused(settings, grid, method):
    with suppress(UserError):
        assert plan({"settings": settings, "grid": grid, "methods": {"m": method}})[1]


def test_all_is_the_papers_and_the_shipped_grids_fit_the_cluster():
    chosen = choose_experiments(["LINKS", "all", "ae1"], SHIPPED.values())
    assert [chosen_one.name for chosen_one in chosen] == ["links", *EXPERIMENTS]
    runs = plan_runs([SHIPPED["scaling"]], ["reddit"], ClusterShape((4, 2, 1), False), 1, {})
    assert {run.workers for run in runs} == {(4,), (4, 2), (4, 2, 1)}
