"""Small graphs, and writers for each file format."""

import gzip
from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass
class Toy:
    sources: np.ndarray
    targets: np.ndarray
    features: np.ndarray
    labels: np.ndarray
    split: np.ndarray

    def matrix(self):
        shape = (len(self.labels),) * 2
        return sparse.coo_array((np.ones(len(self.sources)), (self.sources, self.targets)), shape)


def random_graph(num_vertices, seed=0, degree=1.6, num_features=20, train_share=0.4):
    """Stored directed, with a repeated edge and a self-loop. The last tenth is isolated."""
    random = np.random.default_rng(seed)
    connected = num_vertices - max(num_vertices // 10, 1)
    sources, targets = random.integers(connected, size=(2, int(degree * num_vertices)))
    sources, targets = np.r_[sources, sources[0], 1], np.r_[targets, targets[0], 1]
    labels = np.arange(num_vertices) % 3
    features = random.normal(size=(num_vertices, num_features)) + np.eye(3, num_features)[labels]
    split = np.where(
        random.random(num_vertices) < train_share, 1, random.integers(2, 4, num_vertices)
    )
    split[[0, -1, 1, 2]] = 1, 1, 2, 3
    return Toy(sources, targets, features.astype(np.float32), labels, split)


def write_npz(path, toy, **replaced):
    matrix = toy.matrix().tocsr()
    arrays = {
        f"adj_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")
    }
    arrays |= {"attr_matrix": toy.features, "labels": toy.labels} | replaced
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def write_reddit(folder, toy):
    folder.mkdir(parents=True, exist_ok=True)
    sparse.save_npz(folder / "reddit_graph.npz", toy.matrix())
    np.savez(
        folder / "reddit_data.npz", feature=toy.features, label=toy.labels, node_types=toy.split
    )
    return folder


def write_ogb(folder, toy):
    tables = {
        "raw/edge": np.c_[toy.sources, toy.targets],
        "raw/node-feat": toy.features,
        "raw/node-label": toy.labels,
        "raw/num-node-list": [len(toy.labels)],
        "raw/num-edge-list": [len(toy.sources)],
    }
    for role, name in enumerate(("train", "valid", "test"), start=1):
        tables[f"split/time/{name}"] = np.flatnonzero(toy.split == role)
    for name, table in tables.items():
        path = folder / f"{name}.csv.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        with gzip.open(path, "wt") as file:
            np.savetxt(file, table, fmt="%.9g", delimiter=",")
    return folder
