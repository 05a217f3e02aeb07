"""Time an epoch of the default model on a synthetic typed graph, on one worker and one thread:
beside PyG's `to_hetero`, and with ten times the edges or the relations. With --acm, score it too.
"""

import json
import subprocess
import sys
import time
from statistics import median
from typing import Any

import click
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.common import accuracy, show, train
from benchmarks.peer_models import load
from runners.datasets.base.raw import TRAIN
from runners.datasets.loaded import Dataset
from runners.graph.csr import as_ids, rows_of_entries

_WIDTH, _NUM_CONVS, _DROPOUT = 64, 3, 0.5
_TINY = "synthetic-mag:0.0002"
_FORMS = {"edge_index": False, "sparse": True}


@click.command(help=__doc__)
@click.option("--scale", default=0.1, show_default=True, help="The share of ogbn-mag's size.")
@click.option("--n-epochs", type=click.IntRange(2), default=4, help="With one to warm up.")
@click.option("--acm", type=click.Path(exists=True), help="A folder with acm and its graph.toml.")
@click.option("--alone", type=click.Choice(list(_FORMS)), hidden=True)
def main(scale: float, n_epochs: int, acm: str | None, alone: str | None) -> None:
    graph = f"synthetic-mag:{scale:g}"
    if alone:
        print(json.dumps(_epochs_of_pyg(load(graph), _FORMS[alone], n_epochs)))
        return

    def measured(dataset: str, method: str = "auto") -> tuple[float, float]:
        flags = f"--n-epochs {n_epochs} --method {method} --threads 1 --device cpu --no-eval"
        record = train(f"--dataset {dataset} {flags}", ".")
        return median(record["epoch_seconds"][1:]), record["peak_memory_bytes"][0]

    def scaled(factor: float) -> tuple[float, float]:
        return measured(f"synthetic-mag:{factor * scale:g}")

    usual = measured(graph)
    seconds = {"Halograph": usual[0], "Halograph full-batch": measured(graph, "full-batch")[0]}
    for form in _FORMS:
        argv = [sys.executable, "-m", "benchmarks.typed_models", "--alone", form]
        argv += ["--scale", str(scale), "--n-epochs", str(n_epochs)]
        printed = subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout
        seconds[f"PyG to_hetero, {form}"] = median(json.loads(printed.splitlines()[-1])[1:])
    rows = [[name, f"{epoch:.2f}", f"{epoch / usual[0]:.1f}"] for name, epoch in seconds.items()]
    show([graph, "Epoch (s)", "÷ Halograph"], rows)

    interpreter = measured(_TINY)[1]
    growths = {
        "10× the graph, and more classes": (scaled(0.1), usual),
        "10× the graph, from a quarter": (
            scaled(0.25),
            scaled(2.5),
        ),  # The classes are at most 349.
        "10× the relations": (usual, measured(f"{graph}:40")),
    }
    rows = []
    for name, (before, after) in growths.items():
        small, large = ((peak - interpreter) / 1e6 for _, peak in (before, after))
        times = f"{before[0]:.2f} to {after[0]:.2f}", f"{after[0] / before[0]:.1f}"
        memory = (
            f"{small:.0f} to {large:.0f}",
            f"{large / small:.1f}",
            f"{after[1] / before[1]:.1f}",
        )
        rows.append([name, *times, *memory])
    show(["Growth", "Epoch (s)", "Ratio", "Memory (MB)", "Ratio", "With the interpreter"], rows)
    if acm:
        show(["Graph", "Test accuracy, three seeds"], [["acm", accuracy(f"--dataset {acm}", ".")]])


class _Convolutions(nn.Module):
    """The default model's convolutions, written for one type."""

    def __init__(self) -> None:
        from torch_geometric.nn import SAGEConv

        super().__init__()
        self.convs = nn.ModuleList(SAGEConv(_WIDTH, _WIDTH) for _ in range(_NUM_CONVS))
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in range(_NUM_CONVS))
        self.dropout = nn.Dropout(_DROPOUT)

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = self.dropout(norm(conv(x, edge_index)).relu())
        return x


def _epochs_of_pyg(dataset: Dataset, is_sparse: bool, num_epochs: int) -> list[float]:
    """Train the same layers with PyG in this process, and return each epoch's seconds."""
    from torch_geometric.nn import to_hetero

    torch.set_num_threads(1)
    schema = dataset.schema
    assert schema is not None and schema.labelled_type is not None
    inputs, encoders = dict[str, Tensor](), nn.ModuleDict()
    for kind in schema.types:
        if kind.num_features:
            rows = dataset.features.rows(as_ids(np.arange(kind.start, kind.stop)))
            inputs[kind.name] = torch.from_numpy(rows)
        else:
            inputs[kind.name] = nn.Parameter(0.1 * torch.randn(kind.num_vertices, _WIDTH))
        encoders[kind.name] = nn.Linear(inputs[kind.name].shape[1], _WIDTH)
    labelled = schema.types[schema.labelled_type]
    labels = torch.tensor(dataset.labels[labelled.start : labelled.stop]).long()
    in_loss = torch.from_numpy(dataset.split[labelled.start : labelled.stop] == TRAIN)
    net, head = (
        to_hetero(_Convolutions(), schema.metadata()),
        nn.Linear(_WIDTH, int(labels.max()) + 1),
    )
    weights = [*nn.ModuleList([encoders, net, head]).parameters()]
    optimizer = torch.optim.Adam([*weights, *(x for x in inputs.values() if x.requires_grad)], 0.01)
    edges, seconds = _edges_by_relation(dataset, is_sparse), []
    for _ in range(num_epochs):
        started = time.perf_counter()
        optimizer.zero_grad()
        x = {name: encoders[name](functional.dropout(x, _DROPOUT)) for name, x in inputs.items()}
        logits = head(net(x, edges)[labelled.name][in_loss])
        functional.cross_entropy(logits, labels[in_loss]).backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        seconds.append(time.perf_counter() - started)
    return seconds


def _edges_by_relation(dataset: Dataset, is_sparse: bool) -> dict[Any, Tensor]:
    """Return each relation's `edge_index`, or its transposed adjacency as a CSR tensor."""
    graph, schema, edges = dataset.train.graph, dataset.schema, {}
    assert schema is not None
    targets = rows_of_entries(graph.indptr)
    for number, relation in enumerate(schema.relations):
        source, target = schema.types[relation.source], schema.types[relation.target]
        chosen = graph.relations == number
        ends = np.stack([graph.indices[chosen] - source.start, targets[chosen] - target.start])
        found = torch.from_numpy(ends).long()
        if is_sparse:
            shape, ones = (target.num_vertices, source.num_vertices), torch.ones(found.shape[1])
            found = torch.sparse_coo_tensor(found.flip(0), ones, shape).to_sparse_csr()
        edges[schema.edge_type(number)] = found
    return edges


if __name__ == "__main__":
    main()
