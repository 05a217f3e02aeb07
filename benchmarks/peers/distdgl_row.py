"""Train with DistDGL (Zheng et al., 2020) as a command row. The section `distdgl` starts it.

Each sandbox server runs one graph server, one trainer and that trainer's sampler processes.
"""

import json
import multiprocessing
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from multiprocessing.synchronize import Event
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

from benchmarks.peers.distdgl_model import GraphSAGE, Minibatches, dgl, narrowed, sparse_if_faster
from runners.datasets.base.raw import TEST, TRAIN, VAL, as_dense
from runners.datasets.features import unpack_features
from runners.machine.memory import keep_freed_memory
from runners.training.measurement import LINK_VARIABLE, link_counter

Spec = Mapping[str, Any]

_GRAPH = "graph"
_MOST_VALIDATIONS = 100

keep_freed_memory()  # As our workers do. Sampler processes import this module too.


@dataclass(frozen=True)
class Options:
    """The flags of `main`."""

    batch_size: int
    fanout: str
    samplers: int
    objective: str
    balance: bool
    local_targets: bool
    narrow: bool


@dataclass
class Progress:
    """What a trainer notes: the seconds of training after each step, and some steps' weights."""

    steps_per_epoch: int
    seconds: list[float] = field(default_factory=list)
    weights: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    link_bytes: int = 0


