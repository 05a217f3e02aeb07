"""Halograph's `graphsage` and its neighbour sampling, written for DistDGL."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from runners.datasets.dgl_import import import_dgl

dgl = import_dgl()
# DistDGL asks whether a graph is of this class of GraphBolt, which cannot be imported.
vars(sys.modules["dgl.graphbolt"]).setdefault("FusedCSCSamplingGraph", type("Absent", (), {}))

_MOST_SPARSE_DENSITY = 0.02


class GraphSAGE(nn.Module):
    """Convolutions with layer norm and ReLU, then one linear layer. Dropout precedes each."""

    def __init__(self, widths: Sequence[int], num_classes: int, dropout: float) -> None:
        super().__init__()
        convs = [dgl.nn.SAGEConv(*pair, "mean") for pair in pairwise(widths)]
        self.convs = nn.ModuleList(convs)
        self.norms = nn.ModuleList(map(nn.LayerNorm, widths[1:]))
        self.linears = nn.ModuleList([nn.Linear(widths[-1], num_classes)])
        self.dropout = nn.Dropout(dropout)
        for conv in convs:  # Halograph starts from torch's distribution, and DGL would not.
            conv.fc_self.reset_parameters()
            conv.fc_neigh.reset_parameters()

    def forward(self, blocks: Sequence[Any], h: Tensor) -> Tensor:
        for conv, norm, block in zip(self.convs, self.norms, blocks, strict=True):
            if h.is_sparse:
                h = _sparse(h.indices(), self.dropout(h.values()), h.shape)
                rows = h, h.narrow_copy(0, 0, block.num_dst_nodes())
            else:
                rows = self.dropout(h.float())
            h = norm(conv(block, rows)).relu_()
        logits: Tensor = self.linears[0](self.dropout(h))
        return logits


def _sparse(indices: Tensor, values: Tensor, shape: torch.Size) -> Tensor:
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=True, check_invariants=False
    )


def sparse_if_faster(rows: Tensor) -> Tensor:
    """Return rows that are nearly all zeros as a sparse matrix, which spares DGL dense products."""
    is_set = rows.numpy() != 0
    if np.count_nonzero(is_set) > _MOST_SPARSE_DENSITY * is_set.size:
        return rows
    places = np.flatnonzero(is_set)
    indices = torch.from_numpy(np.stack(np.divmod(places, rows.shape[1])))
    return _sparse(indices, rows.flatten()[places].float(), rows.shape)


def narrowed(features: np.ndarray) -> np.ndarray:
    """Return the features as single bytes if that changes none, or else rounded to float16."""
    as_bytes = features.astype(np.uint8)
    return as_bytes if np.array_equal(as_bytes, features) else features.astype(np.float16)


def sample_blocks(graph: Any, targets: Tensor, fanouts: Sequence[int]) -> list[Any]:
    """Sample as DGL's `NeighborSampler` does, and add the self-loops that Halograph's layers have.

    `fanouts` go from the output layer inward, and the blocks from the input layer outward.
    """
    blocks: list[Any] = []
    for fanout in fanouts:
        edges = graph.sample_neighbors(targets, fanout).edges()
        looped = tuple(torch.cat([ends, targets]) for ends in edges)
        blocks.insert(0, dgl.to_block(dgl.graph(looped, num_nodes=graph.num_nodes()), targets))
        targets = blocks[0].srcdata[dgl.NID]
    return blocks


@dataclass
class Minibatches:
    """Samples a step's minibatch and fetches its rows, in a sampler process if there is one."""

    graph: Any
    targets: list[np.ndarray]
    """The targets of every step of the run."""
    fanouts: Sequence[int]

    def __call__(self, steps: list[int]) -> tuple[list[Any], Tensor, Tensor]:
        targets, rows = torch.from_numpy(self.targets[steps[0]]), self.graph.ndata
        blocks = sample_blocks(self.graph, targets, self.fanouts)
        features = sparse_if_faster(rows["features"][blocks[0].srcdata[dgl.NID]])
        return blocks, features, rows["labels"][targets]
