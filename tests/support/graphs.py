"""Small graphs, and writers for each file format."""

import csv
import gzip
import json
import shutil
from dataclasses import dataclass

import numpy as np
from scipy import sparse

SPLITS = ("", "train", "val", "test")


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


def write_binary_ogb(folder, toy):
    write_ogb(folder, toy)
    shutil.rmtree(folder / "raw")
    (folder / "raw").mkdir()
    edges = np.stack([toy.sources, toy.targets])
    np.savez_compressed(folder / "raw/data.npz", edge_index=edges, node_feat=toy.features)
    np.savez_compressed(folder / "raw/node-label.npz", node_label=toy.labels[:, None].astype("f4"))
    return folder


def write_graphsaint(folder, toy):
    folder.mkdir(parents=True, exist_ok=True)
    sparse.save_npz(folder / "adj_full.npz", toy.matrix().tocsr())
    np.save(folder / "feats.npy", toy.features.astype(np.float64))
    classes = dict(reversed(list(enumerate(toy.labels.tolist()))))
    (folder / "class_map.json").write_text(json.dumps(classes))
    roles = {
        name: np.flatnonzero(toy.split == role).tolist()
        for role, name in enumerate(("tr", "va", "te"), start=1)
    }
    (folder / "role.json").write_text(json.dumps(roles))
    return folder


def named_arrays(toy):
    """As PyG names them."""
    masks = {f"{name}_mask": toy.split == role for role, name in enumerate(SPLITS) if name}
    edges = np.stack([toy.sources, toy.targets])
    return {"edge_index": edges, "x": toy.features, "y": toy.labels} | masks


def write_arrays(path, toy, **replaced):
    arrays = named_arrays(toy) | replaced
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def table_rows(toy, ids=None, classes=None):
    """The rows of the nodes and of the edges, each under its header. Features stay floats."""
    ids = ids or [f"{vertex:03d}" for vertex in range(len(toy.labels))]
    classes = classes or [f"class {label}" for label in range(toy.labels.max() + 1)]
    nodes = [["id", "label", "split", *(f"f{i}" for i in range(toy.features.shape[1]))]]
    for name, label, role, row in zip(
        ids, toy.labels, toy.split, toy.features.tolist(), strict=True
    ):
        nodes.append([name, classes[label] if label >= 0 else "", SPLITS[role], *row])
    edges = [[ids[a], ids[b]] for a, b in zip(toy.sources, toy.targets, strict=True)]
    return nodes, [["source", "target"], *edges]


def write_tables(folder, toy, **names):
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in zip(("nodes", "edges"), table_rows(toy, **names), strict=True):
        with (folder / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    return folder


def write_parquet(folder, toy, **names):
    import pandas as pd  # Slow to import, and every test process imports this file.

    folder.mkdir(parents=True, exist_ok=True)
    for name, (header, *rows) in zip(("nodes", "edges"), table_rows(toy, **names), strict=True):
        pd.DataFrame(rows, columns=header).to_parquet(folder / f"{name}.parquet")
    return folder


def write_npz_with_split(path, toy):
    masks = {f"{name}_mask": toy.split == k for k, name in enumerate(("train", "val", "test"), 1)}
    edges = np.stack([toy.sources, toy.targets])
    np.savez(path, edge_index=edges, x=toy.features, y=toy.labels, **masks)
    return path
