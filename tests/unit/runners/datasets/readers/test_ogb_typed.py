"""ogbn-mag's layout, against OGB's own reader."""

import gzip

import numpy as np
import pytest
from support.data import loader

from runners.base.errors import UserError
from runners.datasets.base.raw import TEST, TRAIN, VAL

FILES = {
    "raw/num-node-dict": "author,paper\n2,6",
    "raw/triplet-type-list": "author,writes,paper\npaper,cites,paper",
    "raw/nodetype-has-label": "author,paper\nFalse,True",
    "raw/node-feat/paper/node-feat": "\n".join(f"{row}.5,-1" for row in range(6)),
    "raw/node-label/paper/node-label": "0\n1\n0\n1\n2\n2",
    "raw/relations/author___writes___paper/edge": "0,5\n1,0\n1,1",
    "raw/relations/author___writes___paper/num-edge-list": "3",
    "raw/relations/paper___cites___paper/edge": "4,2",
    "raw/relations/paper___cites___paper/num-edge-list": "1",
    "split/time/nodetype-has-split": "author,paper\nFalse,True",
    "split/time/paper/train": "0\n1\n4",
    "split/time/paper/valid": "2",
    "split/time/paper/test": "3\n5",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        file = tmp_path / "ogbn_mag" / f"{name}.csv.gz"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(gzip.compress(f"{text}\n".encode()))
    return tmp_path / "ogbn_mag"


def test_it_is_read_as_ogb_reads_it(folder, tmp_path):
    from ogb.io.read_graph_raw import read_csv_heterograph_raw

    (expected,) = read_csv_heterograph_raw(str(folder / "raw"))
    dataset = loader(tmp_path)("ogbn-mag", dataset_path=str(tmp_path), directed=True)
    schema, graph = dataset.schema, dataset.train.graph
    targets = np.repeat(np.arange(8), np.diff(graph.indptr))
    for number, relation in enumerate(schema.relations):
        starts = schema.starts[[relation.source, relation.target], None]
        edges = np.stack([graph.indices, targets])[:, graph.relations == number] - starts
        wanted = expected["edge_index_dict"][schema.edge_type(number)]
        assert sorted(edges.T.tolist()) == sorted(wanted.T.tolist())
    features = dataset.features.rows(np.arange(2, 8, dtype=np.int32))
    assert np.array_equal(features, expected["node_feat_dict"]["paper"])
    assert dataset.labels.tolist() == [-1, -1, 0, 1, 0, 1, 2, 2]
    assert dataset.split.tolist() == [0, 0, TRAIN, TRAIN, VAL, TEST, TRAIN, TEST]


def test_a_lost_file_is_named(folder, tmp_path):
    (folder / "raw/node-feat/paper/node-feat.csv.gz").unlink()
    with pytest.raises(UserError, match="incomplete: it lacks raw/node-feat/paper"):
        loader(tmp_path)(folder)
