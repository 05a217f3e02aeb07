"""Every method against one process of PyG, in float64: loss, every gradient, and the logits."""

import functools
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support.graphs import random_graph, write_reddit
from support.reference import Reference, induced, whole_edges
from support.shell import Shell

from runners.graph.csr import Graph
from runners.kernels.dropout import keyed_dropout
from runners.keys import make_key
from runners.sampling.subgraphs import expand
from runners.spec import make_spec

TOLERANCE = {"atol": 1e-8, "rtol": 0}
SHAPES = {"1x1": [1], "2x2": [2, 2], "3x2": [2, 2, 2], "2+1": [2, 1], "2x1": [1, 1]}
GRAPHS = {
    "sparse": random_graph(150, train_share=0.5),
    "few-targets": random_graph(150, seed=1, train_share=0.03),
    "tiny": random_graph(5, train_share=0),  # Fewer vertices than workers, and two for training.
    "dense": random_graph(150, seed=2, degree=6, train_share=0.6),
}
EXACT_METHODS = {
    "full-batch": {"method": "full-batch"},
    **{f"flx{depth}": {"method": "flx", "flexible_hop": depth} for depth in range(4)},
    "cob": {"method": "cob", "fanout": -1},
    "eas": {"method": "eas", "subgraph_hop": 3, "fanout": -1},
}
VARIANTS = {
    "graphsage": {"dataset": "sparse"},
    "graphsage-inductive-no-dropout": {"dataset": "dense", "inductive": True, "dropout": 0},
    "gcn-widening": {"dataset": "few-targets", "model": "gcn", "n_hidden": 24, "norm": "none"},
    "gcn-no-linear": {
        "dataset": "sparse",
        "model": "gcn",
        "n_layers": 3,
        "n_linear": 0,
        "inductive": True,
    },
    "deepgcn": {"dataset": "few-targets", "model": "deepgcn", "weight_decay": 0.01},
    "batch-norm": {"dataset": "sparse", "norm": "batch", "n_layers": 5, "n_linear": 2},
    "deepgcn-batch-norm-empty-parts": {"dataset": "tiny", "model": "deepgcn", "norm": "batch"},
    "empty-parts": {"dataset": "tiny", "inductive": True},
}
EXACT = {
    f"{method}/{variant}": EXACT_METHODS[method] | VARIANTS[variant]
    for method, variant in itertools.product(EXACT_METHODS, VARIANTS)
    if not (method == "cob" and "batch-norm" in variant)
}
SAMPLED = {
    name: {"dataset": "dense", "method": "cob", "epoch_iter": 3} | settings
    for name, settings in {
        "sage": {"fanout": 2},
        "sage-kept": {"fanout": 2, "resample_every": 2, "lr": 0, "dropout": 0},
        "saint": {"sampler": "saint"},
        "cluster": {"sampler": "cluster"},
        "cob-eas": {"sampler": "eas", "fanout": 1},
        "all-neighbours": {"fanout": -1, "lr": 0, "dropout": 0},
        "eas": {"method": "eas", "fanout": 1, "epoch_iter": 1, "dropout": 0},
    }.items()
}
COMMON = {"dtype": "float64", "n_hidden": 8, "n_epochs": 3, "seed": 5, "threads": 1}


def spec_of(case):
    return make_spec(**COMMON | (EXACT | SAMPLED)[case])


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    """`traces(shape, case)`. All cases of a shape run together, the first time one is asked for."""
    folder = tmp_path_factory.mktemp("parity")
    for name, toy in GRAPHS.items():
        write_reddit(folder / name, toy)

    @functools.cache
    def run(shape):
        cases = SAMPLED if shape == "2x1" else EXACT | SAMPLED
        settings = {
            name: COMMON | case | {"dataset_path": str(folder)} for name, case in cases.items()
        }
        (folder / "cases.json").write_text(json.dumps(settings))
        with Shell(folder) as shell:
            shell.config(
                hosts=[{"host": "sandbox", "workers": n} for n in SHAPES[shape]], link=None
            )
            driver = Path(__file__).with_name("driver.py")
            return shell.halograph("launch -- python", driver, "cases.json", shape).finish()

    def trace(shape, case):
        assert run(shape).code == 0, run(shape).output
        loaded = torch.load(folder / shape / case / "trace.pt")
        return loaded | {"logits": torch.from_numpy(np.load(folder / shape / case / "logits.npy"))}

    return trace


