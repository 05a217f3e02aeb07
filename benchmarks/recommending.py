"""Measure recommending, numbers on edges, and link prediction in minibatches."""

import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, median
from typing import Any

import click
import numpy as np
import pandas as pd

from benchmarks.common import data_option, show, train

_SEEDS, _GOAL, _MOST_PEER_EPOCHS = range(3), 0.255, 300
_PEER_SETTINGS = [(0.1, 1e-6), (0.1, 1.5e-6), (0.2, 1e-6), (0.05, 1e-6)]
_RANKINGS = ("test_recall_at_20", "test_ndcg_at_20")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@data_option
def quality(dataset_path: str) -> None:
    """Recommend with default settings: artists to listeners, and nouns to Wikipedia's pages."""
    nouns = json.loads(Path(dataset_path, "wiki-squirrel/squirrel.json").read_text())
    used = [(f"p{page}", f"n{noun}") for page in nouns for noun in nouns[page]]
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(used, columns=["source", "target"]).to_csv(f"{folder}/nouns.csv", index=False)
        for name, path in (("lastfm", _listens(dataset_path)), ("nouns", f"{folder}/nouns.csv")):
            records = _trials(f"--edges {path} --task link", dataset_path)
            popular = [record["baselines"]["popularity"] for record in records]
            rows.append([name, "Halograph", *(_spread(records, key) for key in _RANKINGS)])
            rows.append([name, "Popularity", *(_spread(popular, key) for key in _RANKINGS)])
    show(["Graph", "Model", "Recall@20", "NDCG@20"], rows)


@main.command()
@data_option
def plays(dataset_path: str) -> None:
    """Predict the logarithm of lastfm's plays, with default settings."""
    table = pd.read_csv(_listens(dataset_path))
    with tempfile.TemporaryDirectory() as folder:
        table.assign(plays=np.log(table.plays)).to_csv(f"{folder}/plays.csv", index=False)
        flags = f"--edges {folder}/plays.csv --sides 2 --edge-label-column plays --task regression"
        records = _trials(flags, dataset_path)
    rows = [
        [name, _spread([scores], "test_rmse")] for name, scores in records[0]["baselines"].items()
    ]
    show(["Model", "RMSE"], [["Halograph", _spread(records, "test_rmse")], *rows])


@main.command()
@data_option
def speed(dataset_path: str) -> None:
    """Time training on one thread until lastfm's test recall@20 and NDCG@20 both reach 0.255."""
    rows = []
    for epochs in range(30, 101, 10):
        flags = f"--edges {_listens(dataset_path)} --task link --threads 1 --no-baselines"
        record = train(f"{flags} --n-epochs {epochs}", dataset_path)
        if min(record[key] for key in _RANKINGS) >= _GOAL:
            rows.append(["Halograph", epochs, f"{sum(record['epoch_seconds']):.1f}"])
            break
    for rate, decay in _PEER_SETTINGS:
        trial = _peer(pd.read_csv(_listens(dataset_path)), rate, decay)
        reached = ((epochs, f"{seconds:.1f}") for epochs, seconds, low in trial if low >= _GOAL)
        rows.append([f"PyG, rate {rate}, decay {decay}", *next(reached, ("not reached", ""))])
    show(["Model", "Epochs", "Seconds of training"], rows)


@main.command()
@data_option
def minibatches(dataset_path: str) -> None:
    """Compare the ROC-AUC of minibatches with that of the whole graph, with default settings."""
    methods = ["auto", "bulk-sampling", "cob --batch-size 1024"]
    rows = []
    for graph in ("cora", "amazon-computers"):
        flags = (
            f"--dataset {graph} --task link --no-baselines --method {each}" for each in methods
        )
        rows.append(
            [graph, *(_spread(_trials(each, dataset_path), "test_roc_auc") for each in flags)]
        )
    show(["Graph", *methods], rows)


@main.command()
def steps() -> None:
    """Time a step with learned embeddings on random graphs of two sizes."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for size in (100_000, 1_000_000):
            edges = np.random.default_rng(0).integers(size, size=(2, 2 * size))
            np.savez(f"{folder}/{size}.npz", edge_index=edges)
        for method in ("bulk-sampling", "cob"):
            times = []
            for size in (100_000, 1_000_000):
                flags = f"--dataset {folder}/{size}.npz --task link --method {method} --no-eval"
                flags += " --batch-size 1024 --learned-embeddings 64 --ignore-features --threads 1"
                record = train(f"{flags} --n-epochs 1", folder)
                num_steps = -(-record["dataset"]["num_train"] // 1024)
                times.append(1000 * median(record["epoch_seconds"]) / num_steps)
            rows.append([method, *(f"{each:.1f}" for each in times), f"{times[1] / times[0]:.2f}"])
    show(["Method", "100,000 vertices (ms)", "1,000,000 (ms)", "Ratio"], rows)


def _listens(dataset_path: str) -> Path:
    return Path(dataset_path, "lastfm/listens.csv").absolute()


def _trials(flags: str, dataset_path: str) -> list[dict[str, Any]]:
    return [train(f"{flags} --seed {seed}", dataset_path) for seed in _SEEDS]


def _spread(records: list[dict[str, Any]], key: str) -> str:
    values = [record[key] for record in records]
    return f"{fmean(values):.4f} ({min(values):.4f} to {max(values):.4f})"


def _peer(table: pd.DataFrame, rate: float, decay: float) -> Iterator[tuple[int, float, float]]:
    """Train PyG's LightGCN with BPR on the whole graph, whose CSR matrix is normalised once. Every
    ten epochs, yield their number, the seconds so far, and the lower of the two test scores."""
    import torch
    from torch_geometric.nn import LightGCN
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_torch_csr_tensor, to_undirected

    torch.set_num_threads(1)
    torch.manual_seed(0)
    users, items = (torch.tensor(pd.factorize(table[name])[0]) for name in ("user", "artist"))
    num_users, size = int(users.max()) + 1, int(users.max() + items.max()) + 2
    is_train, is_test = (torch.tensor(table.split == name) for name in ("train", "test"))
    edges = torch.stack([users, num_users + items])[:, is_train]
    matrix = to_torch_csr_tensor(*gcn_norm(to_undirected(edges), None, size, False, False), size)
    model, seconds = LightGCN(size, 64, 3, normalize=False), 0.0
    optimizer = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True)
    wanted = torch.zeros(num_users, size - num_users)
    wanted[users[is_test], items[is_test]] = 1
    counts, gains = wanted.sum(1).long(), 1 / torch.log2(torch.arange(20) + 2.0)
    for epoch in range(1, _MOST_PEER_EPOCHS + 1):
        started = time.process_time()
        negatives = torch.stack([edges[0], torch.randint_like(edges[1], num_users, size)])
        scores = model(matrix, torch.cat([edges, negatives], 1)).chunk(2)
        optimizer.zero_grad()
        model.recommendation_loss(*scores, lambda_reg=0).backward()
        optimizer.step()
        seconds += time.process_time() - started
        if epoch % 10 == 0:
            rows = model.get_embedding(matrix).detach()
            ranked = rows[:num_users] @ rows[num_users:].T
            ranked[users[~is_test], items[~is_test]] = -torch.inf
            hits = wanted.gather(1, ranked.topk(20).indices)
            recall = hits.sum(1) / counts
            ndcg = hits @ gains / gains.cumsum(0)[counts.clamp(max=20) - 1]
            yield epoch, seconds, float(min(recall[counts > 0].mean(), ndcg[counts > 0].mean()))


if __name__ == "__main__":
    main()
