"""Models as they are written for one process. `MODELS` has a function that builds each."""

import torch
from support.pyg_templates import compile_templates_once
from torch import nn
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.utils import degree, scatter, to_torch_csr_tensor

compile_templates_once()

W = 6
_DEGREES = torch.tensor([3, 10, 20, 12, 5, 2])
_PNA = {"aggregators": ["mean", "max", "std"], "scalers": ["identity", "amplification"]}


def mlp(width=W):
    return nn.Sequential(nn.Linear(width, W), nn.Tanh(), nn.Linear(W, W))


class Two(nn.Module):
    """Two layers from `make`, which `call` applies."""

    def __init__(self, num_features, num_classes, make, call=None, norm=nn.Identity):
        super().__init__()
        self.first, self.last = nn.Linear(num_features, W), nn.Linear(W, num_classes)
        self.convs, self.norm = nn.ModuleList([make(), make()]), norm()
        self.call = call or (lambda conv, x, x0, edges, weights: conv(x, edges))

    def forward(self, x, edge_index, edge_weight=None):
        x = x0 = self.first(x)
        for conv in self.convs:
            x = self.norm(self.call(conv, x, x0, edge_index, edge_weight)).tanh()
        return self.last(x)


def weighted(conv, x, x0, edges, weights):
    return conv(x, edges, weights)


def with_scaled_weights(conv, x, x0, edges, weights):
    return conv(x, edges, weights / weights.max() + weights.mean())


def with_start(conv, x, x0, edges, weights):
    return conv(x, x0, edges)


def with_attributes(conv, x, x0, edges, weights):
    return conv(x, edges, (x0[edges[0], :2] - x0[edges[1], :2]).tanh())


