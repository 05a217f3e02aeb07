"""Train Halograph's graphsage or gat in a peer, and print each epoch's loss and time as JSON.

The model is written as in the examples of DGL and PyG.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any
from unittest.mock import MagicMock

import click
import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from runners.base.cache import Cache
from runners.datasets.base.raw import TRAIN
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.graph.csr import as_ids
from runners.kernels.base.backward import linear_map
from runners.machine.memory import keep_freed_memory, peak_memory
from runners.settings.spec import make_spec

_HIDDEN, _NUM_CONVS, _NUM_HEADS, _DROPOUT, _LR = 64, 3, 4, 0.5, 0.01

Convolve = Callable[[nn.Module, Tensor], Tensor]
Device = torch.device | str


def import_dgl() -> Any:
    """Import DGL 2.1, with stubs for two unused parts that fail on current torch and setuptools."""
    import packaging.version

    os.environ["DGLBACKEND"] = "pytorch"
    sys.modules |= {
        "dgl.graphbolt": MagicMock(),
        "setuptools.extern": MagicMock(packaging=packaging),
        "setuptools.extern.packaging": packaging,
    }
    import dgl

    return dgl


def load(dataset: str) -> Dataset:
    cache = Cache()
    spec = make_spec(dataset=dataset, method="full-batch", no_eval=True)
    return Dataset(prepare(spec.fitted([1]), [1], cache), cache)


@dataclass(frozen=True)
class PeerData:
    """A graph with self-loops in sorted CSR rows, and what a peer trains on. All on the host."""

    indptr: Tensor
    sources: Tensor
    features: Tensor
    training: Tensor
    labels: Tensor
    """Those of the `training` vertices."""
    num_classes: int

    @classmethod
    def of(cls, data: Dataset) -> "PeerData":
        graph = data.train.graph
        vertices = as_ids(np.arange(graph.num_vertices))
        edges = graph.neighbours(vertices)
        indptr, indices = edges.indptr, edges.sources
        matrix = sparse.csr_array((np.ones(len(indices), bool), indices, indptr))
        matrix.sort_indices()
        training = np.flatnonzero(data.split == TRAIN)
        arrays = indptr, matrix.indices.astype(np.int64), data.features.rows(vertices), training
        labels = torch.from_numpy(data.labels[training].astype(np.int64))
        return cls(*map(torch.from_numpy, arrays), labels, data.summary()["num_classes"])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.features), len(self.features)

    def edge_index(self, device: Device) -> Tensor:
        targets = torch.repeat_interleave(self.indptr.to(device).diff())
        return torch.stack([self.sources.to(device), targets])


def dgl_parts(data: PeerData, device: Device) -> tuple[Any, Convolve]:
    """Return DGL's layer factory and a function that applies a layer to the graph.

    The graph has 32-bit ids, and all its sparse formats are built in advance.
    """
    dgl = import_dgl()
    theirs = dgl.graph(tuple(data.edge_index("cpu"))).int().to(device)
    theirs.create_formats_()
    return lambda *widths: dgl.nn.SAGEConv(*widths, "mean"), lambda conv, h: conv(theirs, h)


def pyg_parts(data: PeerData, device: Device) -> tuple[Any, Convolve]:
    """Return PyG's layer class and a function that applies a layer to the graph.

    The adjacency is a CSR tensor, as `ToSparseTensor(layout=torch.sparse_csr)` gives it.
    """
    from torch_geometric.nn import SAGEConv

    ones = torch.ones(len(data.sources))
    adjacency = torch.sparse_csr_tensor(data.indptr, data.sources, ones, data.shape).to(device)
    return SAGEConv, lambda conv, h: conv(h, adjacency)


def pyg_edge_index_parts(data: PeerData, device: Device) -> tuple[Any, Convolve]:
    """Return what `pyg_parts` does, for `GraphConv`, which fuses a sorted `EdgeIndex`."""
    from torch_geometric import EdgeIndex
    from torch_geometric.nn import GraphConv

    edges = EdgeIndex(data.edge_index(device), sparse_size=data.shape, sort_order="col")
    edges.fill_cache_()
    return partial(GraphConv, aggr="mean"), lambda conv, h: conv(h, edges)


class _TorchSAGEConv(nn.Module):
    """As DGL has it: the mean is taken on the narrower side of the weight."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.lin_l, self.lin_r = (
            nn.Linear(in_width, out_width),
            nn.Linear(in_width, out_width, False),
        )

    def forward(self, h: Tensor, mean: Callable[[Tensor], Tensor]) -> Tensor:
        narrows = self.lin_l.out_features < self.lin_l.in_features
        return (mean(self.lin_l(h)) if narrows else self.lin_l(mean(h))) + self.lin_r(h)


