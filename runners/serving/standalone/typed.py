"""A network for a typed graph that was trained with Halograph. It needs only torch and PyG.

from model import load

model = load()
x_dict = {"paper": model.encode(papers, "nodes.paper")}  # Only if it was trained on tables.
outputs = model(x_dict, edge_index_dict, edge_attr_dict)
print(model.predict(outputs["paper"]))
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.utils import coalesce, scatter, softmax

from runners.serving.standalone.columns import encode_table
from runners.serving.standalone.network import GCNII_ALPHA, Edges, Network, check_edges

ByRelation = Mapping[tuple[str, str, str], Tensor]


class Graph(NamedTuple):
    """The vertices of all types are numbered in turn."""

    edges: list[Edges]
    """Those of each relation, and then the self-loops of each type."""
    types: Tensor


def projections(widths: Sequence[int], out_width: int) -> nn.ParameterDict:
    weights = {str(n): torch.zeros(out_width, width) for n, width in enumerate(widths) if width}
    return nn.ParameterDict(weights)


class Encoder(nn.Module):
    """A linear layer per type, on its features and its learned rows."""

    def __init__(self, types: Sequence[Mapping[str, Any]], width: int) -> None:
        super().__init__()
        self.features = projections([kind["num_features"] for kind in types], width)
        self.learned = projections([kind["num_learned"] for kind in types], width)
        self.bias = nn.Parameter(torch.zeros(len(types), width))

    def forward(self, number: int, x: Tensor | None, learned: Tensor | None) -> Any:
        parts = (x, self.features), (learned, self.learned)
        terms = [rows.to(self.bias) @ w[str(number)].T for rows, w in parts if rows is not None]
        return sum(terms) + self.bias[number]


class RelationalLayer(nn.Module):
    """R-GCN (Schlichtkrull et al., 2018), with means, or for `gcn` and `gcnii` symmetric sums."""

    def __init__(self, config: Mapping[str, Any], in_width: int, out_width: int) -> None:
        super().__init__()
        types, relations, self.kind = config["types"], config["relations"], config["model"]
        self.weight = nn.Parameter(torch.zeros(len(relations), out_width, in_width))
        self.root = nn.Parameter(torch.zeros(len(types), out_width, in_width))
        self.edge = projections([relation["num_features"] for relation in relations], out_width)
        self.bias = nn.Parameter(torch.zeros(len(types), out_width))
        if self.kind == "gcnii":
            self.initial = nn.Parameter(torch.zeros(out_width, in_width))

    def forward(
        self, h: Tensor, graph: Graph, initial: Tensor | None = None, theta: float = 1
    ) -> Tensor:
        total, weights = self.bias[graph.types], torch.cat([self.weight, self.root])
        if initial is not None:
            identity = torch.eye(h.shape[1]).to(h)
            weights = (1 - GCNII_ALPHA) * identity.lerp(weights, theta)
            total = total + GCNII_ALPHA * initial @ identity.lerp(self.initial, theta).T
        degrees = torch.stack([edges.degrees(len(h)) for edges in graph.edges]).sum(dim=0)
        for number, edges in enumerate(graph.edges):
            means = edges.averaging(len(h))
            scaled = edges.symmetric(degrees) if self.kind in ("gcn", "gcnii") else means
            total = total + scaled.sum(h) @ weights[number].T
            if edges.features is not None:
                sums = scatter(edges.features * means.weights[:, None], edges.targets, 0, len(h))
                total = total + sums @ self.edge[str(number)].T
        return total


class AttentionLayer(RelationalLayer):
    """GAT over the messages of all relations together (Busbridge et al., 2019)."""

    def __init__(self, config: Mapping[str, Any], in_width: int, out_width: int) -> None:
        super().__init__(config, in_width, out_width)
        heads = math.gcd(out_width, 4)
        self.att_src = nn.Parameter(torch.zeros(1, heads, out_width // heads))
        self.att_dst = nn.Parameter(torch.zeros(1, heads, out_width // heads))
        self.bias = nn.Parameter(torch.zeros(out_width))

    def forward(self, h: Tensor, graph: Graph, *_: Any) -> Any:
        weights, messages = torch.cat([self.weight, self.root]), []
        for number, edges in enumerate(graph.edges):
            messages.append(h[edges.sources] @ weights[number].T)
            if edges.features is not None:
                messages[-1] += edges.features @ self.edge[str(number)].T
        z = torch.cat(messages).unflatten(1, self.att_src.shape[1:])
        targets = torch.cat([edges.targets for edges in graph.edges])
        of_targets = (z[-len(h) :] * self.att_dst).sum(-1)  # The self-loops come last.
        scores = nn.functional.leaky_relu((z * self.att_src).sum(-1) + of_targets[targets], 0.2)
        shares = softmax(scores, targets, num_nodes=len(h))
        return scatter(z * shares[..., None], targets, 0, len(h)).flatten(1) + self.bias


class Model(Network):
    learned: Tensor | None

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        config, file = self.config, folder / "learned-embeddings.npy"
        rows = torch.from_numpy(np.load(file)) if config["has_learned"] else None
        self.register_buffer("learned", rows, persistent=False)
        types = config["types"]
        if self.kind == "lightgcn":  # It adds the learned rows as they are.
            types = [kind | {"num_learned": 0} for kind in types]
        has_inputs = any(kind["num_features"] or kind["num_learned"] for kind in types)
        self.encoder = Encoder(types, config["n_hidden"]) if has_inputs else None
        if self.kind == "lightgcn":
            return
        layer = AttentionLayer if self.kind == "gat" else RelationalLayer
        self.add_convs(config["n_hidden"], lambda *widths: layer(config, *widths))

    def encode(self, table: Any, name: str) -> Tensor:
        """Return the features of a DataFrame. `name` is as in `nodes.paper` or `edges.writes`."""
        widths = {f"nodes.{kind['name']}": kind["num_features"] for kind in self.config["types"]}
        for relation in self.config["relations"]:
            if relation["num_features"]:
                widths[f"edges.{relation['key'][1]}"] = relation["num_features"]
        if not widths.get(name):
            raise ValueError(f"The tables with features are {[n for n in widths if widths[n]]}.")
        return encode_table(table, self.encoding.get("tables", {}).get(name, {}), widths[name])

    def forward(
        self,
        x_dict: Mapping[str, Tensor],
        edge_index_dict: ByRelation,
        edge_attr_dict: ByRelation | None = None,
        edge_weight_dict: ByRelation | None = None,
        late_dict: Mapping[str, Tensor] | None = None,
    ) -> dict[str, Tensor]:
        """Return each type's outputs. Give the relations of the run's files, and no added reverses.

        Under a split by time, leave out the edges whose own time is after the training period, and
        mark such vertices in `late_dict`, with a mask for their type. They send no messages.
        """
        if self.config["is_split_by_time"] and late_dict is None:
            raise ValueError("The run was split by time. Give late_dict: see forward's docstring.")
        encoded = dict(self.encoded_types(x_dict))
        h, stops = torch.cat(list(encoded.values())), accumulate(map(len, encoded.values()))
        spans = dict(zip(encoded, pairwise([0, *stops]), strict=True))
        sends = h.new_ones(len(h), dtype=torch.bool)
        for name, is_late in (late_dict or {}).items():
            sends[slice(*spans[name])] = ~is_late
        given = edge_index_dict, edge_attr_dict or {}, edge_weight_dict or {}
        edges = [
            kept(edges, sends[edges.sources] & (edges.weights != 0))
            for edges in self.relations(h, spans, *given)
        ]
        if self.kind == "lightgcn":
            sources, targets, weights = map(torch.cat, list(zip(*edges, strict=True))[:3])
            h = self.light_gcn(h, Edges(sources, targets, weights))
        else:
            loops = [torch.arange(*span, device=h.device) for span in spans.values()]
            edges += [Edges(ends, ends, h.new_ones(len(ends))) for ends in loops]
            types = torch.cat([torch.full_like(ends, number) for number, ends in enumerate(loops)])
            h = self.run_layers(h, Graph(edges, types))
        return {name: h[start:stop] for name, (start, stop) in spans.items()}

    def encoded_types(self, x_dict: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        first = 0
        for number, kind in enumerate(self.config["types"]):
            name, width, learned = kind["name"], kind["num_features"], None
            x = x_dict.get(name) if width else None
            if width and (x is None or x.shape[1] != width):
                raise ValueError(f"x_dict[{name!r}] must have {width} columns.")
            if kind["num_learned"] and self.learned is not None:
                learned = self.learned[first : first + kind["num_vertices"]]
                first += len(learned)
                if x is not None and len(x) != len(learned):
                    raise ValueError(f"The model knows only its run's {len(learned)} of {name}.")
            if self.kind != "lightgcn":
                assert self.encoder is not None
                yield name, self.encoder(number, x, learned)
            else:
                assert learned is not None
                yield name, learned + (self.encoder(number, x, None) if self.encoder else 0)

    def relations(
        self,
        h: Tensor,
        spans: Mapping[str, tuple[int, int]],
        indices: ByRelation,
        features: ByRelation,
        weights: ByRelation,
    ) -> list[Edges]:
        if self.config["weighted"] != bool(weights):
            had = "with" if self.config["weighted"] else "without"
            raise ValueError(f"The model was trained {had} weights. Give edge_weight_dict so.")
        found: list[Edges] = []
        for number, relation in enumerate(self.config["relations"]):
            if relation["table"] != number:
                found.append(flipped(found[relation["table"]]))
                continue
            key = source, _, target = tuple(relation["key"])
            if key not in indices or (relation["num_features"] and key not in features):
                raise ValueError(f"The edges of {key} or their features are missing.")
            (first, last), (start, stop) = spans[source], spans[target]
            check_edges(indices[key], (last - first, stop - start), key)
            sources, targets = indices[key].long()
            edges = Edges(
                sources + first,
                targets + start,
                weights[key].to(h) if key in weights else h.new_ones(len(sources)),
                features[key].to(h).reshape(len(sources), relation["num_features"])
                if relation["num_features"]
                else None,
            )
            edges = kept(edges, edges.weights != 0)
            edges = mirrored(edges, len(h)) if relation["reverse"] == number else edges
            stays_apart = relation["keeps_repeats"]
            found.append(edges if stays_apart else merged(edges, len(h), key in weights))
        return found


def kept(edges: Edges, mask: Tensor) -> Edges:
    features = None if edges.features is None else edges.features[mask]
    return Edges(edges.sources[mask], edges.targets[mask], edges.weights[mask], features)


def flipped(edges: Edges) -> Edges:
    return edges._replace(sources=edges.targets, targets=edges.sources)


def mirrored(edges: Edges, size: int) -> Edges:
    """Add the reverse of each edge that has none."""
    lacks = ~torch.isin(edges.targets * size + edges.sources, edges.sources * size + edges.targets)
    pairs = zip(edges, kept(flipped(edges), lacks), strict=True)
    both: list[Any] = [None if a is None or b is None else torch.cat([a, b]) for a, b in pairs]
    return Edges(*both)


def merged(edges: Edges, size: int, adds_weights: bool) -> Edges:
    index = torch.stack([edges.sources, edges.targets])
    index, weights = coalesce(index, edges.weights, size, "sum" if adds_weights else "max")
    return Edges(index[0], index[1], weights)


def load() -> Model:
    """Return the trained model, from the files beside this one."""
    folder = Path(__file__).parent
    return Model(folder).with_weights(folder)
