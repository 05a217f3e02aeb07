"""Measure bulk sampling's speed, its accuracy, and the data that each rank holds in 1.5D mode."""

import os
import time
from statistics import median

import click
import numpy as np

from benchmarks.common import accuracy, data_option, show, train
from runners.datasets.named.synthetic import SHAPES, generate
from runners.formats.records import steady
from runners.graph.csr import CsrGraph, as_ids
from runners.sampling.bulk import BulkSampler

_AMAZON = "--dataset amazon-computers --inductive"
_FANOUTS = (15, 10, 5)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
def speed() -> None:
    """Time our sampler and DGL's on batches of 1024, on one thread.

    Needs `pip install --no-deps dgl==2.1.0`.
    """
    os.environ["OMP_NUM_THREADS"] = "1"
    import torch

    from benchmarks.peer_models import import_dgl

    dgl = import_dgl()
    torch.set_num_threads(1)
    raw = generate(SHAPES["synthetic-products"], 300_000)
    graph = CsrGraph.from_edges(raw.sources, raw.targets, 300_000)
    arrays = (
        torch.from_numpy(graph.indptr),
        torch.from_numpy(graph.indices).long(),
        torch.empty(0, dtype=torch.int64),
    )
    their_graph, theirs = (
        dgl.graph(("csc", arrays)),
        dgl.dataloading.NeighborSampler(_FANOUTS[::-1]),
    )
    ours = BulkSampler(lambda vertices: (graph, vertices), graph, "sage", _FANOUTS)

    def with_dgl(batches: list[np.ndarray]) -> list[int]:
        blocks = [theirs.sample_blocks(their_graph, torch.from_numpy(b).long())[2] for b in batches]
        return [sum(block.num_edges() for block in batch) for batch in blocks]

    def with_ours(batches: list[np.ndarray]) -> list[int]:
        sampled = ours.sample(batches, [int(batch[0]) for batch in batches])
        return [
            sum(int(layer.indptr[-1]) - (len(layer.indptr) - 1) for layer in batch)
            for batch in sampled
        ]

    contenders = {
        "DGL NeighborSampler": with_dgl,
        "Halograph, --bulk 1": lambda batches: [with_ours([batch])[0] for batch in batches],
        "Halograph, --bulk 4": with_ours,
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    edges = {}
    for batches in as_ids(np.random.default_rng(0).permutation(300_000)[: 15 * 4096]).reshape(
        15, 4, -1
    ):
        for name, sample in contenders.items():
            start = time.perf_counter()
            edges[name] = np.mean(sample(list(batches)))
            times[name].append((time.perf_counter() - start) / 4)
    slowest = median(times["DGL NeighborSampler"])
    print(f"Synthetic graph: {graph.num_vertices:,} vertices, {graph.num_edges:,} edges")
    rows = [
        [n, f"{1000 * median(t):.1f}", f"{slowest / median(t):.1f}", f"{edges[n]:,.0f}"]
        for n, t in times.items()
    ]
    show(["Sampler", "ms per minibatch", "Speedup", "Edges sampled"], rows)


@main.command("accuracy")
@data_option
def accuracies(dataset_path: str) -> None:
    """Compare test accuracy with full batch, on one worker. 100 minibatch epochs are 900 steps."""
    minibatches = "--method bulk-sampling --n-epochs 100 --log-every 2"
    methods = {
        "full-batch, 200 epochs": "--method full-batch --n-epochs 200",
        "full-batch, 900 epochs": "--method full-batch --n-epochs 900",
        "sage, 100 epochs": minibatches,
        "ladies, 100 epochs": f"{minibatches} --sampler ladies",
    }
    rows = [[name, accuracy(f"{_AMAZON} {flags}", dataset_path)] for name, flags in methods.items()]
    show(["Method", "Test accuracy"], rows)


@main.command()
@data_option
def shares(dataset_path: str) -> None:
    """Print the largest share of the data on any rank, and check our byte count against Linux's."""
    flags = f"{_AMAZON} --method bulk-sampling --batch-size 256 --n-epochs 2 --no-eval"
    whole, rows = train(flags, dataset_path)["method_details"], []
    for workers, c in [(1, 1), (2, 1), (4, 1), (4, 2)]:
        record = train(f"{flags} --servers 2 --workers {workers} --replication {c}", dataset_path)
        held = [
            max(record["method_details"][key]) / whole[key][0]
            for key in ("graph_bytes", "feature_bytes")
        ]
        ratio = (steady(record["link_bytes"]) or 0) / (steady(record["inter_server_bytes"]) or 1)
        rows.append(
            [2 * workers, c, *(f"{value:.3f}" for value in (c / (2 * workers), *held, ratio))]
        )
    show(["P", "c", "c/P", "Graph", "Features", "Kernel / counted"], rows)


@main.command()
@data_option
def traffic(dataset_path: str) -> None:
    """Count Linux's bytes per epoch with --replication 1 on two servers, over three epochs."""
    rows, flags = [], "--method bulk-sampling --replication 1 --servers 2 --n-epochs 3 --no-eval"
    options = ["", "--row-cache 0", "--local-targets"]
    for graph in ("amazon-computers", "ogbn-arxiv-graph"):
        records = [train(f"--dataset {graph} {flags} {option}", dataset_path) for option in options]
        rows.append([graph, *(f"{np.mean(record['link_bytes']) / 1e6:.1f}" for record in records)])
    show(["Graph", "Default", *options[1:]], rows)


if __name__ == "__main__":
    main()
