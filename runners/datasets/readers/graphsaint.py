"""Reads GraphSAINT's datasets, such as Flickr and Yelp (Zeng et al., 2020)."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runners.base.errors import UserError
from runners.datasets.base.limits import require_memory
from runners.datasets.base.npy import open_npz, read_npy
from runners.datasets.base.raw import (
    TRAIN,
    RawGraph,
    check_ids,
    reading,
    split_from_ids,
)

_FILES = ("adj_full.npz", "feats.npy", "class_map.json", "role.json")


def find_graphsaint(path: Path) -> list[Path] | None:
    for folder in (path, path / "raw"):
        files = [folder / name for name in _FILES]
        if files[0].exists() or files[2].exists():
            return files
    return None


def read_graphsaint(files: list[Path]) -> RawGraph:
    graph_file, feature_file, class_file, role_file = files
    with open_npz(graph_file) as arrays:
        sources, targets, num_vertices = arrays.entries()
    features = read_npy(feature_file) if feature_file.exists() else None
    if features is not None and (features.ndim != 2 or len(features) != num_vertices):
        raise UserError(
            f"{feature_file} has shape {features.shape}, but the graph has {num_vertices} "
            "vertices. Give one row per vertex."
        )
    with reading(class_file):
        labels = _labels(json.loads(class_file.read_bytes()), num_vertices, class_file)
    with reading(role_file):
        roles = json.loads(role_file.read_bytes())
        if missing := [name for name in ("tr", "va", "te") if name not in roles]:
            raise UserError(f"{role_file} lacks {', '.join(missing)}. It needs tr, va and te.")
        lists = [np.array(roles[name]) for name in ("tr", "va", "te")]
        split = split_from_ids(num_vertices, lists, role_file)
    if features is None or labels.ndim == 1 or not (split == TRAIN).any():
        return RawGraph(sources, targets, features, labels, split)
    with reading(feature_file):
        features = _standardised(features, split == TRAIN)
    note = "Features are standardised on the training vertices, as is usual for Yelp."
    return RawGraph(sources, targets, features, labels, split, notes=(note,))


def _labels(classes: dict[str, Any], num_vertices: int, path: Path) -> NDArray[Any]:
    vertices, values = np.array(list(map(int, classes))), np.array(list(classes.values()), "f8")
    check_ids(vertices, num_vertices, str(path))
    require_memory(num_vertices * values[:1].nbytes, path)
    labels = np.full((num_vertices, *values.shape[1:]), np.nan)
    labels[vertices.astype(np.int64)] = values
    return labels


def _standardised(features: NDArray[Any], training: NDArray[np.bool_]) -> NDArray[np.float32]:
    features = features.astype(np.float32, copy=False)
    known = features[training]
    deviation = known.std(axis=0, dtype=np.float64)
    features -= known.mean(axis=0, dtype=np.float64)
    features /= np.where(deviation > 0, deviation, 1)
    return features