class OneProcess:
    def __init__(self, case, initial):
        self.spec = spec_of(case)
        toy = GRAPHS[self.spec.dataset]
        self.x, self.y = torch.tensor(toy.features).double(), torch.tensor(toy.labels)
        self.split = torch.tensor(toy.split)
        self.edges = whole_edges(toy.sources, toy.targets, len(self.y))
        self.model = Reference(self.spec, self.x.shape[1], 3).double()
        self.model.load_state_dict(initial)

    def visible(self, last_role):
        return self.split <= (last_role if self.spec.inductive else 3)

    def summed_loss(self, members, counted, epoch):
        ids, edges = induced(self.edges, members)

        def drop(site, h):
            """The product's masks, by global id. How they are applied is our own."""
            key = make_key(make_key(self.spec.seed, "dropout", epoch, 0), site)
            return h * keyed_dropout(torch.ones_like(h), ids, self.spec.dropout, key)

        logits = self.model(self.x[ids], edges, drop)[counted[ids]]
        return torch.nn.functional.cross_entropy(logits, self.y[ids][counted[ids]], reduction="sum")

    def gradients(self):
        return {name: parameter.grad for name, parameter in self.model.named_parameters()}

    @torch.no_grad()
    def evaluate(self, role):
        ids, edges = induced(self.edges, self.visible(role))
        logits = self.model.eval()(self.x[ids], edges)
        return logits, (logits.argmax(1) == self.y[ids])[self.split[ids] == role].double().mean()


@pytest.mark.parametrize("case", EXACT)
@pytest.mark.parametrize("shape", ["1x1", "2x2", "3x2", "2+1"])
def test_exact_methods_match_one_process(traces, shape, case):
    trace = traces(shape, case)
    one = OneProcess(case, trace["initial"])
    spec, training = one.spec, one.split == 1
    optimizer = torch.optim.Adam(one.model.parameters(), spec.lr, weight_decay=spec.weight_decay)
    assert len(trace["losses"]) == spec.n_epochs
    for epoch in range(spec.n_epochs):
        optimizer.zero_grad()
        loss = one.summed_loss(one.visible(1), training, epoch) / training.sum()
        loss.backward()
        assert trace["losses"][epoch] == pytest.approx(loss.item(), abs=1e-8)
        torch.testing.assert_close(trace["gradients"][epoch], one.gradients(), **TOLERANCE)
        optimizer.step()
    assert trace["record"]["val_accuracy"] == pytest.approx(one.evaluate(2)[1].item())
    logits, accuracy = one.evaluate(3)
    assert trace["record"]["test_accuracy"] == pytest.approx(accuracy.item())
    torch.testing.assert_close(trace["logits"], logits, **TOLERANCE)


