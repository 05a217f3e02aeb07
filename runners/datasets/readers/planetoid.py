"""Reads the Planetoid format of Cora, CiteSeer and PubMed (Yang et al., 2016)."""

from pathlib import Path

import numpy as np
from scipy import sparse

from runners.datasets.base.pickles import unpickle
from runners.datasets.base.raw import RawGraph, reading, split_from_ids
from runners.datasets.named.catalog import PLANETOID_PARTS

_NUM_VAL = 500


def find_planetoid(path: Path) -> list[Path] | None:
    for folder in (path, path / "raw"):
        for file in sorted(folder.glob("ind.*.*")):
            name = file.name.split(".")[1]
            return [folder / f"ind.{name}.{part}" for part in PLANETOID_PARTS]
    return None


def read_planetoid(files: list[Path]) -> RawGraph:
    allx, ally, tx, ty, train_labels, neighbours = (unpickle(file) for file in files[:-1])
    with reading(files[-1]):
        test_ids = np.loadtxt(files[-1], dtype=np.int64, ndmin=1)
    folder = files[0].parent
    with reading(folder):
        num_known, num_train = allx.shape[0], len(train_labels)
        # CiteSeer has ids in the test range with edges, but neither features nor a label.
        num_vertices = max(int(test_ids.max()) + 1, num_known + len(test_ids))
        ids = np.concatenate([np.arange(num_known), test_ids])
        rows = sparse.vstack([allx, tx]).tocoo()
        shape = (num_vertices, rows.shape[1])
        features = sparse.csr_array((rows.data, (ids[rows.row], rows.col)), shape=shape)
        one_hot = np.concatenate([ally, ty])
        labels = np.full(num_vertices, np.nan)
        labels[ids] = np.where(one_hot.any(axis=1), one_hot.argmax(axis=1), np.nan)
        edges = np.array([(v, u) for v, row in neighbours.items() for u in row], dtype=np.int64)
        val_ids = np.arange(num_train, min(num_train + _NUM_VAL, num_known))
        split = split_from_ids(num_vertices, [np.arange(num_train), val_ids, test_ids], folder)
        sources, targets = edges.reshape(-1, 2).T
        return RawGraph(sources, targets, features, labels, split)
