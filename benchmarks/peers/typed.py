"""Halograph's default model for a typed graph, in PyG with `to_hetero`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.peers.models import DROPOUT, HIDDEN, NUM_CONVS, training_step
from runners.datasets.base.raw import TRAIN
from runners.datasets.loaded import Dataset
from runners.graph.csr import as_ids, rows_of_entries


class _Convolutions(nn.Module):
    """The default model's convolutions, written for one type."""

    def __init__(self) -> None:
        from torch_geometric.nn import SAGEConv

        super().__init__()
        self.convs = nn.ModuleList(SAGEConv(HIDDEN, HIDDEN) for _ in range(NUM_CONVS))
        self.norms = nn.ModuleList(nn.LayerNorm(HIDDEN) for _ in range(NUM_CONVS))
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = self.dropout(norm(conv(x, edge_index)).relu())
        return x


def typed_training(dataset: Dataset) -> Callable[[], Tensor]:
    """Return a function that trains one more epoch."""
    from torch_geometric.nn import to_hetero

    schema = dataset.schema
    assert schema is not None and schema.labelled_type is not None
    inputs, encoders = dict[str, Tensor](), nn.ModuleDict()
    for kind in schema.types:
        if kind.num_features:
            rows = dataset.features.rows(as_ids(np.arange(kind.start, kind.stop)))
            inputs[kind.name] = torch.from_numpy(rows)
        else:
            inputs[kind.name] = nn.Parameter(0.1 * torch.randn(kind.num_vertices, HIDDEN))
        encoders[kind.name] = nn.Linear(inputs[kind.name].shape[1], HIDDEN)
    labelled = schema.types[schema.labelled_type]
    labels = torch.tensor(dataset.labels[labelled.start : labelled.stop]).long()
    in_loss = torch.from_numpy(dataset.split[labelled.start : labelled.stop] == TRAIN)
    net = to_hetero(_Convolutions(), schema.metadata())
    head = nn.Linear(HIDDEN, int(labels.max()) + 1)
    weights: list[Tensor] = [x for x in inputs.values() if x.requires_grad]
    weights += nn.ModuleList([encoders, net, head]).parameters()
    edges = _edges_by_relation(dataset)

    def logits() -> Any:
        x = {name: encoders[name](functional.dropout(x, DROPOUT)) for name, x in inputs.items()}
        return head(net(x, edges)[labelled.name][in_loss])

    return training_step(weights, logits, labels[in_loss])


def _edges_by_relation(dataset: Dataset) -> dict[Any, Tensor]:
    """Return each relation's transposed adjacency in CSR, which is faster than an `edge_index`."""
    graph, schema, edges = dataset.train.graph, dataset.schema, {}
    assert schema is not None
    targets = rows_of_entries(graph.indptr)
    for number, relation in enumerate(schema.relations):
        source, target = schema.types[relation.source], schema.types[relation.target]
        chosen = graph.relations == number
        ends = np.stack([graph.indices[chosen] - source.start, targets[chosen] - target.start])
        places = torch.from_numpy(ends).long().flip(0)
        shape, ones = (target.num_vertices, source.num_vertices), torch.ones(places.shape[1])
        matrix = torch.sparse_coo_tensor(places, ones, shape)
        edges[schema.edge_type(number)] = matrix.to_sparse_csr()
    return edges
