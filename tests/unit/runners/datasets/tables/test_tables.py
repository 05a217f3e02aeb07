"""Graphs from tables: the ways in which people save them, and what they get wrong."""

import csv
import gzip
import io
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.data import all_features, loader, train_alone
from support.graphs import Toy, random_graph, table_rows, write_arrays, write_parquet, write_tables
from support.strategies import dense

from runners.base.errors import UserError
from runners.datasets.base.raw import checked
from runners.datasets.sources import find_source
from runners.datasets.tables.cells import text_blocks
from runners.datasets.tables.cells.id_index import IdIndex
from runners.tasks.classification import Classification

NODES = "id,label,split,size\na,x,train,0.5\nb,y,val,1.5\nc,x,test,2\n"
EDGES = "source,target\na,b\nb,c\n"

with_fixtures = settings(
    max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


@pytest.fixture
def load(tmp_path):
    return partial(loader(tmp_path), scale="none")


@pytest.fixture
def folder(tmp_path):
    def folder(nodes=NODES, edges=EDGES):
        (tmp_path / "g").mkdir(exist_ok=True)
        for name, content in (("nodes.csv", nodes), ("edges.csv", edges)):
            data = content if isinstance(content, bytes) else content.encode()
            (tmp_path / "g" / name).write_bytes(data)
        return tmp_path / "g"

    return folder


def text(rows, cell=lambda value: value, delimiter=",", newline="\n", **dialect):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=delimiter, lineterminator=newline, **dialect)
    writer.writerows([map(cell, row) for row in rows])
    return file.getvalue()


def comma(value):
    return str(value).replace(".", ",") if isinstance(value, float) else value


def shouted(rows):
    header, *rest = rows
    splits = ("train", "val", "test")
    return [[name.upper() for name in header]] + [
        [c.title() if c in splits else c for c in row] for row in rest
    ]


def padded(rows):
    return "".join(
        " , ".join(f' "{c}"' if "," in str(c) else f"{c}\xa0" for c in row) + " \n" for row in rows
    )


