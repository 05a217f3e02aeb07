"""Tables that could be read in two ways: the right graph, a warning or a refusal."""

import csv
import gzip
import io
import random

import numpy as np
import pandas as pd
import pytest
from support.data import loader, train_alone
from support.strategies import dense

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.base.files import file_sha256
from runners.datasets.sources import find_source
from runners.datasets.tables.cells import text_blocks
from runners.graph.csr import Graph
from runners.tasks.table import vertex_task_for

RING = [(f"n{vertex}", f"n{(vertex + 1) % 60}") for vertex in range(60)]
RING_TEXT = "source,target\n" + "".join(f"{a},{b}\n" for a, b in RING)


@pytest.fixture
def load(tmp_path):
    return loader(tmp_path)


@pytest.fixture
def folder(tmp_path):
    def folder(edges=RING_TEXT, ids=None, labels=None, name="edges.csv", header="id,label,a"):
        ids = ids or [a for a, _ in RING]
        labels = labels or ["xy"[row % 2] for row in range(len(ids))]
        rows = (f"{own},{labels[row]},{row % 5}\n" for row, own in enumerate(ids))
        (tmp_path / "g").mkdir(exist_ok=True)
        (tmp_path / "g/nodes.csv").write_text(header + "\n" + "".join(rows))
        (tmp_path / "g" / name).write_text(edges)
        return tmp_path / "g"

    return folder


def edges_of(path):
    raw = find_source(str(path), path).read()
    ids = raw.ids.strings()
    return " ".join(f"{ids[a]}>{ids[b]}" for a, b in zip(raw.sources, raw.targets, strict=True))


WORDS = ["a", "b", "#a", "#c", "head", "tail", "from", "to", "source", "target"]


@pytest.mark.parametrize(
    ("name", "text", "expected", "warning"),
    [
        ("txt", "#a b\n# a b\n#b a\n#c #a\n## end\n", "#a>b #c>#a", None),
        ("csv", "#target,source\n#a,b\n# note\na,b\n", "b>#a b>a", None),
        ("txt", "head tail\na b\n", "head>tail a>b", "taken as an edge"),
        ("txt", "a b\nfrom to\nb a\n", "a>b from>to b>a", None),
        ("txt", "# from to\nhead tail\na b\n", "head>tail a>b", None),
        ("csv", "source_id,target_id\nsource,target\n", "source>target", None),
        ("txt", "a and b\nsrc dst\nb a\n", "b>a", "so it was skipped"),
        ("csv", "source,target\na,b\n", "a>b", "taken as a header"),
        ("csv", "to,from,weight\na,b,2\n", "b>a", None),
        ("csv", "to,from,1\na,b,2\n", "to>from a>b", None),
        ("csv", "#kind,src,dst\n#x,#x,b\n#y,#x,a\nz,a,b\n", "a>b", "skipped as comments"),
    ],
)
def test_a_line_of_known_ids_is_an_edge(load, folder, name, text, expected, warning):
    path = folder(text, WORDS, name=f"edges.{name}")
    assert edges_of(path) == expected
    assert [warning in own for own in load(path).warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("head,tail\na,b\n", "could be a header or an edge"),
        ("a,b\nsrc,dst\nb,a\n", "line 1 looks like an edge, but line 2"),
        ("a,b\nb,a\nsrc,dst\nb,a\n", "line 3: the source 'src' is not an id"),
        ("a,b\n#a,gone\n", "the target 'gone' is not an id"),
        ("a,b\n#gone,a\n", "the source '#gone' is not an id"),
    ],
)
def test_an_edge_is_never_dropped_without_a_word(folder, text, message):
    with pytest.raises(UserError, match=message):
        edges_of(folder(text, WORDS))


def test_a_vertex_is_never_dropped_without_a_word(load, folder):
    path = folder("a b\n", ["a", "b", "#c", "d", "e"], header="# id,label,a")
    assert "skipped as comments" in load(path).warnings[0]
    with pytest.raises(UserError, match="line 1 and line 3 could each be the header"):
        load(folder("a b\n", ["c", "name", "a", "b"], header=",label,a"))
    path = folder("a b\n", ["name", "a", "b", "c"], list("yxyx"), header="first,x,1")
    assert "look like rows" in load(path, no_eval=True).warnings[0]


