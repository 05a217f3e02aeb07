"""The built-in models on typed graphs, against one process of PyG in float64."""

import math

import numpy as np
import pytest
import torch
from parity.cases import RUNS, TOLERANCE, spec_of
from parity.typed_cases import TYPED, typed_graphs
from support.devices import ON_GPU
from torch.nn import functional
from torch_geometric.nn import RGCNConv
from torch_geometric.utils import scatter, softmax

from runners.base.keys import make_key
from runners.kernels.dropout import Dropout

MARKS = {"nccl": ON_GPU, "typed-simulated": pytest.mark.gpu_emulated}
CASES = [
    pytest.param(run, case, marks=MARKS.get(run, ()))
    for run, (*_, cases) in RUNS.items()
    for case in cases
    if case in TYPED
]


class OneProcess:
    """It takes the weights and the order of the relations from a run, and the rest from PyG's
    `HeteroData`. Vertices are numbered type by type."""

    def __init__(self, case, trace):
        self.spec = spec = spec_of(case)
        self.data = data = typed_graphs()[spec.dataset]
        self.weights = {
            name: value.clone().requires_grad_()
            for name, value in (trace["initial"] | {"table": trace["initial_table"]}).items()
            if name in trace["gradients"][0]
        }
        sizes = torch.tensor([store.num_nodes for store in data.node_stores])
        self.types = torch.repeat_interleave(sizes)
        self.starts = dict(zip(data.node_types, (sizes.cumsum(0) - sizes).tolist(), strict=True))
        self.relations = [self._edges(name) for name in data.edge_types]
        if not spec.directed:
            self.relations += [self._edges(name, flip=True) for name in data.edge_types]
        assert len(self.relations) == len(trace["record"]["dataset"]["schema"]["relations"])
        self.statistics = {}

    def _edges(self, name, flip=False):
        store, offsets = self.data[name], [[self.starts[name[0]]], [self.starts[name[2]]]]
        ends = store.edge_index + torch.tensor(offsets)
        weights = store.get("edge_weight", torch.ones(store.num_edges)).double()
        return ends.flip(0) if flip else ends, weights, store.get("edge_attr")

    def drop(self, site, h):
        """The product's masks, by global id. How they are applied is our own."""
        if self.epoch is None:
            return h
        key = make_key(make_key(self.spec.seed, "dropout", self.epoch, 0), site)
        return h * Dropout(torch.arange(len(h)), self.spec.dropout, key)(torch.ones_like(h))

    def encode(self, drops):
        w, table, parts = self.weights, self.weights["table"], []
        for number, store in enumerate(self.data.node_stores):
            is_of_type, h = self.types == number, w["encoder.bias"][number]

            def dropped(site, x, is_of_type=is_of_type):
                mask = self.drop(site, x.new_ones(len(is_of_type), x.shape[1]))[is_of_type]
                return x * mask if drops else x

            if "x" in store:
                h = h + dropped(-1, store.x.to_dense().double()) @ w[f"encoder.features.{number}"].T
            if "x" not in store or self.spec.learned_embeddings:
                rows, table = table.tensor_split([store.num_nodes])
                h = h + dropped(-2, rows) @ w[f"encoder.learned.{number}"].T
            parts.append(h)
        return torch.cat(parts)

    def convolve(self, layer, h, mix=lambda weight: weight):
        prefix = f"convs.{layer}."
        w = {key.removeprefix(prefix): value for key, value in self.weights.items()}
        weight, root, size = mix(w["weight"]), mix(w["root"]), len(h)
        own = torch.einsum("voi,vi->vo", root[self.types], h)
        messages = [h[ends[0]] @ weight[r].T for r, (ends, *_) in enumerate(self.relations)]
        of_features = [
            0 * messages[r] if attr is None else attr.double() @ w[f"edge.{r}"].T
            for r, (*_, attr) in enumerate(self.relations)
        ]
        ends = torch.cat([ends for ends, *_ in self.relations], dim=1)
        values = torch.cat([values for _, values, _ in self.relations])
        if self.spec.model == "gat":
            z = torch.cat([own, torch.cat(messages) + torch.cat(of_features)])
            z, targets = z.view(len(z), *w["att_src"].shape[1:]), ends[1]
            targets = torch.cat([torch.arange(size), targets])
            scores = (z * w["att_src"]).sum(2) + (z[:size] * w["att_dst"]).sum(2)[targets]
            alpha = softmax(functional.leaky_relu(scores, 0.2), targets, num_nodes=size)
            return scatter(z * alpha[..., None], targets, dim_size=size).flatten(1) + w["bias"]

        def means(parts):
            total = 0
            for part, ((_, targets), values, _) in zip(parts, self.relations, strict=True):
                shares = values / scatter(values, targets, dim_size=size)[targets]
                total = total + scatter(part * shares[:, None], targets, dim_size=size)
            return total

        total = w["bias"][self.types] + means(of_features)
        if self.spec.model in ("gcn", "gcnii"):
            roots = (1 + scatter(values, ends[1], dim_size=size))[:, None] ** -0.5
            scaled = torch.cat(messages) * values[:, None] * roots[ends[0]]
            return total + roots * (own * roots + scatter(scaled, ends[1], dim_size=size))
        if (values != 1).any():
            return total + own + means(messages)
        counts = torch.tensor([len(values) for _, values, _ in self.relations])
        conv = RGCNConv(h.shape[1], weight.shape[1], len(counts), root_weight=False, bias=False)
        arguments = h, ends, torch.repeat_interleave(counts)
        torch.set_default_dtype(torch.float64)  # RGCNConv sums into a tensor of that type.
        try:
            return total + own + torch.func.functional_call(conv, {"weight": weight.mT}, arguments)
        finally:
            torch.set_default_dtype(torch.float32)

    def activate(self, index, h):
        affine = [self.weights.get(f"norms.{index}.{name}") for name in ("weight", "bias")]
        if self.spec.norm == "batch":
            fresh = h.new_zeros(h.shape[1]), h.new_ones(h.shape[1])
            statistics = self.statistics.setdefault(index, fresh)
            h = functional.batch_norm(h, *statistics, *affine, training=self.epoch is not None)
        elif self.spec.norm == "layer":
            h = functional.layer_norm(h, h.shape[1:], *affine)
        return h.relu()

    def logits(self, epoch=None):
        """Those of the papers. With an `epoch`, as in training."""
        spec, w, self.epoch = self.spec, self.weights, epoch
        h = self.encode(drops=spec.model != "deepgcn")
        initial = h.relu()
        for layer in range(spec.num_convs):
            if spec.model == "deepgcn":
                h = h + self.convolve(layer, self.drop(layer, self.activate(layer, h)))
            elif spec.model == "gcnii":
                theta, eye = math.log(1 + 0.5 / (layer + 1)), torch.eye(spec.n_hidden).double()

                def mix(weight, share=0.9, theta=theta, eye=eye):
                    return share * ((1 - theta) * eye + theta * weight)

                h = self.drop(layer, self.activate(layer - 1, h) if layer else initial)
                h = self.convolve(layer, h, mix) + initial @ mix(w[f"convs.{layer}.initial"], 0.1).T
            else:
                h = self.drop(layer, self.activate(layer - 1, h)) if layer else h
                h = self.convolve(layer, h)
        if spec.n_linear:
            h = self.activate(spec.num_convs - (spec.model != "deepgcn"), h)
            h = self.drop(spec.num_convs, h) @ w["linears.0.weight"].T + w["linears.0.bias"]
        return h[self.types == self.data.node_types.index("paper")]


