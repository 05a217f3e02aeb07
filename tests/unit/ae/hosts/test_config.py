from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.shell import ROOT

from ae.experiments.catalog import EXPERIMENTS, ClusterShape
from ae.experiments.run_specs import plan_runs
from ae.hosts import requirements
from ae.hosts.config import default_config, load_config, parse_config
from launcher.agent.facts import describe_host
from launcher.base.errors import LaunchError
from runners.base.errors import UserError
from runners.base.places import dataset_folder


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "configs.py").write_bytes(text.encode(encoding))
    return load_config(tmp_path / "configs.py")


def test_the_shipped_config_is_the_default_sandbox():
    config = load_config(ROOT / "configs.py")
    assert config == default_config()
    assert (config.cluster.kind, config.cluster.link) == ("sandbox", 10**8)
    assert [host.workers for host in config.cluster.hosts] == [2, 2]


def test_a_host_overrides_the_shared_keys(monkeypatch):
    monkeypatch.setenv("KEPT", "1")
    host = {"host": "b", "gpus": (1, 3), "python": Path("env/bin/python"), "env": {"A": 2}}
    keys = {"gpus_per_server": 4, "env_loc": "~/python", "env": {"A": "1"}, "forward_env": ["KEPT"]}
    first, second = parse_config({"hosts": ("a", host), **keys}, Path("/base")).cluster.hosts
    assert (first.workers, first.python, first.env) == (4, "~/python", {"KEPT": "1", "A": "1"})
    assert (second.workers, second.python, second.env["A"]) == (2, "/base/env/bin/python", "2")
    assert second.environment()["CUDA_VISIBLE_DEVICES"] == "1,3"


def test_home_is_each_host_s_own():
    paths = {"env_loc": "$HOME/python", "data_loc": "${HOME}/data", "cache_loc": "$HOME"}
    config = parse_config({"hosts": ["a"], "datasets": ["$HOME/none"], **paths}, Path("/base"))
    (host,) = config.cluster.hosts
    assert (host.python, host.cache, config.data_loc) == ("~/python", "~", "~/data")
    assert config.datasets == ("~/none",)


def test_other_variables_are_those_of_the_machine_that_opens_the_path(tmp_path, monkeypatch):
    monkeypatch.setenv("DISK", "/here")
    paths = {"data_loc": "$DISK/data", "cache_loc": "/x/${DISK}y", "ssh_config": "$DISK/ssh"}
    config = parse_config({"hosts": ["a"], "datasets": ["$DISK/g"], **paths}, tmp_path)
    assert (config.cluster.ssh_config, config.datasets) == ("/here/ssh", ("/here/g",))
    monkeypatch.setenv("DISK", "/there")
    cache = config.cluster.hosts[0].cache
    assert describe_host([], cache, {})["cache"] == "/x/therey"
    assert dataset_folder(config.data_loc, tmp_path) == Path("/there/data")
    monkeypatch.delenv("DISK")
    with pytest.raises(OSError, match=r"DISK in .* is not set"):
        describe_host([], cache, {})
    with pytest.raises(UserError, match=r"DISK in .* is not set"):
        dataset_folder(config.data_loc, tmp_path)


def test_a_real_name_may_have_a_dollar(tmp_path):
    (base := tmp_path / "$unset one").mkdir()
    config = parse_config({"hosts": ["a"], "data_loc": "d", "cache_loc": "c"}, base)
    assert dataset_folder(config.data_loc, tmp_path) == base / "d"
    assert describe_host([], config.cluster.hosts[0].cache, {})["cache"] == str(base / "c")


def test_files_saved_on_windows_are_read(tmp_path):
    text = "global_configs = {\r\n 'hosts': ['a'], 'data_loc': '/données'}\r\n"
    assert load(tmp_path, text, "utf-8-sig").data_loc == "/données"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{'host': ['a']}", "Did you mean 'hosts'"),
        (
            "{'hosts': [{'host': 'a', 'worker': 2}]}",
            r"hosts\[0\]\['worker'\]. Did you mean 'workers'",
        ),
        ("{'hosts': 'a'}", "hosts is not valid: input should be a valid list"),
        ("{'hosts': []}", "at least 1 item"),
        ("{'hosts': [3]}", "must be a host's name"),
        ("{'hosts': ['a'], 'num_runners': 2}", "num_runners is 2, but hosts has 1"),
        ("{'hosts': ['a'], 'gpus_per_server': 0}", "gpus_per_server is not valid"),
        ("{'hosts': ['a', 'sandbox']}", "mixes 'sandbox' with real hosts"),
        ("{'hosts': ['a'], 'link': '1gbit'}", "sandbox's links only"),
        ("{'hosts': ['-oProxyCommand=x']}", "is not a host"),
        ("{'hosts': [\n'a'", "line 1: .* never closed"),
        ("\\\n{'hosts': [gpu1]}", "line 2: NameError"),
        ("['a']", "must define a dict"),
        ("exit(0)", "line 1: SystemExit"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, f"global_configs = {text}")


VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=5) | st.just("sandbox"),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["host", "env", 1]), inner)
    ),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from(["hosts", "link", "env", "datasets", "env_loc", 7]), VALUES))
def test_any_dict_is_understood_or_refused(values):
    with suppress(UserError, LaunchError):
        assert parse_config({"hosts": ["sandbox"]} | values, Path("/")).cluster.hosts


def test_the_experiments_have_the_artifact_settings():
    both = [EXPERIMENTS["AE1"], EXPERIMENTS["AE2"]]
    runs = {
        str(run): run.spec
        for run in plan_runs(both, ["ogbn-products", "pubmed"], ClusterShape((4, 4), False), 1, {})
    }
    cob, eas = runs["AE1 Products CoB"], runs["AE2 pubmed EAS"]
    assert len(runs) == 14
    assert (cob.lr, cob.dropout, cob.fanout, cob.resample_every) == (0.003, 0.3, 25, 0)
    assert (cob.n_epochs, cob.no_eval, cob.inductive, cob.seed) == (100, True, True, 7524)
    assert (eas.lr, eas.n_epochs, eas.inductive, eas.subgraph_hop, eas.fanout) == (
        0.01,
        1000,
        False,
        1,
        15,
    )


def test_an_installed_package_gives_the_requirements_from_its_metadata(monkeypatch, tmp_path):
    python, in_checkout = requirements._declared()
    monkeypatch.setattr(requirements, "CODE_ROOT", tmp_path)
    installed_python, installed = requirements._declared()
    assert python == installed_python == f">={requirements.OLDEST_PYTHON}"
    assert str(requirements.REQUIREMENTS["torch"]) in set(in_checkout) & set(installed)


@given(st.lists(st.integers(1, 8), min_size=1, max_size=5), st.booleans())
def test_every_experiment_fits_every_cluster(workers, in_sandbox):
    runs = plan_runs(
        list(EXPERIMENTS.values()), ["reddit"], ClusterShape(tuple(workers), in_sandbox), 1, {}
    )
    assert {run.experiment for run in runs} == set(EXPERIMENTS)
    assert len({str(run) for run in runs}) == len(runs)
    for run in runs:
        assert len(run.workers) == len(workers)
        assert in_sandbox or all(a <= b for a, b in zip(run.workers, workers, strict=True))
