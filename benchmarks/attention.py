"""Time an epoch of `gat` on one worker and one thread, beside DGL 2.1 and PyG.

The graph is synthetic, with skewed degrees. `benchmarks.peers --help` says how to get the peers.
"""

import os
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

import click
import numpy as np

from benchmarks.common import show, train
from benchmarks.peers import run_peer
from runners.datasets.base.raw import TEST, TRAIN, VAL
from runners.datasets.named.synthetic import SHAPES, generate

_NUM_VERTICES, _NUM_EDGES = 60_000, 900_000


@click.command(help=__doc__)
@click.option("--n-epochs", type=click.IntRange(2), default=5, help="With one to warm up.")
def main(n_epochs: int) -> None:
    os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
    with tempfile.TemporaryDirectory() as folder:
        dataset = str(Path(folder, "skewed.npz"))
        write_graph(dataset)
        flags = f"--dataset {dataset} --method full-batch --n-epochs {n_epochs}"
        flags += " --threads 1 --no-eval --model"
        ours = train(f"{flags} gat", ".")
        records = {"Halograph": ours}
        for peer in ("DGL", "PyG"):
            records[peer] = run_peer(f"{peer}-gat", dataset, "cpu", n_epochs, is_tuned=True)
        records["Halograph, graphsage"] = train(f"{flags} graphsage", ".")
    rows = []
    for name, record in records.items():
        seconds, our_seconds = (median(one["epoch_seconds"][1:]) for one in (record, ours))
        peak = f"{record['peak_memory_bytes'][0] / 1e6:.0f}"
        rows.append(
            [
                name,
                f"{seconds:.3g}",
                f"{seconds / our_seconds:.2f}",
                peak,
                f"{record['loss'][-1]:.6f}",
            ]
        )
    show(["Trainer", "Epoch (s)", "÷ Halograph", "Peak (MB)", "Last loss"], rows)


def write_graph(path: str) -> None:
    """Write a graph like synthetic-arxiv. Its edges count both directions, and no self-loops."""
    shape = replace(SHAPES["synthetic-arxiv"], mean_degree=1.2 * _NUM_EDGES / _NUM_VERTICES)
    raw = generate(shape, _NUM_VERTICES)
    pairs = np.unique(np.sort([raw.sources, raw.targets], axis=0), axis=1)
    pairs = pairs[:, pairs[0] != pairs[1]]
    pairs = np.random.default_rng(0).choice(pairs, _NUM_EDGES // 2, replace=False, axis=1)
    roles = {"train_mask": TRAIN, "val_mask": VAL, "test_mask": TEST}
    arrays = {"edge_index": np.c_[pairs, pairs[::-1]], "x": raw.features, "y": raw.labels}
    np.savez(path, **arrays, **{name: raw.split == role for name, role in roles.items()})


if __name__ == "__main__":
    main()