_CONVS = {
    "AGNNConv": [pyg.AGNNConv],
    "AntiSymmetricConv": [lambda: pyg.AntiSymmetricConv(W, num_iters=2)],
    "APPNP": [lambda: pyg.APPNP(3, 0.1, cached=True), weighted],
    "ARMAConv": [lambda: pyg.ARMAConv(W, W, num_stacks=2, num_layers=2), weighted],
    "CGConv": [lambda: pyg.CGConv(W, batch_norm=True)],
    "ChebConv": [lambda: pyg.ChebConv(W, W, 3)],
    "ClusterGCNConv": [lambda: pyg.ClusterGCNConv(W, W, 0.3)],
    "DirGNNConv": [lambda: pyg.DirGNNConv(pyg.SAGEConv(W, W))],
    "EdgeConv": [lambda: pyg.EdgeConv(mlp(2 * W))],
    "EGConv": [lambda: pyg.EGConv(W, W, ["symnorm", "max"], num_heads=2, num_bases=2)],
    "FAConv": [lambda: pyg.FAConv(W), with_start],
    "FeaStConv": [lambda: pyg.FeaStConv(W, W, heads=2)],
    "FiLMConv": [lambda: pyg.FiLMConv(W, W)],
    "GATConv": [lambda: pyg.GATConv(W, W // 2, heads=2)],
    "GATv2Conv": [lambda: pyg.GATv2Conv(W, W, edge_dim=2), with_attributes],
    "GatedGraphConv": [lambda: pyg.GatedGraphConv(W, 2), weighted],
    "GCN2Conv": [lambda: pyg.GCN2Conv(W, 0.1, 0.5, 1), with_start],
    "GCNConv": [lambda: pyg.GCNConv(W, W, improved=True), weighted],
    "GENConv": [lambda: pyg.GENConv(W, W, learn_t=True, msg_norm=True)],
    "GeneralConv": [lambda: pyg.GeneralConv(W, W, attention=True, directed_msg=False)],
    "GINConv": [lambda: pyg.GINConv(mlp(), train_eps=True)],
    "GINEConv": [lambda: pyg.GINEConv(mlp(), edge_dim=2), with_attributes],
    "GMMConv": [lambda: pyg.GMMConv(W, W, 2, 2), with_attributes],
    "GraphConv": [lambda: pyg.GraphConv(W, W, aggr="max"), weighted],
    "LEConv": [lambda: pyg.LEConv(W, W), with_scaled_weights],
    "LGConv": [pyg.LGConv, weighted],
    "MFConv": [lambda: pyg.MFConv(W, W, max_degree=3)],
    "MixHopConv": [lambda: pyg.MixHopConv(W, W // 3), weighted],
    "NNConv": [lambda: pyg.NNConv(W, W, nn.Linear(2, W * W), "mean"), with_attributes],
    "PNAConv": [lambda: pyg.PNAConv(W, W, deg=_DEGREES, **_PNA)],
    "ResGatedGraphConv": [lambda: pyg.ResGatedGraphConv(W, W)],
    "SAGEConv": [lambda: pyg.SAGEConv(-1, W, project=False, normalize=True)],
    "SGConv": [lambda: pyg.SGConv(W, W, K=2), weighted],
    "SimpleConv": [lambda: pyg.SimpleConv("mean", "sum"), weighted],
    "SSGConv": [lambda: pyg.SSGConv(W, W, 0.1, K=2), weighted],
    "SuperGATConv": [lambda: pyg.SuperGATConv(W, W)],
    "TAGConv": [lambda: pyg.TAGConv(W, W, K=2), weighted],
    "TransformerConv": [lambda: pyg.TransformerConv(W, W // 2, heads=2, beta=True)],
    "WLConvContinuous": [pyg.WLConvContinuous, weighted],
}
_NORMS = {
    "BatchNorm": lambda: pyg.BatchNorm(W),
    "DiffGroupNorm": lambda: pyg.DiffGroupNorm(W, 2),
    "GraphNorm": lambda: pyg.GraphNorm(W),
    "GraphSizeNorm": pyg.GraphSizeNorm,
    "InstanceNorm": lambda: pyg.InstanceNorm(W, affine=True),
    "LayerNorm": lambda: pyg.LayerNorm(W),
    "MeanSubtractionNorm": pyg.MeanSubtractionNorm,
    "PairNorm": pyg.PairNorm,
}


class Cached(nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.smooth = pyg.SGConv(num_features, W, K=2, cached=True)
        self.norm = nn.BatchNorm1d(W, momentum=None)
        self.conv = pyg.GCNConv(W, num_classes, cached=True)

    def forward(self, x, edge_index):
        return self.conv(self.norm(self.smooth(x, edge_index)).relu(), edge_index)


class ByHand(nn.Module):
    """Propagates without PyG's layers, and takes statistics of all vertices."""

    def __init__(self, num_features, num_classes):
        super().__init__()
        self.first, self.last = nn.Linear(num_features, W), nn.Linear(3 * W, num_classes)

    def forward(self, x, edge_index):
        (sources, targets), h = edge_index, self.first(x)
        h = h / (1 + degree(sources, len(x), h.dtype))[:, None]
        h = torch.zeros_like(h).index_add_(0, targets, h[sources]).tanh()
        h = scatter(h[sources] - h[targets], targets, 0, len(x), "mean") + h
        matrix = to_torch_csr_tensor(edge_index.flip(0), size=len(x)).to(h.dtype)
        far = torch.sparse.mm(matrix, h)
        return self.last(torch.cat([far / far.std(0), h - h.mean(0), h * h.amax(0)], 1))


class OnData(nn.Module):
    """As in PyG's introduction."""

    def __init__(self, num_features, num_classes):
        super().__init__()
        self.first, self.second = pyg.GCNConv(num_features, W), pyg.GCNConv(W, num_classes)

    def forward(self, data):
        x = self.second(self.first(data.x, data.edge_index).relu(), data.edge_index)
        return functional.log_softmax(x, dim=1)


class Dropping(nn.Module):
    def __init__(self, num_features, num_classes):
        super().__init__()
        self.net = pyg.GAT(num_features, W, 3, num_classes, dropout=0.3, heads=2)

    def forward(self, x, edge_index):
        return self.net(functional.dropout(x, 0.2, self.training), edge_index)


def _two(*parts, **named):
    return lambda num_features, num_classes: Two(num_features, num_classes, *parts, **named)


def _stock(kind, **named):
    return lambda num_features, num_classes: kind(num_features, W, 3, num_classes, **named)


MODELS = {
    **{name: _two(*parts) for name, parts in _CONVS.items()},
    **{name: _two(lambda: pyg.SAGEConv(W, W), norm=norm) for name, norm in _NORMS.items()},
    "GCN": _stock(pyg.GCN, norm="batch_norm", jk="max"),
    "GraphSAGE": _stock(pyg.GraphSAGE, jk="lstm"),
    "GIN": _stock(pyg.GIN, jk="cat", norm="batch_norm"),
    "GAT": _stock(pyg.GAT, v2=True, heads=2),
    "PNA": _stock(pyg.PNA, deg=_DEGREES, **_PNA),
    "EdgeCNN": _stock(pyg.EdgeCNN, act="tanh"),
    **{kind.__name__: kind for kind in (Cached, ByHand, OnData, Dropping)},
}