SPELLINGS = {
    "clean": lambda rows: text(rows).encode(),
    "semicolons": lambda rows: text(rows, comma, ";").encode(),
    "tabs": lambda rows: text(rows, delimiter="\t").encode(),
    "bom": lambda rows: text(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: text(rows, comma, "\t", "\r\n").encode("utf-16"),
    "utf-16-without-bom": lambda rows: text(rows).encode("utf-16-be"),
    "windows-1252": lambda rows: text(rows).encode("cp1252"),
    "crlf": lambda rows: text(rows, newline="\r\n").encode(),
    "cr": lambda rows: text(rows, newline="\r").encode(),
    "quoted": lambda rows: text(rows, comma, quoting=csv.QUOTE_ALL).encode(),
    "case": lambda rows: text(shouted(rows)).encode(),
    "padding": lambda rows: padded(rows).encode(),
    "empty-rows": lambda rows: text(
        [*rows[:5], [], [""] * len(rows[0]), [" "], *rows[5:], ["", ""]]
    ).encode(),
    "empty-columns": lambda rows: text([["", *row, "", ""] for row in rows]).encode(),
    "title": lambda rows: text(
        [["Label and id of each source, 2024"], ["Name", "Cora"], [], *rows]
    ).encode(),
    "gzip": lambda rows: gzip.compress(text(rows).encode(), 1),
}


@pytest.fixture(scope="module")
def cora(real_data, tmp_path_factory):
    """Cora with the shares of its 16 commonest words, text for its ids, and its npz's losses."""
    raw, scratch = find_source("cora", real_data).read(), tmp_path_factory.mktemp("cora")
    words = raw.features.toarray()
    shares = (words / words.sum(axis=1, keepdims=True))[:, np.argsort(-words.sum(axis=0))[:16]]
    toy = Toy(
        raw.sources, raw.targets, shares.astype(np.float32), raw.labels.astype(int), raw.split
    )
    names = {
        "ids": [f"{vertex:04d}" if vertex % 2 else f"Müller, {vertex}" for vertex in range(2708)],
        "classes": [f"{letter} – é" for letter in "ABCDEFG"],  # noqa: RUF001
    }
    return toy, names, train_alone(write_arrays(scratch / "g.npz", toy), scratch / "out").loss


@pytest.mark.parametrize("spelling", [*SPELLINGS, "parquet"])
def test_every_spelling_of_cora_trains_like_its_npz(cora, folder, tmp_path, spelling):
    toy, names, losses = cora
    if spelling == "parquet":
        path = write_parquet(tmp_path / "g", toy, **names)
    else:
        path = folder(*map(SPELLINGS[spelling], table_rows(toy, **names)))
    record = train_alone(path, tmp_path / "out", scale="none")
    assert record.loss == losses
    assert record.dataset["class_names"] == names["classes"]
    written = pd.read_csv(tmp_path / "out/predictions.csv", dtype=str)
    assert written["id"].tolist() == names["ids"]
    assert written["label"].tolist() == [names["classes"][label] for label in toy.labels]


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, EDGES + "\nc,d\n", r"edges.csv, line 5: the target 'd' is not an id in nodes.csv"),
        (NODES + "007,x,,1\n", EDGES + "7,a\n", r"line 4: the source '7' .* Did you mean '007'"),
        (NODES, EDGES + "a,\n", r"edges.csv, line 4: the target is empty"),
        (NODES, "left,right\na,b\n", r"line 1: .* If this line is a header"),
        (NODES, "a\nb\n", r"edges.csv: its first row, 'a', has one cell"),
        (NODES, "source,target,weight\na,b,-1\n", r"line 2: the weight -1 is negative"),
        (NODES, "source,target,weight\na,b,1\nb,c,\n", r"line 3: the column 'weight' has a gap"),
        (NODES, "source,target,weight\na,b,3e38\na,b,3e38\n", r"repeated edges weigh too much"),
        (
            "Title\n\n" + NODES + "b,x,,1\n",
            EDGES,
            r"nodes.csv, line 7: the id 'b' is also in line 5",
        ),
        (NODES + ",x,,1\n", EDGES, r"nodes.csv, line 5: the id in 'id' is empty"),
        (
            NODES + '"d\ne",x,,1\nf,x,,big\n',
            EDGES,
            r"line 7: 'big' in the column 'size' is not a number",
        ),
        (NODES + "d,x,,inf\n", EDGES, r"line 5: 'inf' in the column 'size' is not a number"),
        (NODES + "d,x,,1e99\n", EDGES, r"line 5: '1e99' in the column 'size' is too large"),
        (NODES + 'd,x,,"1,234.5"\n', EDGES, r"line 5: '1,234.5' .* has thousands separators"),
        (NODES + 'd,x,,"1,234"\n', EDGES, r"line 5: '1,234' and '0.5' \(line 2\) have different"),
        (
            "id;label;n\na;x;12\nb;y;1.234\nc;y;7\n",
            EDGES,
            r"line 3: '1.234' could be a fraction or 1234",
        ),
        (
            "id\tlabel\tn\na\tx\t1,234\nb\ty\t1\n",
            "a b",
            r"line 2: '1,234' could be a fraction or 1234",
        ),
        (NODES + "d,x,,1,5\n", EDGES, r"line 5: the row has 5 cells, but the header has 4"),
        (NODES + "d,x", EDGES, r"line 5: the row has 2 cells"),
        (NODES + '"d,x,,1\ne,x,,1\n', EDGES, r"line 5: a quotation mark is never closed"),
        (NODES + "d,x,tarin,1\n", EDGES, r"line 5: 'tarin' in the column 'split' is no split"),
        (gzip.compress(NODES.encode())[:-12], EDGES, r"nodes.csv is cut short or damaged"),
        (NODES.encode() + b"\xe8,x,,1\n\x81,x,,1\n", EDGES, r"not in one encoding .*\\xe8,x"),
        (NODES.encode("utf-16")[:-1], EDGES, r"nodes.csv is .* cut short"),
        (b"PK\3\4\x14\0\0\0" + bytes(range(200)), EDGES, r"nodes.csv holds binary data"),
        (NODES, EDGES + 99 * "a,b\n" + "a\0,b\n", r"edges.csv, line 103: it holds zero bytes"),
        (NODES.replace("train", "val"), EDGES, r"has no labelled training vertex"),
        (NODES.replace("label", "kind"), EDGES, r"no labelled training vertex.*--label-column"),
        (NODES.replace("id", "paper"), EDGES, r"no column of ids among 'paper', .*--id-column"),
        (NODES.replace("size", "Node ID"), EDGES, r"columns 'id', 'Node ID' could be the id"),
        ("id,label\n", EDGES, r"nodes.csv has a header, but no rows"),
        ("", EDGES, r"nodes.csv is empty"),
        (NODES, "", r"edges.csv is empty"),
    ],
)
def test_a_bad_table_gets_its_file_line_and_cause(load, folder, nodes, edges, message):
    with pytest.raises(UserError, match=message):
        load(folder(nodes, edges))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["nodes.csv"], "has no file named edges"),
        (["people.csv", "edges.csv"], "has no file named nodes"),
        (["nodes.xlsx", "edges.csv"], "is a spreadsheet. Save it as CSV"),
        (["nodes.csv", "Nodes.parquet", "edges.csv"], "holds both Nodes.parquet and nodes.csv"),
    ],
)
def test_a_folder_with_the_wrong_files(load, tmp_path, names, message):
    for name in names:
        (tmp_path / name).touch()
    with pytest.raises(UserError, match=message):
        load(tmp_path)