def with_third(values):
    return "".join(f"{a} {b} {value}\n" for (a, b), value in zip(RING, values, strict=True))


@pytest.mark.parametrize("first", [1600089786, 1289241911.5, 1600089786000, 20240101])
def test_times_do_not_become_weights(load, folder, first):
    path = folder(with_third(first + 3 * (row % 9) for row in range(60)))
    with pytest.raises(UserError, match=r"looks like times .* --weight-column none"):
        load(path)
    assert load(path, weight_column="none").train.graph.weights is None
    assert load(path, weight_column=3).train.graph.weights.min() == np.float32(first)


@pytest.mark.parametrize(
    ("values", "warning"),
    [
        ([1990 + row % 7 for row in range(60)], "looks like years"),
        ([45000 + row % 7 for row in range(60)], "spreadsheet's dates"),
        (range(1, 61), "only rises"),
        ([row % 3 for row in range(60)], "zeros remove 20"),
        ([0.5 + row % 7 for row in range(60)], None),
    ],
)
def test_other_doubtful_weights_are_kept_with_a_warning(load, folder, values, warning):
    dataset = load(path := folder(with_third(values)))
    assert dataset.train.graph.weights.max() == max(values)
    assert [warning in own for own in dataset.warnings] == [True] * bool(warning)
    assert not load(path, weight_column="3").warnings


def test_the_weight_column_can_be_chosen(load, folder):
    def weights(text, **chosen):
        found = load(folder(text), directed=True, **chosen).train.graph.weights
        return found if found is None else found.tolist()

    named = "source,target,weight,Count\nn0,n1,2,3\n"
    assert weights(named) == [2] and weights(named, weight_column="count") == [3]
    assert weights(named, weight_column="none") is None
    assert weights("n0 n1 2 5\n", weight_column="4") == [5]
    dicts = (
        "n0 n1 {}\nn1 n2 {'to': \"it's\", 'weight': 0.5}\nn2 n3 {'weight': np.int64(4), 'w': 3}\n"
    )
    assert weights(dicts) == [1, 0.5, 4] and weights(dicts, weight_column="w") == [1, 1, 3]
    assert weights("n0 n1 {'weight': 2.0}\n") == [2]
    assert weights("n0 n1 {}\nn0 n1 {}\n") is None
    for text, column, message in (
        (named, "cost", "no column 'cost'"),
        (named, "source", "a column of ids"),
        ("n0 n1 2\n", "4", "no header, and 3 columns"),
        (dicts, "cost", "no edge has the attribute 'cost'"),
    ):
        with pytest.raises(UserError, match=message):
            weights(text, weight_column=column)


def test_repeats_count_once_and_are_told(load, folder, capsys):
    once = dense(load(folder()).train.graph)
    graph = load(folder(RING_TEXT + "n0,n1\n" * 40 + "n1,n0\n")).train.graph
    assert graph.weights is None and (dense(graph) == once).all()
    assert "repeats, counted once: 40; reverses merged: 1" in capsys.readouterr().out


@pytest.mark.parametrize(("cell", "flag"), [("unknown", "unknown"), ("-1", -1), ("-1.0", "-1")])
def test_a_placeholder_is_a_class_with_a_warning_until_it_is_named(load, folder, cell, flag):
    path = folder(labels=[cell, cell, "0", "1", "2"] * 12)
    kept, named = load(path), load(path, unlabelled=flag)
    assert kept.summary()["num_classes"] == 4 and f"--unlabelled '{cell}'" in kept.warnings[0]
    assert (vertex_task_for(named.summary()).names, named.warnings) == (["0", "1", "2"], [])
    assert named.labels[:5].tolist() == [-1, -1, 0, 1, 2] and not named.split[:2].any()
    assert not load(path, unlabelled="").warnings
    assert "No label is 'gone'" in load(path, unlabelled=[flag, "gone"]).warnings[0]


