"""Regression, links and learned embeddings against one process, scikit-learn and OGB."""

import numpy as np
import pytest
import torch
from parity import plain_models
from parity.cases import GRAPHS, PLAIN_TASKS, RUNS, TASKS, TOLERANCE, spec_of
from sklearn import metrics
from support.ogb import ogb_scores
from support.reference import Reference, whole_edges
from torch import nn
from torch.nn import functional

from runners.base.keys import keyed_hash, make_key
from runners.kernels.dropout import Dropout

CASES = [
    (run, case)
    for run, (_, device, _, cases) in RUNS.items()
    for case in cases
    if case in TASKS | PLAIN_TASKS and device == "cpu" and run != "reference"
]


def as_set(pairs):
    return {frozenset(pair) for pair in pairs.T.tolist()}


class OneProcess:
    """PyG's layers, `nn.Embedding`'s way of training, and the decoder, on the whole graph."""

    def __init__(self, case, trace):
        self.spec, self.trace = spec, _ = spec_of(case), trace
        toy, self.links = GRAPHS[spec.dataset], trace.get("links")
        self.x = torch.tensor(toy.features).double()[:, : 0 if spec.ignore_features else None]
        edges = np.stack([toy.sources, toy.targets])
        if self.links:
            held_out = set().union(*(as_set(held.pairs) for held in self.links.held_out.values()))
            edges = edges[:, [frozenset(pair) not in held_out for pair in edges.T.tolist()]]
            assert as_set(self.links.train) == as_set(edges[:, edges[0] != edges[1]])
        else:
            self.y, self.split = toy.labels.reshape(len(self.x), -1).astype(float), toy.split
            self.split = np.where(np.isnan(self.y).all(1), 0, self.split)
            self.mean, self.std = (f(self.y[self.split == 1], 0) for f in (np.nanmean, np.nanstd))
        self.edges = whole_edges(*edges, len(self.x))
        sizes = self.x.shape[1] + (spec.learned_embeddings or 0), trace["logits"].shape[1]
        make = plain_models.MODELS.get(spec.model.rpartition(":")[2])
        self.model = make(*sizes) if make else Reference(spec, *sizes)
        if spec.decoder == "mlp":
            mlp = nn.Sequential(nn.Linear(sizes[1], sizes[1]), nn.ReLU(), nn.Linear(sizes[1], 1))
            self.model.pair_decoder = nn.ModuleDict({"mlp": mlp})
        self.model.double().load_state_dict(trace["initial"])
        self.weights = dict(self.model.named_parameters())
        if spec.learned_embeddings:
            self.weights["table"] = nn.Parameter(trace["initial_table"].clone())

    def outputs(self, epoch=None):
        def drop(site, h):
            if site == 0 and not self.links:
                return h
            key = make_key(make_key(self.spec.seed, "dropout", epoch, 0), site)
            return h * Dropout(torch.arange(len(h)), self.spec.dropout, key)(torch.ones_like(h))

        x = torch.cat([self.x, self.weights.get("table", self.x[:, :0])], dim=1)
        self.model.train(epoch is not None)
        if isinstance(self.model, Reference):
            return self.model(x, self.edges, drop)
        return self.model(x, self.edges[:, self.edges[0] != self.edges[1]])

    def scored(self, z, first, second):
        products = z[first.astype(int)] * z[second.astype(int)]
        is_dot = self.spec.decoder == "dot"
        return products.sum(-1) if is_dot else self.model.pair_decoder.mlp(products)[..., 0]

    def loss(self, epoch):
        z = self.outputs(epoch)
        if not self.links:
            targets = torch.tensor((self.y - self.mean) / self.std)[self.split == 1]
            is_known = ~targets.isnan()
            errors = functional.mse_loss(z[self.split == 1][is_known], targets[is_known])
            return errors * is_known.double().mean()
        (first, second), pool = self.links.train, self.trace["pools"][epoch]
        draws = keyed_hash(np.arange(len(first)), make_key(self.spec.seed, "negatives", epoch))
        sources, edges = self.links.sources, as_set(self.links.train)
        starts = sources[np.arange(len(first)) * len(sources) // len(first)]
        ends = pool[draws % len(pool)]
        counts = [a != b and {a, b} not in edges for a, b in zip(starts, ends, strict=True)]
        logits = self.scored(z, np.r_[first, starts], np.r_[second, ends])
        labels = (torch.arange(len(logits)) < len(first)).double()
        weights = torch.tensor([True] * len(first) + counts).double()
        return functional.binary_cross_entropy_with_logits(logits, labels, weights)

    def scores(self, z, role):
        if self.links:
            held = self.links.held_out[role]
            positive, negative = (self.scored(z, *pairs) for pairs in (held.pairs, held.negatives))
            return ogb_scores(
                positive, negative, self.scored(z, held.pairs[0, :, None], held.candidates)
            )
        true, ours = (
            self.y[self.split == role],
            z.numpy()[self.split == role] * self.std + self.mean,
        )
        columns = [(a[a == a], b[a == a]) for a, b in zip(true.T, ours.T, strict=True)]
        functions = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error}
        functions |= {"r2": metrics.r2_score} if len(true) > 1 else {}
        return {
            name: np.mean([function(*pair) for pair in columns])
            for name, function in functions.items()
        }


@pytest.mark.parametrize(("run", "case"), CASES)
def test_loss_gradients_outputs_and_scores_match_one_process(traces, run, case):
    trace = traces(run, case)
    one, record = OneProcess(case, trace), trace["record"]
    spec = one.spec
    optimizer = torch.optim.Adam(one.weights.values(), spec.lr, weight_decay=spec.weight_decay)
    assert len(trace["losses"]) == spec.n_epochs
    for epoch, gradients in enumerate(trace["gradients"]):
        loss = one.loss(epoch)
        true = torch.autograd.grad(loss, list(one.weights.values()), materialize_grads=True)
        assert trace["losses"][epoch] == pytest.approx(loss.item(), abs=1e-8)
        torch.testing.assert_close(
            gradients, dict(zip(one.weights, true, strict=True)), **TOLERANCE
        )
        for name, weight in one.weights.items():  # Adam would blow up a zero gradient's rounding.
            weight.grad = gradients[name]
        optimizer.step()
    with torch.no_grad():
        torch.testing.assert_close(trace["logits"], one.outputs(), **TOLERANCE)
        for split, role in (("val", 2), ("test", 3)):
            for name, score in one.scores(trace["logits"], role).items():
                expected = None if score is None else pytest.approx(score, rel=1e-6)
                assert record[f"{split}_{name}"] == expected, name


def test_the_cases_have_empty_parts(traces):
    for case in ("flx2/link-empty", "flx2/regression-empty"):
        assert len(set(traces("3x2", case)["owners"].tolist())) < 6


@pytest.mark.parametrize("method", ["flx2", "cvc", "bulk-even"])
def test_each_of_four_workers_holds_about_a_quarter_of_the_table(traces, method):
    held = traces("2x2", f"{method}/regression")["record"]["method_details"]["embedding_bytes"]
    assert sum(held) == 5 * 150 * 3 * 8
    assert max(held) <= 0.35 * sum(held)