def test_columns_can_be_chosen_and_are_part_of_the_key(load, folder, tmp_path):
    path = folder("Paper,Topic,Year,f1,f2,Note\na,x,10,1,2,?\nb,y,9,3,4,?\nc,x,10,5,6,?\n")
    chosen = {"id_column": "paper", "label_column": "Topic", "no_eval": True}
    dataset = load(path, **chosen, feature_columns="f*, year")
    assert dataset.feature_names() == ["f1", "f2", "Year"] == dataset.summary()["feature_names"]
    assert all_features(dataset).tolist() == [[1, 2, 10], [3, 4, 9], [5, 6, 10]]
    by_year = load(path, **chosen | {"label_column": "Year"}, feature_columns="f2,Year")
    assert (Classification.labelling_for(by_year.summary()).names, by_year.feature_names()) == (
        ["9", "10"],
        ["f2"],
    )
    assert load(path, **chosen, feature_columns="none").feature_names() is None
    with pytest.raises(UserError, match=r"no column 'f11', which --feature-columns .* mean 'f1'"):
        load(path, **chosen, feature_columns="f11")
    with pytest.raises(UserError, match="no columns to choose"):
        load(write_arrays(tmp_path / "g.npz", random_graph(20)), **chosen)


@pytest.mark.parametrize(
    "edges",
    [
        '# A list, "as SNAP writes it\n# FromNodeId\tToNodeId\na\tb\n# more\nb\tc\n',
        "# Directed\n  a   b\nb \t c  \n",
        "a b {}\nb c {}\n",
        "a;b\nb;c",
        ",dst,src,kind\n0,b,a,x\n1,c,b,y\n",
    ],
)
def test_edge_lists_keep_their_direction(load, folder, edges):
    graph = load(folder(edges=edges), directed=True).train.graph
    assert dense(graph).tolist() == [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
    assert graph.weights is None


def test_what_was_read_is_told_each_time(load, folder, capsys):
    path = folder(
        "id,label,split\na,x,train\nb,y,val\nc,x,test\nd,,test\n",
        "src dst w\na b 2\nb a 3\nb c 0\nc c 1\n",
    )
    told = []
    for _ in range(2):
        assert load(path).train.graph.weights.tolist() == [3, 3]
        output = capsys.readouterr().out
        told.append(output[output.index("Dataset") :])
    assert "Converting" not in output and told[0] == told[1]
    for words in (
        "4 vertices, 1 two-way edges, 128 features",
        "2 classes: 'x' (2), 'y' (1)",
        "Classes without a training vertex: 'y'",
        "1 train, 1 val, 1 test, 1 in none. Without a label: 1, of which 1 left",
        "self-loops, dropped: 1; dropped for a weight of 0: 1; reverses merged: 1",
        "Vertices without edges: 2",
        "No features",
    ):
        assert words in told[0]


def test_filled_features_follow_the_id_and_not_the_row(load, folder):
    before = all_features(load(folder("id,label\na,x\nb,y\nc,x\n"), no_eval=True))
    after = all_features(load(folder("id,label\nnew,y\nc,x\nb,y\na,x\n"), no_eval=True))
    assert (after[:0:-1] == before).all()
    assert np.abs(np.corrcoef(after) - np.eye(4)).max() < 0.3


def test_features_from_npy_and_from_lists_in_parquet(load, folder):
    path, values = folder(), np.arange(6.0).reshape(3, 2)
    np.save(path / "features.npy", values)
    assert (all_features(load(path)) == values).all()
    assert (all_features(load(path, feature_columns="size"))[:, 1:] == values).all()
    np.save(path / "features.npy", values[:2])
    with pytest.raises(UserError, match=r"shape \(2, 2\), but nodes.csv has 3 rows"):
        load(path)
    (path / "features.npy").unlink()
    (path / "nodes.csv").unlink()
    table = pd.DataFrame({"id": list("abc"), "y": [1, None, 0], "v": list(values), "b": [True] * 3})
    table.to_parquet(path / "nodes.parquet")
    dataset = load(path, no_eval=True)
    assert (all_features(dataset) == np.c_[values, [1] * 3]).all()
    assert (dataset.labels.tolist(), Classification.labelling_for(dataset.summary()).names) == (
        [1, -1, 0],
        ["0", "1"],
    )
    table.assign(b=[1, 2, np.inf]).to_parquet(path / "nodes.parquet")
    with pytest.raises(UserError, match=r"nodes.parquet, row 3: 'inf' in the column 'b' is not"):
        load(path)


def test_mask_columns_are_the_split_and_several_labels_are_flags(load, folder):
    nodes = "id,t1,t2,train_mask,val_mask,f\na,1,0,True,0,1\nb,1,1,False,1,2\nc,,,False,0,3\n"
    dataset = load(folder(nodes), label_column="t?")
    assert dataset.labels.tolist() == [[1, 0], [1, 1], [-1, -1]]
    assert (dataset.split.tolist(), dataset.feature_names()) == ([1, 2, 0], ["f"])
    with pytest.raises(UserError, match="line 3: the column 't2' holds '2', but must hold 0 or 1"):
        load(folder(nodes.replace("b,1,1", "b,1,2")), label_column="t1,t2")


def test_a_pattern_does_not_make_the_split_a_feature(load, folder):
    dataset = load(folder(), feature_columns="*")
    assert (dataset.split.tolist(), dataset.feature_names()) == ([1, 2, 3], ["size"])


def test_a_graph_without_labels_is_prepared_for_predictions(load, folder):
    path = folder("id,size\na,1\nb,2\nc,3\n")
    dataset = load(path, [2], for_training=False, inductive=True, label_column="topic")
    assert (
        dataset.summary()["num_classes"],
        Classification.labelling_for(dataset.summary()).names,
        dataset.feature_names(),
    ) == (
        0,
        [],
        ["size"],
    )
    assert set(dataset.evaluation_views[1].owners) == {0, 1}
    with pytest.raises(UserError, match="no column 'topic'"):
        load(path, label_column="topic")


def test_formulas_are_exact_in_predictions_and_inert_in_a_copy(tmp_path, capsys):
    ids = ["=1+1", "@al", "-5", "+x", 'say "hi"', "a\nb", "#tag", "NA", "007", "7"]
    path = write_tables(tmp_path / "g", random_graph(10), ids=ids, classes=["=A1", "b,c", "d"])
    train_alone(path, tmp_path / "out")

    def column(name, key):
        with (tmp_path / "out" / name).open(newline="", encoding="utf-8-sig") as file:
            return [row[key] for row in csv.DictReader(file)]

    assert column("predictions.csv", "id") == ids
    assert column("predictions.csv", "label")[:2] == ["=A1", "b,c"]
    assert column("predictions-spreadsheet.csv", "id") == ["'=1+1", "'@al", "-5", "'+x", *ids[4:]]
    assert column("predictions-spreadsheet.csv", "label")[0] == "'=A1"
    assert "Open predictions-spreadsheet.csv" in capsys.readouterr().out


names = st.text('a7é #",;\t\n=', min_size=1, max_size=6).filter(lambda name: name == name.strip())


@settings(with_fixtures, max_examples=40)
@given(
    st.lists(names, min_size=8, max_size=8, unique=True),
    st.sampled_from(["clean", "semicolons", "tabs", "quoted", "utf-16", "windows-1252", "gzip"]),
    st.integers(20, 200),
)
def test_any_ids_survive_wherever_the_blocks_end(folder, monkeypatch, ids, spelling, block_bytes):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", block_bytes)
    toy = random_graph(8, num_features=3, degree=8)
    path = folder(*map(SPELLINGS[spelling], table_rows(toy, ids)))
    raw = find_source(str(path), path).read()
    assert raw.ids.strings() == ids
    assert (raw.sources == toy.sources).all() and (raw.targets == toy.targets).all()
    assert (np.transpose([column.values for column in raw.parsed.columns]) == toy.features).all()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("num_rows", [0, 40_000])
@pytest.mark.parametrize("name", ["Müller", "€", "café"])
def test_one_character_outside_ascii_at_the_end(tmp_path, monkeypatch, encoding, num_rows, name):
    """Statistical detectors misread such files, above all short ones."""
    content = "id,label\n" + "1234,some class\n" * num_rows + f"a,{name}"
    (tmp_path / "nodes.csv").write_bytes(content.encode(encoding))
    for block_bytes in (1 << 16, 1 << 22):
        monkeypatch.setattr(text_blocks, "BLOCK_BYTES", block_bytes)
        blocks = text_blocks.TextBlocks(tmp_path / "nodes.csv")
        assert b"".join(block for _, block in blocks) == f"{content}\n".encode()


def test_utf_8_may_follow_a_long_start_in_ascii(tmp_path, monkeypatch):
    monkeypatch.setattr(text_blocks, "_SAMPLE_BYTES", len(EDGES))
    (tmp_path / "edges.csv").write_bytes(content := f"{EDGES}Müller,a\n".encode())
    assert [*text_blocks.TextBlocks(tmp_path / "edges.csv")] == [(1, content)]


scraps = st.sampled_from(
    [b",", b";", b"\t", b" ", b'"', b"\n", b"\r", b"#", b"\0", b"\xff", b"a", b"1", b".", b""]
)


@with_fixtures
@given(
    st.lists(st.tuples(st.booleans(), st.integers(0, 60), st.integers(0, 3), scraps), max_size=6)
)
def test_mangled_tables_are_read_or_get_a_message_of_their_own(folder, edits):
    files = [bytearray(NODES.encode()), bytearray(b"source,target,weight\na,b,1\nb,c,0.5\n")]
    for which, position, length, scrap in edits:
        files[which][position : position + length] = scrap
    path = folder(*map(bytes, files))
    try:
        raw = checked(find_source(str(path), path).read(), "g")
    except UserError as error:
        assert "Cannot read" not in str(error)  # That would be an exception that nobody expected.
    else:
        assert len(raw.ids) == len(raw.labels)


@given(st.lists(st.text("ab0é", max_size=4), unique=True), st.lists(st.text("ab0é", max_size=4)))
def test_the_index_of_ids_agrees_with_a_dict(ids, cells):
    rows, cells = {name: row for row, name in enumerate(ids)}, 9 * (cells + ids)
    found = IdIndex(pa.array(ids, pa.string())).rows(pa.array(["-", *cells])[1:])
    assert found.tolist() == [rows.get(cell, -1) for cell in cells]
