"""What the exported models of all graphs share: the order of the layers, and the decoders."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

FORMAT_VERSION = 1
EFFECTS = "pair_decoder.effects."
GCNII_ALPHA, GCNII_LAMBDA = 0.1, 0.5


class Edges(NamedTuple):
    sources: Tensor
    targets: Tensor
    weights: Tensor
    features: Tensor | None = None

    def degrees(self, size: int) -> Tensor:
        totals: Tensor = scatter(self.weights, self.targets, dim_size=size)
        return totals

    def averaging(self, size: int) -> Self:
        """Return the edges with weights that add up to 1 for each target."""
        return self._replace(weights=self.weights / self.degrees(size)[self.targets])

    def symmetric(self, degrees: Tensor) -> Self:
        """Return the edges with the weights of D^-½ A D^-½."""
        roots = torch.where(degrees > 0, degrees.rsqrt(), 0)
        return self._replace(weights=self.weights * roots[self.sources] * roots[self.targets])

    def sum(self, x: Tensor) -> Tensor:
        """Return for each vertex the weighted sum of its sources' rows."""
        index, shape = torch.stack([self.targets, self.sources]), (len(x), len(x))
        matrix = torch.sparse_coo_tensor(index, self.weights, shape, check_invariants=True)
        sums: Tensor = torch.sparse.mm(matrix, x)
        return sums


def check_edges(edge_index: Tensor, sizes: tuple[int, int], name: object) -> None:
    if edge_index.dim() != 2 or len(edge_index) != 2:
        raise ValueError(f"{name} must have the shape [2, edges], not {list(edge_index.shape)}.")
    for ends, size in zip(edge_index, sizes, strict=True):
        if ((ends < 0) | (ends >= size)).any():
            raise ValueError(f"{name} has an end outside of the vertices 0 to {size - 1}.")