@click.command(help=__doc__)
@click.option("--batch-size", type=click.IntRange(1), default=1024, help="Targets per trainer.")
@click.option("--fanout", default="15,10,5", help="From the output layer inward.")
@click.option("--samplers", type=click.IntRange(0), default=1, help="Processes per trainer.")
@click.option("--objective", type=click.Choice(["cut", "vol"]), default="vol", help="Of METIS.")
@click.option("--balance/--no-balance", default=True, help="Balance the training vertices.")
@click.option("--local-targets/--even-targets", default=True, help="Train on own vertices only.")
@click.option(
    "--narrow/--float32",
    default=True,
    help="Store features as uint8 if that is exact, else as float16, and send float16 gradients.",
)
def main(**flags: Any) -> None:
    if LINK_VARIABLE not in os.environ or os.environ["LOCAL_WORLD_SIZE"] != "1":
        # DistDGL's servers unpickle what anybody sends them.
        raise click.ClickException(
            "This runs only in the sandbox, with one worker on each server. "
            "Start it with `python -m benchmarks distdgl`."
        )
    spec = json.loads(Path(os.environ["HALOGRAPH_SPEC"]).read_text())
    options, out = Options(**flags), Path(os.environ["HALOGRAPH_OUT"])
    fanouts = [int(word) for word in options.fanout.split(",")]
    graph, server, started = _start(spec, out / "parts", options)
    is_training = graph.ndata["is_training"]
    share = dgl.distributed.node_split(is_training, force_even=not options.local_targets)
    steps_per_epoch = -(-spec["sizes"]["num_train"] // (options.batch_size * dist.get_world_size()))
    if len(share) < steps_per_epoch:
        raise click.ClickException("A part has too few training vertices. Give --even-targets.")
    random = np.random.default_rng([spec["seed"], dist.get_rank()])
    orders = (random.permutation(share.numpy()) for _ in range(spec["n_epochs"]))
    targets = [batch for order in orders for batch in np.array_split(order, steps_per_epoch)]
    torch.manual_seed(int(random.integers(2**31)))
    widths = [spec["sizes"]["num_features"], *[spec["n_hidden"]] * len(fanouts)]
    model = GraphSAGE(widths, spec["sizes"]["num_classes"], spec["dropout"])
    minibatches = Minibatches(graph, targets, fanouts)
    progress, began = _train(spec, model, minibatches, steps_per_epoch, options.narrow)
    metrics = _timings(progress) | {"setup_seconds": began - started}
    if not spec["no_eval"]:
        metrics |= _accuracies(spec, model, progress)
    if dist.get_rank() == 0:
        (out / "metrics.json").write_text(json.dumps(metrics))
        shutil.rmtree(out / "parts")
    dist.destroy_process_group()
    dgl.distributed.exit_client()
    server.join()


def _start(spec: Spec, folder: Path, options: Options) -> tuple[Any, Any, float]:
    """Partition the graph and start DistDGL.

    Return its `DistGraph`, the server's process, and the time at which partitioning ended. Set-up
    counts from then, since a partition is made once per graph, and ours come from the cache.
    """
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    addresses, parts = folder / "addresses.txt", folder / f"{_GRAPH}.json"
    os.environ.update(  # As DGL's tools/launch.py does.
        DGL_DIST_MODE="distributed",
        DGL_ROLE="client",
        DGL_SERVER_ID=str(rank),
        DGL_NUM_SERVER="1",
        DGL_NUM_SAMPLER=str(options.samplers),
        DGL_NUM_CLIENT=str(size * (1 + options.samplers)),
        DGL_IP_CONFIG=str(addresses),
        DGL_CONF_PATH=str(parts),
    )
    forking = multiprocessing.get_context("fork")  # It must come before any thread.
    is_partitioned = forking.Event()
    server = forking.Process(target=_serve, args=[is_partitioned], daemon=True)
    server.start()
    store, _, _ = next(dist.rendezvous("env://"))
    store.set(f"address {rank}", psutil.net_if_addrs()[os.environ[LINK_VARIABLE]][0].address)
    if rank == 0:
        _partition(spec, folder, size, options)
        addresses.write_bytes(b"\n".join(store.get(f"address {peer}") for peer in range(size)))
        store.set("partitioned", "")
    store.wait(["partitioned"])
    started = time.perf_counter()
    is_partitioned.set()
    dgl.distributed.initialize(str(addresses))
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    return dgl.distributed.DistGraph(_GRAPH, part_config=str(parts)), server, started


def _serve(is_partitioned: Event) -> None:
    is_partitioned.wait()
    os.environ["DGL_ROLE"] = "server"
    dgl.distributed.initialize(os.environ["DGL_IP_CONFIG"])


def _load(paths: Mapping[str, str]) -> dict[str, np.ndarray]:
    return {name: np.load(path) for name, path in paths.items()}


def _whole_graph(spec: Spec) -> Any:
    arrays = _load(spec["data"]["graph"])
    targets = torch.repeat_interleave(torch.from_numpy(np.diff(arrays["indptr"])).long())
    sources = torch.from_numpy(arrays["indices"]).long()
    return dgl.graph((sources, targets), num_nodes=spec["sizes"]["num_vertices"])


def _features(spec: Spec) -> np.ndarray:
    return as_dense(unpack_features(_load(spec["data"]["features"])))


def _partition(spec: Spec, folder: Path, num_parts: int, options: Options) -> None:
    data, graph, features = spec["data"], _whole_graph(spec), _features(spec)
    graph.ndata["features"] = torch.from_numpy(narrowed(features) if options.narrow else features)
    graph.ndata["labels"] = torch.from_numpy(np.load(data["labels"])).long()
    graph.ndata["is_training"] = torch.from_numpy(np.load(data["split"]) == TRAIN)
    balanced = graph.ndata["is_training"].long() if options.balance else None
    dgl.distributed.partition_graph(
        graph, _GRAPH, num_parts, str(folder), balance_ntypes=balanced, objtype=options.objective
    )


def _train(
    spec: Spec, model: GraphSAGE, minibatches: Minibatches, steps_per_epoch: int, narrow: bool
) -> tuple[Progress, float]:
    """Train, and return this trainer's progress and the time at which its first step began."""
    num_steps, progress = len(minibatches.targets), Progress(steps_per_epoch)
    # One loader serves all epochs, so that the samplers also work ahead across an epoch's end.
    loader = dgl.distributed.DistDataLoader(torch.arange(num_steps), 1, collate_fn=minibatches)
    parallel = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if narrow:
        parallel.register_comm_hook(None, fp16_compress_hook)
    optimizer = torch.optim.Adam(
        model.parameters(), spec["lr"], weight_decay=spec["weight_decay"], fused=True
    )
    mean_batch_size = spec["sizes"]["num_train"] / steps_per_epoch / dist.get_world_size()
    interval = -(-num_steps // _MOST_VALIDATIONS)
    bytes_before = link_counter()
    dist.barrier()
    began = time.perf_counter()
    for step, (blocks, features, labels) in enumerate(loader):
        loss = nn.functional.cross_entropy(parallel(blocks, features), labels, reduction="sum")
        optimizer.zero_grad()
        (loss / mean_batch_size).backward()
        optimizer.step()
        progress.seconds.append(time.perf_counter() - began)
        # The trainers have equal weights, so they take turns in keeping them for validation.
        turn, rest = divmod(num_steps - 1 - step, interval)
        if not rest and turn % dist.get_world_size() == dist.get_rank():
            progress.weights[step] = deepcopy(model.state_dict())
    progress.link_bytes = link_counter() - bytes_before
    return progress, began


def _gathered(value: Any) -> Sequence[Any]:
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, value)
    return everyone


def _timings(progress: Progress) -> dict[str, Any]:
    """Return the slowest trainer's times, and the bytes that arrived at each server. Collective."""
    seconds, counts = zip(*_gathered((progress.seconds, progress.link_bytes)), strict=True)
    elapsed = np.max(seconds, axis=0)
    ends = elapsed[progress.steps_per_epoch - 1 :: progress.steps_per_epoch]
    return {
        "epoch_seconds": np.diff(ends, prepend=0).tolist(),
        "seconds_after_step": elapsed.tolist(),
        "received_bytes": counts,
    }


@torch.no_grad()
def _accuracies(spec: Spec, model: GraphSAGE, progress: Progress) -> dict[str, Any]:
    """Score the kept weights with all neighbours, as Halograph does. Collective.

    This comes after the training, where samplers that work ahead cannot gain from the pauses.
    """
    data, layers = spec["data"], [_whole_graph(spec).add_self_loop()] * len(model.convs)
    features = sparse_if_faster(torch.from_numpy(_features(spec)))
    labels, split, local_rows = np.load(data["labels"]), np.load(data["split"]), []
    for step, weights in progress.weights.items():
        model.load_state_dict(weights)
        is_right = model.eval()(layers, features).argmax(1).numpy() == labels
        local_rows.append((step, is_right[split == VAL].mean(), is_right[split == TEST].mean()))
    steps, val, test = zip(
        *sorted(row for rows in _gathered(local_rows) for row in rows), strict=True
    )
    return {
        "val_accuracy": max(val),
        "test_accuracy": test[np.argmax(val)],
        "validated_steps": steps,
        "val_accuracies": val,
    }


if __name__ == "__main__":
    main()
