"""An unchanged PyG model, from the command line to its weights in PyG again."""

import json
import runpy

import numpy as np
import torch
from support.graphs import random_graph
from support.reference import whole_edges
from support.shell import ROOT

EXAMPLE = ROOT / "examples/plain.py"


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