class Decoder(nn.Module):
    """From the outputs of a pair's two ends to its score, or to the outputs of its edge."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, self.kind = config["n_hidden"], config["decoder"]
        if self.kind == "mlp":
            self.mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
        elif self.kind == "edges":
            self.hidden = nn.Linear(3 * width + config["num_edge_features"], width)
            self.output = nn.Linear(width, len(config["output_names"]))

    def forward(self, source: Tensor, target: Tensor, edge_attr: Tensor | None) -> Any:
        product = source * target
        if self.kind == "edges":
            more = [] if edge_attr is None else [edge_attr.to(product)]
            return self.output(self.hidden(torch.cat([source, target, product, *more], 1)).relu())
        return self.mlp(product).squeeze(-1) if self.kind == "mlp" else product.sum(-1)


class Network(nn.Module):
    """The model in evaluation mode. It has no dropout."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.config = config = json.loads((folder / "model.json").read_bytes())
        if config["format_version"] != FORMAT_VERSION:
            raise ValueError(f"{folder} has the files of another export. Use its own model.py.")
        self.encoding = json.loads((folder / "encoding.json").read_bytes())
        ids = folder / "ids.json"
        self.ids = json.loads(ids.read_bytes())["ids"] if ids.exists() else None
        """If the export has a row for each vertex, their ids in the order that `forward` needs.
        For links between two sides, `ids["source"]` and `ids["target"]` give each id's row."""
        self.kind, hidden = config["model"], config["n_hidden"]
        norm = {"none": nn.Identity, "batch": nn.BatchNorm1d}.get(config["norm"], nn.LayerNorm)
        num_norms = {"deepgcn": config["n_layers"], "lightgcn": 0}
        count = num_norms.get(self.kind, config["n_layers"] - 1)
        self.norms = nn.ModuleList(norm(hidden) for _ in range(count))
        widths = [hidden] * (config["n_layers"] - 1) + [config["num_outputs"]]
        self.widths, last_widths = widths[: config["n_convs"]], widths[config["n_convs"] :]
        self.linears = nn.ModuleList(nn.Linear(hidden, width) for width in last_widths)
        self.convs = nn.ModuleList()
        self.pair_decoder = Decoder(config) if config["decoder"] else None
        self.effects: dict[int, list[float]] = {}
        """For numbers on the edges of a graph without features, a constant for each end."""

    def decode(
        self,
        source: Tensor,
        target: Tensor,
        edge_attr: Tensor | None = None,
        ids: tuple[Sequence[Any], Sequence[Any]] | None = None,
    ) -> Any:
        """Return the logit of each link, or the outputs of each edge, from its ends' outputs.

        A model with `effects` also needs the `ids` of the sources and of the targets.
        """
        if self.pair_decoder is None:
            raise ValueError("The model predicts for vertices. Its outputs need no decoding.")
        outputs = self.pair_decoder(source, target, edge_attr)
        if not self.effects:
            return outputs
        if ids is None:
            raise ValueError("The model has a constant for each end. Give ids=(sources, targets).")
        for end, names in enumerate(ids):
            outputs = outputs + outputs.new_tensor([self.effect(name, end) for name in names])
        return outputs

    def effect(self, name: Any, end: int) -> list[float]:
        """The key is the vertex's number or a hash of its id, and then a bit for the end."""
        if self.ids is None:
            number = int(name)
        else:
            digest = hashlib.blake2b(str(name).encode(), digest_size=8).digest()
            number = int.from_bytes(digest, "little")
        key = (2 * number + end + 2**63) % 2**64 - 2**63
        return self.effects.get(key, [0.0] * len(self.config["output_names"]))

    def predict(self, outputs: Tensor) -> Any:
        """Return each row's class, its list of classes, or its targets in their own units."""
        config, names = self.config, self.config["output_names"]
        if not names:
            raise ValueError("A model of links gives scores. Call decode().")
        if outputs.shape[1] != len(names):
            raise ValueError("A model of edges predicts from what decode() returns.")
        if "target_means" in config:
            rows = outputs.double()
            means, deviations = (config[f"target_{name}"] for name in ("means", "deviations"))
            return rows * rows.new_tensor(deviations) + rows.new_tensor(means)
        if config["multi_label"]:
            return [[names[c] for c in row.nonzero().flatten().tolist()] for row in outputs > 0]
        return [names[number] for number in outputs.argmax(1).tolist()]

    def add_convs(self, first_width: int, make: Callable[[int, int], nn.Module]) -> None:
        inputs = [first_width, *self.widths[:-1]]
        self.convs.extend(map(make, inputs, self.widths))

    def run_layers(self, h: Tensor, edges: Any) -> Tensor:
        if self.kind == "gcnii":
            h = initial = h.relu()
        for index, conv in enumerate(self.convs):
            if self.kind == "deepgcn":
                h = h + conv(self.norms[index](h).relu(), edges)
                continue
            if self.kind == "gcnii":
                h = conv(h, edges, initial, math.log1p(GCNII_LAMBDA / (index + 1)))
            else:
                h = conv(h, edges)
            if index < len(self.convs) - 1:
                h = self.norms[index](h).relu()
        for index, linear in enumerate(self.linears, len(self.norms) - len(self.linears)):
            h = linear(self.norms[index](h).relu())
        return h

    def light_gcn(self, h: Tensor, edges: Edges) -> Tensor:
        """LightGCN (He et al., 2020): the mean of E, ÂE, Â²E and so on."""
        edges, terms = edges.symmetric(edges.degrees(len(h))), [h]
        for _ in range(self.config["n_convs"]):
            terms.append(edges.sum(terms[-1]))
        return torch.stack(terms).mean(dim=0)

    def with_weights(self, folder: Path) -> Self:
        self.to(getattr(torch, self.config["dtype"]))
        weights = torch.load(folder / "model.pt", "cpu", weights_only=True)
        if f"{EFFECTS}keys" in weights:
            keys, values = weights.pop(f"{EFFECTS}keys"), weights.pop(f"{EFFECTS}values")
            self.effects = dict(zip(keys.tolist(), values[:-1].tolist(), strict=True))
        self.load_state_dict(weights)
        return self.eval().requires_grad_(False)
