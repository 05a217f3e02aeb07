"""PyG's models for regression and links, trained and scored on Halograph's split.

The models are written as in PyG's own examples.
"""

import warnings
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from sklearn.metrics import r2_score, roc_auc_score
from torch import Tensor, nn
from torch.nn import functional

from runners.base.cache import Cache
from runners.datasets.base.raw import TEST, TRAIN, VAL
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.graph.csr import as_ids
from runners.settings.spec import make_spec

_MODELS = {"gcn": (1, 0.0, 0.01), "graphsage": (2, 0.5, 0.003)}
"""By name: the layers, the dropout between them, and the learning rate. Of one and two layers of
GCN at two rates, and two of GraphSAGE, the first was best for links and the last for regression."""
_HIDDEN, _EPOCHS_PER_VALIDATION = 64, 10


class Net(nn.Module):
    def __init__(self, name: str, num_features: int, num_outputs: int) -> None:
        from torch_geometric.nn import GCNConv, SAGEConv

        super().__init__()
        depth, self._dropout, self.lr = _MODELS[name]
        widths = [num_features, *[_HIDDEN] * (depth - 1), num_outputs]
        conv = partial(GCNConv, cached=True) if name == "gcn" else SAGEConv
        self.convs = nn.ModuleList(conv(*pair) for pair in pairwise(widths))

    def forward(self, h: Tensor, adjacency: Tensor) -> Tensor:
        for conv in self.convs[:-1]:
            h = functional.dropout(conv(h, adjacency).relu(), self._dropout, self.training)
        outputs: Tensor = self.convs[-1](h, adjacency)
        return outputs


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


def best_score(name: str, settings: Mapping[str, Any]) -> float:
    """Train for as many epochs as Halograph, and return the test score at the best validation."""
    warnings.simplefilter("ignore")
    spec, cache = make_spec(**settings, method="full-batch"), Cache()
    torch.manual_seed(spec.seed)
    data = Dataset(prepare(spec.fitted([1]), [1], cache), cache)
    graph = data.train.graph
    task: _Links | _Regression = _Links(data) if data.links else _Regression(data)
    x = torch.from_numpy(data.features.rows(as_ids(np.arange(graph.num_vertices))))
    parts = torch.tensor(graph.indptr), torch.tensor(graph.indices).long()
    adjacency = torch.sparse_csr_tensor(*parts, torch.ones(graph.num_edges), (len(x), len(x)))
    model = Net(name, x.shape[1], task.width)
    optimizer, scores = torch.optim.Adam(model.parameters(), model.lr), []
    for epoch in range(1, spec.n_epochs + 1):
        optimizer.zero_grad()
        task.loss(model.train()(x, adjacency)).backward()
        optimizer.step()
        if epoch % _EPOCHS_PER_VALIDATION == 0:
            with torch.no_grad():
                z = model.eval()(x, adjacency)
            scores.append((task.score(z, VAL), task.score(z, TEST)))
    return max(scores)[1]
