"""Train one PyG model for regression or links on Halograph's split, and print JSON.

The models are written as in PyG's own examples.
"""

import json
import time
from itertools import pairwise
from typing import Any

import click
import numpy as np
import torch
from sklearn.metrics import r2_score, roc_auc_score
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GCNConv, SAGEConv

from runners.base.cache import Cache
from runners.datasets.base.raw import TEST, TRAIN, VAL
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.graph.csr import as_ids
from runners.machine.memory import keep_freed_memory
from runners.settings.spec import make_spec

MODELS = {
    "gcn-1": (GCNConv, 1, 0.0, 0.01),
    "gcn-2": (GCNConv, 2, 0.0, 0.01),
    "gcn-2-slow": (GCNConv, 2, 0.0, 0.001),
    "sage-2": (SAGEConv, 2, 0.5, 0.003),
}
"""By name: the layer, how many, the dropout between them, and the learning rate."""
_HIDDEN, _EPOCHS_PER_VALIDATION = 64, 10


class Net(nn.Module):
    def __init__(self, name: str, num_features: int, num_outputs: int) -> None:
        super().__init__()
        conv, depth, self._dropout, self.lr = MODELS[name]
        widths = [num_features, *[_HIDDEN] * (depth - 1), num_outputs]
        options = {"cached": True} if conv is GCNConv else {}
        self.convs = nn.ModuleList(conv(*pair, **options) for pair in pairwise(widths))

    def forward(self, h: Tensor, adjacency: Tensor) -> Tensor:
        for conv in self.convs[:-1]:
            h = functional.dropout(conv(h, adjacency).relu(), self._dropout, self.training)
        return self.convs[-1](h, adjacency)


class _Links:
    def __init__(self, data: Dataset) -> None:
        assert data.links is not None
        self.width, self._held_out = _HIDDEN, data.links.held_out
        self._train = torch.tensor(data.links.train).long()

    def loss(self, z: Tensor) -> Tensor:
        """Negatives are uniform pairs, which is much quicker than PyG's `negative_sampling`."""
        pairs = torch.cat([self._train, torch.randint(len(z), self._train.shape)], dim=1)
        labels = (torch.arange(pairs.shape[1]) < self._train.shape[1]).float()
        return functional.binary_cross_entropy_with_logits(self._dots(z, pairs), labels)

    def score(self, z: Tensor, role: int) -> float:
        held_out = self._held_out[role]
        scores = self._dots(z, torch.tensor(np.c_[held_out.pairs, held_out.negatives]).long())
        return float(roc_auc_score(np.arange(len(scores)) < held_out.pairs.shape[1], scores))

    def _dots(self, z: Tensor, pairs: Tensor) -> Tensor:
        return (z.index_select(0, pairs[0]) * z.index_select(0, pairs[1])).sum(1)


class _Regression:
    def __init__(self, data: Dataset) -> None:
        training, self._split = data.labels[data.split == TRAIN], data.split
        self._targets = torch.tensor((data.labels - training.mean(0)) / training.std(0)).float()
        self.width = training.shape[1]

    def loss(self, z: Tensor) -> Tensor:
        return functional.mse_loss(z[self._split == TRAIN], self._targets[self._split == TRAIN])

    def score(self, z: Tensor, role: int) -> float:
        return float(r2_score(self._targets[self._split == role], z[self._split == role]))


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(list(MODELS)))
@click.argument("settings", type=json.loads)
def main(name: str, settings: dict[str, Any]) -> None:
    spec, cache = make_spec(**settings, method="full-batch"), Cache()
    keep_freed_memory()
    torch.set_num_threads(1)
    torch.manual_seed(spec.seed)
    data = Dataset(prepare(spec.fitted([1]), [1], cache), cache)
    graph, task = data.train.graph, _Links(data) if data.links else _Regression(data)
    x = torch.from_numpy(data.features.rows(as_ids(np.arange(graph.num_vertices))))
    parts = torch.tensor(graph.indptr), torch.tensor(graph.indices).long()
    adjacency = torch.sparse_csr_tensor(*parts, torch.ones(graph.num_edges), (len(x), len(x)))
    model = Net(name, x.shape[1], task.width)
    optimizer, seconds, scores = torch.optim.Adam(model.parameters(), model.lr), [], []
    for epoch in range(1, spec.n_epochs + 1):
        started = time.perf_counter()
        optimizer.zero_grad()
        task.loss(model.train()(x, adjacency)).backward()
        optimizer.step()
        seconds.append(time.perf_counter() - started)
        if epoch % _EPOCHS_PER_VALIDATION == 0 and not spec.no_eval:
            with torch.no_grad():
                z = model.eval()(x, adjacency)
            scores.append((task.score(z, VAL), task.score(z, TEST)))
    print(json.dumps({"epoch_seconds": seconds, "test": max(scores)[1] if scores else None}))


if __name__ == "__main__":
    main()
