"""Folders of part files, and files that hold a whole graph."""

import sys

import networkx as nx
import pandas as pd
import pytest
from support.edge_tables import as_names, named_pairs, random_pairs, read_files

from runners.base.errors import UserError
from runners.datasets.sources import find_source

PAIRS = random_pairs()
EDGES = pd.DataFrame(PAIRS, columns=["src", "dst"])
NODES = pd.DataFrame({"id": range(40), "label": ["x", "y"] * 20})
WRITERS = {
    "graphml": nx.write_graphml,
    "gexf": nx.write_gexf,
    "gml": nx.write_gml,
    "net": nx.write_pajek,
}


def write_parts(folder, frame, ending):
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    (folder / ".part-00000.crc").write_bytes(b"crc\0")
    for number, part in enumerate([frame[:15], frame[:0], frame[15:]]):
        write = part.to_parquet if ending == "parquet" else part.to_csv
        write(folder / f"part-{number:05}.{ending}", index=False)


@pytest.mark.parametrize(
    ("suffix", "ending"), [(".parquet", "parquet"), ("", "parquet"), (".csv", "csv")]
)
def test_a_table_may_be_a_folder_of_parts(tmp_path, suffix, ending):
    write_parts(tmp_path / f"nodes{suffix}", NODES, ending)
    write_parts(edges := tmp_path / f"edges{suffix}", EDGES, ending)
    raw = read_files(tmp_path, tmp_path, task=None)
    assert (named_pairs(raw), raw.labels.tolist()) == (as_names(PAIRS), [0, 1] * 20)
    assert named_pairs(read_files(tmp_path, f"--edges {edges}")) == as_names(PAIRS)
    before = find_source(str(tmp_path), tmp_path).fingerprint
    (edges / f"part-00002.{ending}").unlink()
    assert find_source(str(tmp_path), tmp_path).fingerprint != before


def test_partitions_are_a_column(tmp_path):
    frame = EDGES.assign(split=["test"] * 20 + ["train"] * 100)
    frame.to_parquet(tmp_path / "edges", partition_cols=["split"], index=False)
    raw = read_files(tmp_path, "--edges edges")
    assert (named_pairs(raw), raw.edge_roles.tolist()) == (as_names(PAIRS), [3] * 20 + [1] * 100)


def test_parts_that_are_not_one_table_are_refused(tmp_path):
    write_parts(tmp_path / "edges", EDGES, "csv")
    NODES.to_csv(tmp_path / "edges/part-00003.csv", index=False)
    with pytest.raises(UserError, match="starts with 'id', 'label', unlike part-00000"):
        read_files(tmp_path, "--edges edges")
    (tmp_path / "edges/_delta_log").mkdir()
    with pytest.raises(UserError, match="is a Delta table"):
        read_files(tmp_path, "--edges edges")


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("ending", WRITERS)
def test_a_graph_that_networkx_wrote(tmp_path, ending, kind):
    graph = kind()
    graph.add_nodes_from((f"n{n}", {"topic": "xy"[n % 2], "size": str(n % 7)}) for n in range(41))
    graph.add_edges_from((f"n{a}", f"n{b}", {"weight": 2.5} if a else {}) for a, b in PAIRS)
    WRITERS[ending](graph, tmp_path / f"g.{ending}")
    for dataset in (tmp_path, f"g.{ending}", f"--edges g.{ending}"):
        raw = read_files(tmp_path, dataset, task=None, label="topic")
        assert raw.ids.strings() == list(graph)
        assert raw.labels.tolist() == [n % 2 for n in range(41)]
        found = [
            (*pair, weight) for pair, weight in zip(named_pairs(raw), raw.weights, strict=True)
        ]
        assert found == list(graph.edges(data="weight", default=1))
        assert raw.is_undirected == (kind is nx.Graph)
        assert "id 'id'; label 'topic'; features 'size'." in raw.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('*Vertices 2\n1 "a"\n2 "b"\n*Edgeslist\n1 2\n', r"sections \*vertices, \*edgeslist"),
        ('*Vertices 2\n1 "a"\n2 "b"\n*Arcs\n1 2\n*Edges\n2 1\n', "has the sections"),
        ('*Vertices 2\n1 "a"\n2 "a"\n*Edges\n1 2\n', "the same label"),
    ],
)
def test_what_networkx_would_misread_is_refused(tmp_path, text, message):
    (tmp_path / "g.net").write_text(text)
    with pytest.raises(UserError, match=message):
        read_files(tmp_path, "g.net")


def test_a_missing_networkx_is_named(tmp_path, monkeypatch):
    (tmp_path / "g.gml").write_text("graph []")
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(UserError, match="pip install networkx"):
        read_files(tmp_path, "g.gml")