def torch_parts(data: PeerData, device: Device) -> tuple[Any, Convolve]:
    """Return what `pyg_parts` does, in plain torch: cuSPARSE on an int32 matrix, whose transpose
    is made once. The product is kept from the compiler, which takes the dense steps around it."""
    indptr, sources = data.indptr.to(device).int(), data.sources.to(device).int()
    lengths = indptr.diff()
    shares = (1 / lengths).repeat_interleave(lengths)
    matrix = torch.sparse_csr_tensor(indptr, sources, shares, data.shape)
    transposed = matrix.t().to_sparse_csr()

    @torch.compiler.disable
    def mean(h: Tensor) -> Tensor:
        return linear_map(h, matrix.matmul, transposed.matmul)

    return _TorchSAGEConv, lambda conv, h: conv(h, mean)


def dgl_attention_parts(data: PeerData, device: Device) -> tuple[Any, Convolve]:
    """Return what `dgl_parts` does, for `GATConv`. Its softmax needs 64-bit ids."""
    dgl = import_dgl()
    theirs = dgl.graph(tuple(data.edge_index("cpu"))).to(device)
    theirs.create_formats_()

    def layer(in_width: int, out_width: int) -> Any:
        heads = out_width // _NUM_HEADS, _NUM_HEADS
        return dgl.nn.GATConv(in_width, *heads, allow_zero_in_degree=True)  # Skips a check.

    return layer, lambda conv, h: conv(theirs, h).flatten(1)


def pyg_attention_parts(data: PeerData, device: Device) -> tuple[Any, Convolve]:
    """Return what `pyg_parts` does, for `GATConv`. Edges are sorted and have their self-loops."""
    from torch_geometric.nn import GATConv

    edges = data.edge_index(device)

    def layer(in_width: int, out_width: int) -> Any:
        return GATConv(in_width, out_width // _NUM_HEADS, _NUM_HEADS, add_self_loops=False)

    return layer, lambda conv, h: conv(h, edges)


PEERS = {
    "dgl": dgl_parts,
    "pyg": pyg_parts,
    "pyg-edge-index": pyg_edge_index_parts,
    "pyg-edge-index-compiled": pyg_edge_index_parts,
    "torch": torch_parts,
    "dgl-gat": dgl_attention_parts,
    "pyg-gat": pyg_attention_parts,
}


class PeerModel(nn.Module):
    def __init__(self, peer: str, data: PeerData, device: Device, width: int) -> None:
        super().__init__()
        conv, self._convolve = PEERS[peer](data, device)
        widths = [data.features.shape[1], *[width] * _NUM_CONVS]
        self.convs = nn.ModuleList(conv(*pair) for pair in pairwise(widths))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.convs)
        self.linears = nn.ModuleList([nn.Linear(width, data.num_classes)])
        self.to(device)

    def forward(self, h: Tensor) -> Tensor:
        h = functional.dropout(h, _DROPOUT, self.training)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            h = self.activate(norm, self._convolve(conv, h))
        return self.linears[0](h)

    def activate(self, norm: nn.Module, h: Tensor) -> Tensor:
        return functional.dropout(norm(h).relu_(), _DROPOUT, self.training)


def peer_training(
    peer: str, data: PeerData, device: Device, width: int = _HIDDEN, compiler: str = "inductor"
) -> Callable[[], Tensor]:
    """Return a function that trains one more epoch, and returns its loss without waiting."""
    model = PeerModel(peer, data, device, width)
    if peer == "torch":  # In parts, since the compiler gives up a loop that it must leave.
        for conv in model.convs:
            conv.compile(backend=compiler, dynamic=False)
        model.activate = torch.compile(model.activate, backend=compiler, dynamic=False)
    elif peer.endswith("compiled"):
        model.compile(backend=compiler, dynamic=False)
    x, training, labels = (part.to(device) for part in (data.features, data.training, data.labels))
    optimizer = torch.optim.Adam(model.parameters(), _LR, fused=True)

    def train() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(model(x)[training], labels)
        loss.backward()
        optimizer.step()
        return loss

    return train


@click.command(help=__doc__)
@click.argument("peer", type=click.Choice(list(PEERS)))
@click.argument("dataset")
@click.argument("device")
@click.argument("num_epochs", type=int)
@click.option("--keep-freed-memory", "keeps_memory", is_flag=True)
def main(peer: str, dataset: str, device: str, num_epochs: int, keeps_memory: bool) -> None:
    if keeps_memory:
        keep_freed_memory()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    peak_memory(torch.device(device))  # From here on, it is watched.
    train = peer_training(peer, PeerData.of(load(dataset)), device)
    record: dict[str, list[float]] = {"loss": [], "epoch_seconds": []}
    for _ in range(num_epochs):
        started = time.perf_counter()
        record["loss"].append(train().item())  # Waits for the device.
        record["epoch_seconds"].append(time.perf_counter() - started)
    print(json.dumps(record | {"peak_memory_bytes": [peak_memory(torch.device(device))]}))


if __name__ == "__main__":
    main()