@pytest.mark.parametrize(("run", "case"), CASES)
def test_loss_gradients_and_logits_match_one_process(traces, run, case):
    trace = traces(run, case)
    one = OneProcess(case, trace)
    papers, optimizer = one.data["paper"], torch.optim.Adam(one.weights.values(), one.spec.lr)
    for epoch in range(one.spec.n_epochs):
        optimizer.zero_grad()
        logits = one.logits(epoch)[papers.train_mask]
        loss = functional.cross_entropy(logits, papers.y[papers.train_mask])
        loss.backward()
        assert trace["losses"][epoch] == pytest.approx(loss.item(), abs=1e-8)
        gradients = {name: weight.grad for name, weight in one.weights.items()}
        torch.testing.assert_close(trace["gradients"][epoch], gradients, **TOLERANCE)
        optimizer.step()
    first = one.starts["paper"] if len(trace["logits"]) > papers.num_nodes else 0
    found = trace["logits"][first : first + papers.num_nodes]
    torch.testing.assert_close(found, one.logits().detach(), **TOLERANCE)


def test_the_cases_include_a_worker_without_a_type_and_a_relation_without_edges(traces):
    trace = traces("typed-2x2", "full-batch/typed-graphsage")
    schema = trace["record"]["dataset"]["schema"]
    venues = next(kind for kind in schema["types"] if kind["name"] == "venue")
    assert len(np.unique(trace["owners"][venues["start"] : venues["stop"]])) < 4
    assert min(relation["num_edges"] for relation in schema["relations"]) == 0
