"""Models as they are written for typed graphs in one process of PyG."""

import torch
from torch import nn
from torch_geometric import nn as pyg
from torch_geometric.utils import scatter

W = 6


class Homogeneous(nn.Module):
    def __init__(self, out_channels, p):
        super().__init__()
        self.first, self.norm = pyg.SAGEConv((-1, -1), W), nn.BatchNorm1d(W)
        self.second = pyg.GATConv((-1, -1), W, add_self_loops=False, edge_dim=2, dropout=p)
        self.drop, self.last = nn.Dropout(p), pyg.Linear(-1, out_channels)

    def forward(self, x, edge_index, edge_attr):
        x = self.drop(self.first(x, edge_index).tanh())
        return self.last(self.norm(self.second(x, edge_index, edge_attr)).tanh() + x)


def to_hetero(metadata, out_channels):
    return pyg.to_hetero(Homogeneous(out_channels, 0), metadata, aggr="mean")


def to_hetero_dropping(metadata, out_channels):
    return pyg.to_hetero(Homogeneous(out_channels, 0.3), metadata)


class HeteroConv(nn.Module):
    """Its first layer has propagations that read each other, and it returns one tensor."""

    def __init__(self, in_channels, out_channels, metadata):
        super().__init__()
        self.inputs = nn.ModuleDict({name: nn.Linear(n, W) for name, n in in_channels.items()})

        def convs(within, between):
            return pyg.HeteroConv({r: within() if r[0] == r[2] else between() for r in metadata[1]})

        self.first = convs(lambda: pyg.TAGConv(W, W, K=2), lambda: pyg.GraphConv(W, W, "max"))
        self.second = convs(lambda: pyg.GCNConv(W, W), lambda: pyg.TransformerConv(W, W))
        self.last = nn.Linear(W, out_channels)

    def forward(self, x_dict, edge_index_dict, edge_weight_dict=None):
        x_dict = {name: self.inputs[name](x) for name, x in x_dict.items()}
        x_dict = self.first(x_dict, edge_index_dict, edge_weight_dict or {})
        x_dict = self.second({name: x.tanh() for name, x in x_dict.items()}, edge_index_dict)
        return self.last(x_dict["paper"])


class Hgt(nn.Module):
    def __init__(self, in_channels, out_channels, metadata):
        super().__init__()
        self.first = pyg.HGTConv(in_channels, W, metadata, heads=2)
        self.second, self.last = pyg.HGTConv(W, W, metadata, heads=2), nn.Linear(W, out_channels)

    def forward(self, x_dict, edge_index_dict):
        x_dict = self.second(self.first(x_dict, edge_index_dict), edge_index_dict)
        return self.last(x_dict["paper"])


class HanAndByHand(nn.Module):
    """It takes a `HeteroData`. `HANConv` weighs relations by a mean of all vertices."""

    def __init__(self, out_channels, metadata):
        super().__init__()
        self.conv, self.last = pyg.HANConv(-1, W, metadata, heads=2), nn.Linear(W, out_channels)
        self.norm = nn.BatchNorm1d(2)

    def forward(self, data):
        x_dict, writes = self.conv(data.x_dict, data.edge_index_dict), data["writes"]
        authors, papers = writes.edge_index
        messages = x_dict["author"][authors] * self.norm(writes.edge_attr).repeat(1, W // 2)
        means = scatter(messages, papers, 0, len(x_dict["paper"]), "mean")
        return {"paper": self.last(x_dict["paper"] + means + x_dict["venue"].mean(0))}


class Rgcn(nn.Module):
    def __init__(self, in_channels, out_channels, num_relations, num_node_types):
        super().__init__()
        self.types = nn.Embedding(num_node_types, W)
        self.first = pyg.RGCNConv(in_channels, W, num_relations, num_bases=3)
        self.second = pyg.FastRGCNConv(W, W, num_relations)
        self.third = pyg.RGCNConv(W, out_channels, num_relations, aggr="max")
        self.norm = nn.BatchNorm1d(W)

    def forward(self, x, edge_index, edge_type, node_type):
        x = self.norm(self.first(x, edge_index, edge_type)).tanh() + self.types(node_type)
        return self.third(self.second(x, edge_index, edge_type).tanh(), edge_index, edge_type)


class Gine(nn.Module):
    """It updates the edges' rows between its layers."""

    p = 0

    def __init__(self, in_channels, out_channels, edge_dim):
        super().__init__()
        self.first = pyg.GINEConv(nn.Linear(in_channels, W), edge_dim=edge_dim)
        self.edges = nn.Sequential(
            nn.Linear(2 * W + edge_dim, W), nn.Tanh(), nn.BatchNorm1d(W), nn.Dropout(self.p)
        )
        self.second = pyg.GINEConv(nn.Linear(W, out_channels), train_eps=True)

    def forward(self, x, edge_index, edge_attr):
        x = self.first(x, edge_index, edge_attr).tanh()
        edge_attr = self.edges(torch.cat([x[edge_index[0]], x[edge_index[1]], edge_attr], 1))
        return self.second(x, edge_index, edge_attr)


class GineDropping(Gine):
    p = 0.3
