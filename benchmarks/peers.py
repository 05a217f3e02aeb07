"""Time an epoch of the default model on one worker and one thread, beside DGL 2.1 and PyG.

Needs `pip install torch_geometric` and, on a CPU, `pip install --no-deps dgl==2.1.0`.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from importlib.util import find_spec
from statistics import median
from typing import Any

import click
import numpy as np
import torch

from benchmarks.common import show, train
from benchmarks.peer_models import load
from runners.blocks.layout import arranged
from runners.datasets.loaded import View
from runners.graph.csr import as_ids
from runners.kernels.adjacency import Adjacency
from runners.kernels.base.host import new_rows
from runners.machine.memory import keep_freed_memory

_DATASETS = ("synthetic-arxiv", "synthetic-reddit:0.1", "synthetic-products:0.1")
_PACKAGES = {"DGL": "dgl", "PyG": "torch_geometric"}
_METHODS = ("full-batch", "flx")
_WIDTH = 64


@click.command(help=__doc__)
@click.option("--dataset", "datasets", multiple=True, default=_DATASETS, show_default=True)
@click.option("--device", type=click.Choice(["cpu", "cuda"]), default="cpu", show_default=True)
@click.option("--n-epochs", type=click.IntRange(2), help="With one to warm up. [cpu: 4, cuda: 30]")
def main(datasets: tuple[str, ...], device: str, n_epochs: int | None) -> None:
    is_cpu = device == "cpu"
    if not is_cpu and not torch.cuda.is_available():
        raise click.ClickException("torch sees no CUDA device. Leave --device out to use the CPU.")
    peers = list(_PACKAGES) if is_cpu else ["PyG"]
    for peer in peers:
        if find_spec(_PACKAGES[peer]) is None:
            raise click.ClickException(f"{peer} is not installed. --help says how to install it.")
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)
    keep_freed_memory()
    n_epochs, epochs, products = n_epochs or (4 if is_cpu else 30), [], []
    for dataset in datasets:
        view = load(dataset).train
        flags = f"--dataset {dataset} --n-epochs {n_epochs} --device {device} --threads 1 --no-eval"
        records = {f"Halograph {name}": train(f"{flags} --method {name}", ".") for name in _METHODS}
        for peer in peers:
            records[peer] = run_peer(peer, dataset, device, n_epochs, is_tuned=False)
            if is_cpu:
                records[f"{peer}, our allocator"] = run_peer(peer, dataset, device, n_epochs, True)
        seconds = {name: median(record["epoch_seconds"][1:]) for name, record in records.items()}
        for name, epoch in seconds.items():
            ratios = [f"{epoch / seconds[f'Halograph {method}']:.2f}" for method in _METHODS]
            epochs.append(
                [dataset, name, f"{epoch:.3g}", *ratios, f"{records[name]['loss'][-1]:.2f}"]
            )
        products.append([dataset, f"{view.graph.num_edges:,}", *_aggregation(view, device)])
    show(["Graph", "Trainer", "Epoch (s)", *(f"÷ {m}" for m in _METHODS), "Last loss"], epochs)
    rates = ["Memory (GB/s)", "Gathered (GB/s)", "Share", "Share, each byte once"]
    show(["Graph", "Edges", "Aggregation (ms)", *rates], products)


def run_peer(peer: str, dataset: str, device: str, num_epochs: int, is_tuned: bool) -> Any:
    """Train with DGL or PyG, and return its losses and epoch times.

    `is_tuned` gives it our allocator settings: freed memory is kept, and large tensors are on huge
    pages. Those cannot be undone, so each run has its own process.
    """
    argv = [sys.executable, "-m", "benchmarks.peer_models", peer.lower(), dataset, device]
    argv += [str(num_epochs), *(["--keep-freed-memory"] if is_tuned else [])]
    env = os.environ | ({"THP_MEM_ALLOC_ENABLE": "1"} if is_tuned else {})
    done = subprocess.run(argv, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(f"{peer} failed on {dataset}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def _aggregation(view: View, device: str) -> list[str]:
    """Time one aggregation, and return table cells that compare it with the memory's bandwidth.

    The bandwidth is the faster of summing and copying 512 MB. A row that is gathered twice may come
    from a cache, so bytes are counted both ways: once per edge, and once per row.
    """
    order = arranged(view, as_ids(np.arange(view.graph.num_vertices)))
    edges = view.graph.neighbours(order)
    indptr, sources = edges.indptr, edges.sources
    adjacency = Adjacency(
        indptr, as_ids(np.argsort(order))[sources], len(order), torch.device(device)
    )
    like = torch.empty(0, device=device)
    x, large, other = (new_rows(like, n, _WIDTH).fill_(1) for n in (len(order), 1 << 21, 1 << 21))
    seconds = _best(lambda: adjacency.multiply(x))
    bandwidth = large.nbytes / min(_best(large.sum), _best(lambda: other.copy_(large)) / 2)
    gathered = (len(sources) * x[0].nbytes + sources.nbytes + x.nbytes) / seconds
    once = (sources.nbytes + 2 * x.nbytes) / seconds
    rates = [f"{rate / 1e9:.1f}" for rate in (bandwidth, gathered)]
    return [
        f"{1000 * seconds:.3g}",
        *rates,
        f"{gathered / bandwidth:.0%}",
        f"{once / bandwidth:.0%}",
    ]


def _best(run: Callable[[], torch.Tensor]) -> float:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        run().flatten()[0].item()  # Waits for the device.
        times.append(time.perf_counter() - started)
    return min(times)


if __name__ == "__main__":
    main()
