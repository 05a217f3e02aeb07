"""An unchanged PyG model, from the command line to its weights in PyG again."""

import json
import runpy

import numpy as np
import pytest
import torch
from support.graphs import random_graph
from support.reference import whole_edges
from support.shell import ROOT
from support.typed import saved, typed_graph
from torch_geometric.transforms import ToUndirected

from ae.hosts import site
from halograph.actions.class_source import source_of

EXAMPLE, TYPED_EXAMPLE = ROOT / "examples/plain.py", ROOT / "examples/typed.py"


@pytest.fixture(autouse=True)
def _warm_ranks_share_pyg(monkeypatch):
    monkeypatch.setattr(site, "_PRELOADED", (*site._PRELOADED, "torch_geometric"))


def test_it_preloads_on_a_slow_link_and_its_weights_load_in_one_process(shell, warm, small_graph):
    flags = f"--dataset {small_graph} --model {EXAMPLE}:Gcn --n-hidden 32 --n-epochs 3"
    shell.halograph(f"train {flags} --servers 2 --link 1mbit --no-baselines --out run").succeeds()
    record = json.loads((shell.folder / "run/result.json").read_text())
    assert record["method_details"]["preloaded_hops"] == [3, 3]
    assert not record["approximate"]

    toy, net = random_graph(300), runpy.run_path(str(EXAMPLE))["Gcn"](20, 3, 32).eval()
    net.load_state_dict(torch.load(shell.folder / "run/model.pt"))
    net.third.lin.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    edges, seen = whole_edges(toy.sources, toy.targets, 300), []
    with torch.no_grad():
        logits = net(torch.from_numpy(toy.features), edges[:, edges[0] != edges[1]])
    warm.halograph("predict run --workers 2 --embeddings --out again").succeeds()
    for name, true in {"run/logits": logits, "again/logits": logits}.items():
        np.testing.assert_allclose(np.load(shell.folder / f"{name}.npy"), true, atol=1e-5)
    np.testing.assert_allclose(np.load(shell.folder / "again/embeddings.npy"), seen[0], atol=1e-5)


def test_a_function_that_calls_to_hetero_trains_resumes_and_predicts(shell, warm):
    data, build = typed_graph(), runpy.run_path(str(TYPED_EXAMPLE))["sage"]
    data["venue"].x = torch.eye(3)
    (shell.folder / "sent.py").write_text(source_of(build))  # As `halograph.train` sends it.
    flags = f"--dataset {saved(data, shell.folder)} --model sent.py:sage --n-hidden 8 --out run"
    warm.halograph(f"train {flags} --n-epochs 2 --checkpoint-every 1").succeeds()
    warm.halograph(f"train {flags} --n-epochs 3 --checkpoint-every 1 --resume").succeeds()
    warm.halograph("predict run --workers 2 --embeddings --out again").succeeds()

    data, seen = ToUndirected(merge=False)(data), []
    net = build(data.metadata(), 8, 3).eval()
    net.load_state_dict(torch.load(shell.folder / "run/model.pt"))
    net.drop.paper.register_forward_hook(lambda *call: seen.append(call[2]))
    with torch.no_grad():
        logits = net(data.x_dict, data.edge_index_dict)["paper"]
    for name, true in {"run/logits": logits, "again/logits": logits}.items():
        np.testing.assert_allclose(np.load(shell.folder / f"{name}.npy"), true, atol=1e-5)
    of_papers = np.load(shell.folder / "again/embeddings.npy")[40:100]
    np.testing.assert_allclose(of_papers, seen[0], atol=1e-5)