def test_a_warning_reaches_the_output_and_the_record(folder, tmp_path, capsys):
    warning = train_alone(folder(labels=["?", "a", "b"] * 20), tmp_path / "out").warnings[0]
    assert "--unlabelled" in warning and f"Warning: {warning}" in capsys.readouterr().out


def test_placeholders_in_several_label_columns(load, folder):
    path = folder(labels=["-1,-1", "0,1", "1,1"] * 20, header="id,t1,t2,a")
    labels = load(path, label_column="t?", unlabelled="-1").labels
    assert labels[:3].tolist() == [[-1, -1], [0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        (["-1", "+1"] * 30, None),
        ([str(row % 30) for row in range(60)], None),
        (["0.5", "1.5", "2.5"] * 20, None),
        ([f"{row % 30}.5" for row in range(60)], "may be a quantity"),
        ([f"c{min(row, 40)}" for row in range(60)], "a class of their own"),
        (["spam", "Spam", "ham"] * 20, "look alike"),
    ],
)
def test_labels_that_may_be_classes_are_kept(load, folder, labels, warning):
    warnings = load(folder(labels=labels)).warnings
    assert [warning in own for own in warnings] == [True] * bool(warning)


@pytest.mark.parametrize("chosen", [{}, {"label_column": "label"}])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{row}.25" for row in range(60)], "looks like a quantity"),
        ([100 * min(row, 40) for row in range(60)], "looks like a quantity"),
        (["NA"] * 40 + [f"{row}.25" for row in range(20)], "looks like a quantity"),
        ([f"Page {row}" for row in range(60)], "looks like a name.*--label-column"),
    ],
)
def test_a_class_for_each_vertex_is_refused(load, folder, labels, message, chosen):
    with pytest.raises(UserError, match=message):
        load(path := folder(labels=labels), **chosen)
    assert len(load(path, for_training=False).labels) == 60


def test_the_label_of_gephi_is_no_feature(load, folder):
    labels = [f"Page {row},,{row % 3}" for row in range(60)]
    path = folder(labels=labels, header="Id,Label,timeset,modularity_class,a")
    dataset = load(path, label_column="modularity_class")
    assert (dataset.summary()["num_classes"], dataset.feature_names(), dataset.warnings) == (
        3,
        ["a"],
        [],
    )


@pytest.mark.parametrize(
    ("text", "was_right"),
    [
        ("# a b\na b\nb #a\n", True),
        ("a b {}\nb #a {}\n", True),
        ("a b\n#a b\n", False),
        ("head tail\na b\n", False),
        ("a b {'weight': 2}\n", False),
    ],
)
def test_only_what_was_misread_gets_new_names_in_the_cache(load, folder, tmp_path, text, was_right):
    path, cache = folder(text, WORDS, name="edges.txt"), Cache(tmp_path / "cache")
    files = [[name, file_sha256(path / name)] for name in ("nodes.csv", "edges.txt")]
    old = ["tables", 1, {"id": None, "label": None, "features": None}, files]
    graph = cache.entry("graph", [old, False], Graph.from_edges(*np.eye(2, dtype=int), 10).arrays)
    split = cache.name("split", [cache.name("labels", old), 0])
    for _ in range(2):
        data = load(path).prepared
        assert (data.graph == graph, data.split == split) == (was_right, was_right)


AWKWARD = ["#", "#1", "#tag", "tag", "# x", "head", "tail", "from", "to", "u", "v", "src", "dst"]
AWKWARD += ["id", "name", "label", "weight", "0", "1", "01", "1.0", "-1", "NA", "%", "{}", "é"]
AWKWARD += ["a b", "from a to b", "a,b", "a;b", "a|b", 'say "hi"', "#from", "#to", "target"]
AWKWARD += ["x,from,to", "{'a'}", "#a b"]
ENDS = [("source", "target"), ("Src", "Dst"), ("from_id", "to_id"), ("Start Node", "End Node")]


