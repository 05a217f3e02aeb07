"""The models again, from PyG's layers, in one process. It shares no code with the product."""

import numpy as np
import torch
from torch import nn
from torch_geometric.nn import GATConv, GCN2Conv, GCNConv, SAGEConv
from torch_geometric.utils import (
    add_self_loops,
    coalesce,
    remove_self_loops,
    subgraph,
    to_undirected,
)


class GCN2(GCN2Conv):
    """PyG's layer, with its weight stored as `nn.Linear` stores one."""

    def __init__(self, width, layer):
        super().__init__(width, alpha=0.1, theta=0.5, layer=layer)
        self.weight = nn.Parameter(self._parameters.pop("weight1").detach())

    def __getattr__(self, name):
        is_moved = name == "weight1" and "weight" in self._parameters
        return self.weight.T if is_moved else super().__getattr__(name)


class WeightedSAGE(SAGEConv):
    def forward(self, h, edges, weights=None):
        if weights is None:
            return super().forward(h, edges)
        matrix = h.new_zeros(len(h), len(h)).index_put((edges[1], edges[0]), weights)
        return self.lin_l(matrix @ h / matrix.sum(1, keepdim=True)) + self.lin_r(h)


def attention(in_width, out_width):
    heads = np.gcd(out_width, 4).item()
    return GATConv(in_width, out_width // heads, heads)


class Reference(nn.Module):
    """`drop(site, h)` applies dropout; by default torch's own."""

    def __init__(self, spec, num_features, num_classes):
        super().__init__()
        self.spec, hidden = spec, spec.n_hidden
        self.is_deep = spec.model == "deepgcn"
        widths = [hidden if self.is_deep else num_features] + [hidden] * (spec.n_layers - 1)
        pairs = list(zip(widths, [*widths[1:], num_classes], strict=True))
        num_convs = spec.n_layers - spec.n_linear
        conv = {"gcn": GCNConv, "gat": attention}.get(spec.model, WeightedSAGE)
        self.convs = nn.ModuleList(conv(*pair) for pair in pairs[:num_convs])
        self.linears = nn.ModuleList(nn.Linear(*pair) for pair in pairs[num_convs:])
        norm = {"layer": nn.LayerNorm, "batch": nn.BatchNorm1d, "none": nn.Identity}[spec.norm]
        self.norms = nn.ModuleList(norm(hidden) for _ in range(spec.n_layers - 1 + self.is_deep))
        if spec.model == "gcnii":
            self.convs = nn.ModuleList(GCN2(hidden, layer + 1) for layer in range(num_convs))
        if spec.model in ("deepgcn", "gcnii"):
            self.encoder = nn.Linear(num_features, hidden)

    def forward(self, h, edges, drop=None, weights=None):
        def dropout(site, h):
            if drop is not None and self.training:
                return drop(site, h)
            return nn.functional.dropout(h, self.spec.dropout, self.training)

        if self.is_deep:
            h = self.encoder(h)
        initial = ()
        if self.spec.model == "gcnii":
            h = self.encoder(dropout(-1, h)).relu()
            initial = (h,)
        for site, layer in enumerate([*self.convs, *self.linears]):
            arguments = (*initial, edges, weights) if site < len(self.convs) else ()
            if self.is_deep:
                out = layer(dropout(site, self.norms[site](h).relu()), *arguments)
                h = h + out if arguments else out
            else:
                h = layer(dropout(site, h), *arguments)
                if site < len(self.norms):
                    h = self.norms[site](h).relu()
        return h


def whole_edges(sources, targets, num_vertices, directed=False):
    """Symmetric unless `directed`, without repeats, and with one self-loop per vertex."""
    edges = remove_self_loops(torch.from_numpy(np.stack([sources, targets]).astype(np.int64)))[0]
    edges = (coalesce if directed else to_undirected)(edges, num_nodes=num_vertices)
    return add_self_loops(edges, num_nodes=num_vertices)[0]


def induced(edges, members):
    """The ids in the boolean tensor `members`, and the edges among them, renumbered."""
    return members.nonzero()[:, 0], subgraph(members, edges, relabel_nodes=True)[0]