def test_the_cases_include_an_empty_worker_and_an_empty_server(traces):
    owners = traces("3x2", "full-batch/empty-parts")["owners"]
    assert len({int(rank) // 2 for rank in owners[owners >= 0]}) < 3


def test_initial_weights_and_dropout_do_not_depend_on_the_shape(traces):
    curves = [traces(shape, "flx2/graphsage")["losses"] for shape in ("1x1", "2x2", "3x2", "2+1")]
    np.testing.assert_allclose(curves, [curves[0]] * 4, **TOLERANCE)


def test_masking_computes_exactly_the_rows_that_the_targets_need(traces):
    toy = GRAPHS["few-targets"]
    links = (toy.matrix() + toy.matrix().T).toarray() + np.eye(len(toy.labels))
    needed = [
        int((np.linalg.matrix_power(links, hop) @ (toy.split == 1) > 0).sum()) for hop in (3, 2, 1)
    ]
    rows = traces("2x2", "flx0/deepgcn")["record"]["method_details"]["rows_per_layer"]
    assert np.sum(rows, axis=0).tolist() == needed
    assert needed[0] < len(toy.labels)


@pytest.mark.parametrize("method", ["flx3", "cob", "eas"])
@pytest.mark.parametrize("shape", ["2x2", "3x2"])
def test_only_gradients_cross_and_once_per_server(traces, shape, method):
    trace = traces(shape, f"{method}/graphsage")
    size = sum(gradient.nbytes for gradient in trace["gradients"][0].values())
    assert trace["crossed"] == COMMON["n_epochs"] * 2 * (len(SHAPES[shape]) - 1) * size


def test_the_baseline_sends_each_raw_halo_row_once_per_worker(traces):
    trace = traces("2x2", "full-batch/graphsage")
    toy, owners = GRAPHS["sparse"], trace["owners"].numpy()
    pairs = [
        *zip(toy.sources, toy.targets, strict=True),
        *zip(toy.targets, toy.sources, strict=True),
    ]
    rows = len({(u, owners[v]) for u, v in pairs if owners[u] // 2 != owners[v] // 2})
    floats = rows * (20 + 2 * 2 * 8)  # The inputs, then two hidden layers, there and back.
    size = sum(gradient.nbytes for gradient in trace["gradients"][0].values())
    assert trace["crossed"] == COMMON["n_epochs"] * (8 * floats + 2 * size)


@pytest.mark.parametrize("case", SAMPLED)
def test_a_server_samples_like_one_device_however_many_workers_it_has(traces, case):
    alone, together = traces("2x1", case), traces("2x2", case)
    torch.testing.assert_close(together["losses"], alone["losses"], **TOLERANCE)
    torch.testing.assert_close(together["gradients"], alone["gradients"], **TOLERANCE)


def test_batches_count_every_training_vertex_once(traces):
    trace = traces("3x2", "all-neighbours")
    one = OneProcess("all-neighbours", trace["initial"])
    per_server = np.bincount(trace["owners"][one.split == 1] // 2)
    sizes = [sum(len(range(step, count, 3)) for count in per_server) for step in range(3)]
    total = one.summed_loss(one.visible(1), one.split == 1, 0).item()
    assert np.dot(sizes, trace["losses"][:3]) == pytest.approx(total, abs=1e-8)
    assert trace["losses"][:3] != pytest.approx(trace["losses"][3:6])


def test_samples_are_kept_until_the_next_resampling(traces):
    first, second, third = np.reshape(traces("2x2", "sage-kept")["losses"], (3, 3))
    assert first.tolist() == second.tolist()
    assert not np.allclose(first, third)


def test_eas_trains_each_server_on_the_subgraph_that_it_admitted(traces):
    trace = traces("3x2", "eas")
    one, toy = OneProcess("eas", trace["initial"]), GRAPHS["dense"]
    graph = Graph.from_edges(toy.sources, toy.targets, len(toy.labels))
    loss = 0
    for server in range(3):
        inside = trace["owners"] // 2 == server
        members = torch.from_numpy(expand(graph, inside.numpy(), 1, 1, make_key(5, "sample", 0, 0)))
        assert inside.sum() < members.sum() < len(members)
        loss += one.summed_loss(members, inside & (one.split == 1), 0) / (one.split == 1).sum()
    loss.backward()
    assert trace["losses"][0] == pytest.approx(loss.item(), abs=1e-8)
    torch.testing.assert_close(trace["gradients"][0], one.gradients(), **TOLERANCE)