def write_table(path, rows, draw, has_header):
    if has_header and draw.random() < 0.15:
        pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(path.with_suffix(".parquet"))
        return
    text, delimiter = io.StringIO(), draw.choice(",;\t| ")
    quoting = draw.choice([csv.QUOTE_MINIMAL] * 3 + [csv.QUOTE_ALL])
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    above = draw.choice(["", "", "# Saved on Monday\n"] + ["Monday's export\n\n"] * has_header)
    data = (above + text.getvalue()).encode(draw.choice(["utf-8", "utf-8-sig", "utf-16"]))
    ending = draw.choice([".csv", ".txt", ".tsv.gz"])
    path.with_suffix(ending).write_bytes(gzip.compress(data) if "gz" in ending else data)


def shuffled_columns(rows, draw):
    order = draw.sample(range(len(rows[0])), len(rows[0]))
    return [[row[column] for column in order] for row in rows]


def write_random_graph(path, draw):
    """Returns the ids, the labels, and the edges with their weights."""
    ids = draw.sample(AWKWARD, draw.randint(4, 12))
    labels = [draw.choice(["y", "class", "#1", "0"]) for _ in ids]
    nodes = [[draw.choice(["id", "Node ID", "name"]), draw.choice(["label", "Class"]), "size"]]
    nodes += [[own, labels[row], row] for row, own in enumerate(ids)]
    write_table(path / "nodes", shuffled_columns(nodes, draw), draw, True)
    is_weighted, has_header = draw.random() < 0.4, draw.random() < 0.4
    edges = [(*draw.sample(ids, 2), draw.randint(2, 9) if is_weighted else 1) for _ in range(9)]
    rows = [list(edge[: 2 + is_weighted]) for edge in edges]
    names = [*draw.choice(ENDS), *["weight"] * is_weighted]
    if draw.random() < 0.4:
        names.append("kind")
        rows = [[*row, draw.choice(["to", "from", "likes", "#x"])] for row in rows]
    rows = shuffled_columns([names, *rows], draw) if has_header else rows
    write_table(path / "edges", rows, draw, has_header)
    return ids, labels, edges


def test_a_random_graph_comes_back_or_is_refused(tmp_path, monkeypatch):
    num_graphs, num_read = 150, 0
    for seed in range(num_graphs):
        draw, path = random.Random(seed), tmp_path / str(seed)
        path.mkdir()
        monkeypatch.setattr(text_blocks, "BLOCK_BYTES", draw.choice([64, 1 << 20]))
        ids, labels, edges = write_random_graph(path, draw)
        try:
            raw = find_source(str(path), path).read()
        except UserError as error:
            assert "Cannot read" not in str(error), seed
            continue
        num_read += 1
        weights = np.ones(len(raw.sources)) if raw.weights is None else raw.weights
        found = zip(raw.sources, raw.targets, weights, strict=True)
        assert raw.ids.strings() == ids, seed
        assert [raw.class_names.strings()[label] for label in raw.labels] == labels, seed
        assert [(ids[a], ids[b], weight) for a, b, weight in found] == edges, seed
        assert raw.features.sum() == sum(range(len(ids))), seed
    assert num_read > 0.8 * num_graphs


@pytest.mark.parametrize("gap", ["NA", ""])
def test_a_gap_in_the_first_weight_does_not_drop_the_others_silently(load, folder, gap):
    path = folder(with_third([gap, *[2] * 59]).replace(" ", ","))
    assert ["has numbers, but is not used" in own for own in load(path).warnings] == [True]
    assert not load(path, weight_column="none").warnings
    assert not load(folder(with_third(["friend"] * 60))).warnings


@pytest.mark.parametrize("width", [2, 3])
def test_the_header_that_pandas_makes_up_is_not_an_edge_without_a_word(load, folder, width):
    edges, ids = pd.DataFrame([[3, 4, 5][:width], [4, 2, 5][:width]]), list("0123456789")
    warnings = load(folder(edges.to_csv(index=False), ids)).warnings
    assert ["pandas also writes" in own for own in warnings] == [True]
    assert not load(folder(edges.to_csv(index=False, header=False), ids)).warnings
    with pytest.raises(UserError, match="If this line is a header"):
        load(folder(edges.to_csv(), ids))
