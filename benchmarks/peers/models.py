"""Halograph's graphsage and gat in DGL, in PyG and in plain torch.

The models are written as in the examples of DGL and PyG.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from runners.base.cache import Cache
from runners.datasets.base.raw import TRAIN
from runners.datasets.dgl_import import import_dgl
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.graph.csr import as_ids
from runners.kernels.base.backward import linear_map
from runners.settings.spec import make_spec

HIDDEN, NUM_CONVS, DROPOUT = 64, 3, 0.5
_NUM_HEADS, _LR = 4, 0.01

Convolve = Callable[[nn.Module, Tensor], Tensor]
Device = torch.device | str


def load(dataset: str, **settings: Any) -> Dataset:
    cache = Cache()
    spec = make_spec(dataset=dataset, method="full-batch", no_eval=True, **settings)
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
        return cls(
            indptr=torch.from_numpy(indptr),
            sources=torch.from_numpy(matrix.indices.astype(np.int64)),
            features=torch.from_numpy(data.features.rows(vertices)),
            training=torch.from_numpy(training),
            labels=torch.from_numpy(data.labels[training].astype(np.int64)),
            num_classes=data.summary()["num_classes"],
        )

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
        neighbours = mean(self.lin_l(h)) if narrows else self.lin_l(mean(h))
        rows: Tensor = neighbours + self.lin_r(h)
        return rows


def torch_parts(data: PeerData, device: Device) -> tuple[Any, Convolve]:
    """Return what `pyg_parts` does, in plain torch: cuSPARSE on an int32 matrix, whose transpose
    is made once. The product is kept from the compiler, which takes the dense steps around it."""
    indptr, sources = data.indptr.to(device).int(), data.sources.to(device).int()
    lengths = indptr.diff()
    shares = (1 / lengths).repeat_interleave(lengths)
    matrix = torch.sparse_csr_tensor(indptr, sources, shares, data.shape)
    transposed = matrix.t().to_sparse_csr()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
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
        widths = [data.features.shape[1], *[width] * NUM_CONVS]
        self.convs = nn.ModuleList(conv(*pair) for pair in pairwise(widths))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.convs)
        self.linears = nn.ModuleList([nn.Linear(width, data.num_classes)])
        self.to(device)

    def forward(self, h: Tensor) -> Tensor:
        h = functional.dropout(h, DROPOUT, self.training)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            h = self.activate(norm, self._convolve(conv, h))
        logits: Tensor = self.linears[0](h)
        return logits

    def activate(self, norm: nn.Module, h: Tensor) -> Tensor:
        return functional.dropout(norm(h).relu_(), DROPOUT, self.training)


def peer_training(
    peer: str, data: PeerData, device: Device, width: int = HIDDEN, compiler: str = "inductor"
) -> Callable[[], Tensor]:
    """Return a function that trains one more epoch, and returns its loss without waiting."""
    model = PeerModel(peer, data, device, width)
    if peer == "torch":  # In parts, since the compiler gives up a loop that it must leave.
        for conv in model.convs:
            conv.compile(backend=compiler, dynamic=False)
        compiled = torch.compile(model.activate, backend=compiler, dynamic=False)
        model.activate = compiled  # type: ignore[method-assign]
    elif peer.endswith("compiled"):
        model.compile(backend=compiler, dynamic=False)
    x, training, labels = (part.to(device) for part in (data.features, data.training, data.labels))
    return training_step(model.parameters(), lambda: model(x)[training], labels)


def training_step(
    weights: Iterable[Tensor], logits: Callable[[], Tensor], labels: Tensor
) -> Callable[[], Tensor]:
    optimizer = torch.optim.Adam(weights, _LR, fused=True)

    def train() -> Tensor:
        optimizer.zero_grad()
        loss = functional.cross_entropy(logits(), labels)
        loss.backward()
        optimizer.step()
        return loss

    return train
