"""Which runs count as runs on the same data."""

from dataclasses import replace

import pytest
from support.data import loader
from support.graphs import random_graph, write_npz, write_tables
from support.logs import made_up

from ae.comparison.comparing import mismatch
from ae.experiments.catalog import EXPERIMENTS, ClusterShape
from ae.experiments.run_specs import plan_runs
from ae.reporting.report import make_report
from ae.results.run import read_run
from runners.base.errors import UserError
from runners.formats.checkpoint_file import read_checkpoint, run_identity, write_checkpoint
from runners.settings.spec import make_spec

TOY = random_graph(60)


@pytest.mark.parametrize("write", [write_npz, write_tables])
def test_other_features_are_other_data(tmp_path, write):
    load, path = loader(tmp_path), tmp_path / "g.npz"

    def run(features, seed, *lacking):
        dataset = load(write(path, replace(TOY, features=features)), seed=seed)
        summary = {key: value for key, value in dataset.summary().items() if key not in lacking}
        made_up(seed=seed).model_copy(update={"dataset": summary}).write(tmp_path / "result.json")
        identity = run_identity(make_spec(dataset="g"), dataset.prepared, [1])
        return read_run(tmp_path / "result.json"), identity

    first, identity = run(TOY.features, 0)
    for seed in (0, 1):
        assert mismatch(first, run(-TOY.features, seed)[0], ["seed"]) == "data"
        assert mismatch(first, run(TOY.features, seed)[0], ["seed"]) is None
        assert mismatch(first, run(TOY.features, seed, "content")[0], ["seed"]) is None
    write_checkpoint(tmp_path / "saved", identity, b"weights")
    with pytest.raises(UserError, match="was made with data"):
        read_checkpoint(tmp_path / "saved", run(-TOY.features, 0)[1])


def test_graphs_with_few_labels_are_transductive_under_every_name():
    few = ["ogbn-papers100M", "papers100m", "/data/papers100M-bin", "/data/ogbn_papers100M_pyg"]
    few += ["cora", "/data/cora_v2"]
    shape = ClusterShape(workers=(1, 1), in_sandbox=True)
    runs = plan_runs([EXPERIMENTS["AE1"]], [*few, "ogbn-arxiv"], shape, 1, {})
    assert {run.spec.dataset for run in runs if run.spec.inductive} == {"ogbn-arxiv"}


def test_single_runs_on_other_data_of_one_name_are_told_apart(tmp_path):
    for name, content in {"a": "first", "b": "first", "c": "second"}.items():
        record = made_up()
        record.dataset["content"] = content
        (tmp_path / name).mkdir()
        record.write(tmp_path / name / "result.json")
    (text,) = make_report(tmp_path).texts.values()
    assert "c: full-batch was trained on other data than a: full-batch; b: full-batch." in text
    assert text.count("other data") == 1
