"""Preparing with spilled arrays gives the same cache, in memory that the edges do not raise."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet
from scipy import sparse
from support.graphs import random_graph, write_arrays, write_ogb

from runners.base.cache import Cache
from runners.datasets.prepare import cut_features, prepare
from runners.settings.spec import make_spec

NUM_VERTICES = 1000
SPILLING = {
    "runners.base.spilling._MIN_SPILLED_BYTES": 20_000,
    "runners.base.spilling._CELLS_PER_BLOCK": 3000,
    "runners.graph.building._MIN_BUCKET_SIZE": 3000,
    "runners.graph.building._MAX_THREADS": 1,
    "runners.datasets.base.npy._PIECE_BYTES": 20_000,
    "runners.datasets.tables.cells.parquet.CELLS_PER_BATCH": 50_000,
    "runners.datasets.tables.cells.text_blocks.BLOCK_BYTES": 40_000,
}


def weights_of(toy):
    return np.arange(len(toy.sources)) % 5 / 2 + 0.5


def arrays(folder, toy):
    path = write_arrays(folder / "g.npz", toy, edge_weight=weights_of(toy))
    return {"dataset": path, "directed": True, "inductive": True}


def matrix(folder, toy):
    sparse.save_npz(folder / "g.npz", toy.matrix().tocsr(), compressed=False)
    return {"dataset": folder / "g.npz"}


def ogb(folder, toy):
    return {"dataset": write_ogb(folder / "g", toy)}


def tables(folder, toy):
    nodes = {"id": np.arange(NUM_VERTICES), "label": toy.labels}
    csv.write_csv(pa.table(nodes), folder / "nodes.csv")
    np.save(folder / "features.npy", toy.features.astype(np.float16))
    targets = np.r_[toy.targets[:-2], 5000, 5001]
    edges = {"source": toy.sources, "target": targets, "weight": weights_of(toy)}
    parquet.write_table(pa.table(edges), folder / "edges.parquet")
    return {"dataset": folder, "dangling": "drop", "inductive": True}


def edge_list(folder, toy):
    edges = pa.table({"a": toy.sources, "b": toy.targets, "c": weights_of(toy)})
    csv.write_csv(edges, folder / "edges.csv", csv.WriteOptions(include_header=False))
    nodes = {"id": np.arange(NUM_VERTICES), "label": toy.labels}
    csv.write_csv(pa.table(nodes), folder / "nodes.csv")
    return {"dataset": folder}


def stand_in(folder, toy):
    return {"dataset": "synthetic-reddit:0.004"}


def written(write, folder, degree):
    folder.mkdir()
    flags = write(folder, random_graph(NUM_VERTICES, degree=degree, num_features=4))
    flags = {key: value if value is True else str(value) for key, value in flags.items()}
    return make_spec(**flags, method="full-batch"), write is not matrix


def prepared(spec, has_labels, folder):
    cache = Cache(folder)
    data = prepare(spec, [2, 1], cache, for_training=has_labels)
    cut_features(data, spec, [2, 1], 1, cache)
    return cache.root


def contents(root):
    return {path.relative_to(root): path.read_bytes() for path in root.glob("prepared/*/*")}


@pytest.fixture(autouse=True)
def coarsening(monkeypatch):
    monkeypatch.setattr("runners.graph.partition._MAX_METIS_EDGES", 2000)


@pytest.mark.parametrize("write", [arrays, matrix, ogb, tables, edge_list, stand_in])
def test_spilling_changes_no_byte_of_the_cache(tmp_path, monkeypatch, write):
    source = written(write, tmp_path / "source", degree=12)
    expected = contents(prepared(*source, tmp_path / "in memory"))
    for target, value in SPILLING.items():
        monkeypatch.setattr(target, value)
    assert contents(prepared(*source, tmp_path / "spilled")) == expected


@pytest.mark.parametrize("write", [arrays, tables, edge_list])
def test_more_edges_take_no_more_memory(tmp_path, monkeypatch, write):
    for target, value in SPILLING.items():
        monkeypatch.setattr(target, value)
    monkeypatch.setattr("runners.datasets.summary._MAX_EDGES_TO_SORT_TWICE", 0)
    monkeypatch.setattr("runners.datasets.tables.cells.text_blocks._SAMPLE_BYTES", 40_000)
    peaks = []
    for degree in (2, 100, 500):  # The first run only imports.
        source = written(write, tmp_path / f"source-{degree}", degree)
        if degree > 2:
            tracemalloc.start()
        try:
            prepared(*source, tmp_path / f"cache-{degree}")
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < 400 * NUM_VERTICES  # Less than a byte for each further edge.
