"""A graph neural network that was trained with Halograph. It needs only torch and PyG.

from model import load

model = load()
x = model.encode(nodes)  # Only if it was trained on a table.
outputs = model(x, edge_index)
print(model.predict(outputs))
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv
from torch_geometric.utils import coalesce, to_undirected

from runners.serving.standalone.columns import encode_table
from runners.serving.standalone.network import GCNII_ALPHA, Edges, Network, check_edges


class SAGELayer(nn.Module):
    """GraphSAGE (Hamilton et al., 2017). The mean is weighted, and includes the vertex itself."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.lin_l = nn.Linear(in_width, out_width)
        self.lin_r = nn.Linear(in_width, out_width, bias=False)

    def forward(self, h: Tensor, edges: Edges) -> Any:
        return self.lin_l(edges.averaging(len(h)).sum(h)) + self.lin_r(h)


class GCNLayer(nn.Module):
    """GCN (Kipf and Welling, 2017)."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.lin = nn.Linear(in_width, out_width, bias=False)
        self.bias = nn.Parameter(torch.zeros(out_width))

    def forward(self, h: Tensor, edges: Edges) -> Tensor:
        return edges.symmetric(edges.degrees(len(h))).sum(self.lin(h)) + self.bias


class GCNIILayer(nn.Module):
    """GCNII (Chen et al., 2020)."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(out_width, in_width))

    def forward(self, h: Tensor, edges: Edges, initial: Tensor, theta: float) -> Tensor:
        z = edges.symmetric(edges.degrees(len(h))).sum(h).lerp(initial, GCNII_ALPHA)
        return z.lerp(z @ self.weight.T, theta)


class GATLayer(GATConv):  # type: ignore[misc]
    """GAT (Veličković et al., 2018). It does not use the edges' weights."""

    def __init__(self, in_width: int, out_width: int) -> None:
        heads = math.gcd(out_width, 4)
        super().__init__(in_width, out_width // heads, heads, add_self_loops=False)

    def forward(self, h: Tensor, edges: Edges) -> Any:
        return super().forward(h, torch.stack([edges.sources, edges.targets]))


class Model(Network):
    filled: Tensor | None
    learned: Tensor | None

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        config, hidden = self.config, self.config["n_hidden"]
        for name, file in (("filled", "features.npy"), ("learned", "learned-embeddings.npy")):
            rows = torch.from_numpy(np.load(folder / file)) if config[f"has_{name}"] else None
            self.register_buffer(name, rows, persistent=False)
        width = config["num_features"] + (0 if self.learned is None else self.learned.shape[1])
        self.encoder = None
        if self.kind == "lightgcn":
            self.encoder = nn.Linear(width - hidden, hidden, False) if width > hidden else None
            return
        if self.kind in ("deepgcn", "gcnii"):
            self.encoder, width = nn.Linear(width, hidden), hidden
        layers: dict[str, Any] = {"gcn": GCNLayer, "gcnii": GCNIILayer, "gat": GATLayer}
        self.add_convs(width, layers.get(self.kind, SAGELayer))

    def encode(self, nodes: Any) -> Tensor:
        """Return the features of a DataFrame, a dict of columns, or a dict for each row."""
        return encode_table(nodes, self.encoding, self.config["num_features"])

    def forward(
        self, x: Tensor | None, edge_index: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        """Return a row of outputs per vertex. `x` is None if the run read no features.

        Give the edges as the run's files list them. They are merged and mirrored as in training.
        """
        if (edge_weight is not None) != self.config["weighted"]:
            had = "with" if self.config["weighted"] else "without"
            raise ValueError(f"The model was trained {had} weights. Give edge_weight accordingly.")
        h = self.inputs(x, edge_index).to(getattr(torch, self.config["dtype"]))
        edges = self.edges(h, edge_index.long(), edge_weight)
        if self.kind == "lightgcn":
            if self.encoder:
                features, learned = h.tensor_split([self.encoder.in_features], dim=1)
                h = learned + self.encoder(features)
            return self.light_gcn(h, edges)
        loops = torch.arange(len(h), device=h.device)
        ends = (torch.cat([end, loops]) for end in (edges.sources, edges.targets))
        edges = Edges(next(ends), next(ends), torch.cat([edges.weights, h.new_ones(len(h))]))
        return self.run_layers(self.encoder(h) if self.encoder else h, edges)

    def inputs(self, x: Tensor | None, edge_index: Tensor) -> Tensor:
        width = 0 if self.filled is not None else self.config["num_features"]
        if (0 if x is None else x.shape[1]) != width:
            raise ValueError(f"x must have {width} columns." if width else "x must be None.")
        parts = [part for part in (x, self.filled, self.learned) if part is not None]
        if len(parts[0]) != len(parts[-1]):
            raise ValueError(f"The model knows only its run's {len(parts[-1])} vertices: see ids.")
        h = torch.cat(parts, dim=1)
        check_edges(edge_index, (len(h), len(h)), "edge_index")
        if self.filled is not None:  # The first of those counts the neighbours.
            ends = to_undirected(edge_index[:, edge_index[0] != edge_index[1]], num_nodes=len(h))
            h[:, 0] = ends[0].bincount(minlength=len(h)).double().log1p().float()
        return h

    def edges(self, h: Tensor, edge_index: Tensor, edge_weight: Tensor | None) -> Edges:
        """Drop self-loops. Repeats' weights add up, and of two directions the heavier counts."""
        weights = h.new_ones(edge_index.shape[1]) if edge_weight is None else edge_weight.to(h)
        is_kept = (edge_index[0] != edge_index[1]) & (weights != 0)
        merge = "max" if edge_weight is None else "sum"
        index, weights = coalesce(edge_index[:, is_kept], weights[is_kept], len(h), merge)
        if not self.config["directed"]:
            index, weights = to_undirected(index, weights, len(h), "max")
        return Edges(index[0], index[1], weights)


def load() -> Model:
    """Return the trained model, from the files beside this one."""
    folder = Path(__file__).parent
    return Model(folder).with_weights(folder)
