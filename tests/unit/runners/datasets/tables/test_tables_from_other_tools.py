"""Files by name, in the forms in which databases, tools and collections publish them."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest
from support.data import all_features, train_alone

from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.datasets.tables.cells import text_blocks
from runners.settings.spec import make_spec

ROWS = [(n, "xy"[n % 2], n / 4 - 1, n * n % 5) for n in range(1, 7)]
PAIRS = [(1, 2), (2, 3), (4, 3), (6, 1), (5, 2)]


def lines(header, form, rows):
    return header + "".join(form.format(*row) + "\n" for row in rows)


def nodes(header="id,label,a,b\n", form="{},{},{},{}"):
    return lines(header, form, ROWS)


def edges(header="source,target\n", form="{},{}"):
    return lines(header, form, PAIRS)


def market(kind="pattern general", form="{} {}", size="6 6 5"):
    return edges(f"%%MatrixMarket matrix coordinate {kind}\n% made up\n{size}\n", form)


@pytest.fixture
def load(tmp_path):
    """Each file is a text, or a name with a text, an array or a data frame."""

    def load(nodes=nodes(), edges=edges(), features=None, **flags):  # noqa: B008
        (tmp_path / "my files").mkdir(exist_ok=True)
        for role, file in {"nodes": nodes, "edges": edges, "features": features}.items():
            if file is not None:
                name, content = (f"my {role}.dat", file) if isinstance(file, str) else file
                flags[role] = str(path := tmp_path / "my files" / name)
                if isinstance(content, np.ndarray):
                    np.save(path, content)
                elif isinstance(content, pd.DataFrame):
                    content.to_parquet(path)
                else:
                    pack = gzip.compress if name.endswith(".gz") else bytes
                    path.write_bytes(pack(content.encode()))
        return prepared(tmp_path, **{"directed": True} | flags)

    return load


def prepared(folder, **settings):
    cache = Cache(folder / "cache")
    return Dataset(
        prepare(make_spec(method="full-batch", scale="none", **settings), (1,), cache), cache
    )


def pairs_of(dataset):
    graph, ids = dataset.train.graph, dataset.id_texts.strings()
    targets = np.repeat(ids, np.diff(graph.indptr))
    return sorted(f"{ids[a]}>{b}" for a, b in zip(graph.indices, targets, strict=True))


def assert_is_the_graph(dataset):
    assert pairs_of(dataset) == sorted(f"{a}>{b}" for a, b in PAIRS)
    assert dataset.labels.tolist() == [1, 0, 1, 0, 1, 0]
    assert all_features(dataset).tolist() == [list(row[2:]) for row in ROWS]
    assert not dataset.warnings


BY_NUMBER = {"id_column": 1, "label_column": 2}
EXPORTS = {
    "neo4j": {
        "nodes": nodes("pageId:ID,:LABEL,a:float,b:int,name:IGNORE\n", "{},{},{},{},7"),
        "edges": edges(":TYPE,:END_ID,:START_ID\n", "LINKS,{1},{0}"),
    },
    "neo4j, chosen without types": {
        "nodes": nodes(":ID(P),label:string,a:float,b:int,:LABEL\n", "{},{},{},{},Page"),
        "edges": edges(":START_ID(P),:END_ID(P)\n"),
        "label_column": "label",
        "feature_columns": "a,b",
    },
    "ldbc": {
        "nodes": nodes("id:ID(Person)|class:STRING|a:DOUBLE|b:LONG\n", "{}|{}|{}|{}"),
        "edges": edges("Person.id|Person.id|creationDate\n", "{}|{}|2010-03-13T07:37:21.718+0000"),
    },
    "ldbc, numbered": {"edges": edges("day|Person2Id|Person1Id\n", "2010-03-13|{1}|{0}")},
    "ids after a colon": {"edges": edges("source:id,target:id\n")},
    "gephi": {
        "nodes": nodes("Id,Label,timeset,modularity_class,a,b\n", "{0},Page {0},,{1},{2},{3}"),
        "edges": edges("Source,Target,Type,Id,Label,timeset\n", "{0},{1},Directed,{0},,"),
        "label_column": "modularity_class",
    },
    "matrix market": {"edges": market()},
    "matrix market, packed": {"edges": ("e.mtx.gz", market())},
    "snap": {
        "nodes": nodes("", "{} {} {} {}"),
        "edges": edges("# Directed graph\n# Nodes: 6 Edges: 5\n# SrcNId\tDstNId\n", "{}\t{}"),
        "label_column": 2,
    },
    "konect": {"edges": edges("% asym unweighted\n% 5 6 6\n", "{}\t{} ")},
    "linqs": {
        "nodes": ("a.content", nodes("", "{0}\t{2}\t{3}\t{1}")),
        "edges": edges("", "{}\t{}"),
    },
    "no headers": {
        "nodes": nodes("", '"a; b",{1},{0},{2},{3},ID'),
        "edges": edges("", "name,7,{1},{0},3"),
        "id_column": 3,
        "label_column": 2,
        "feature_columns": "4-5",
        "source_column": 4,
        "target_column": 3,
    },
    "numbers under headers": {
        "nodes": nodes("paper,topic,a,b\n"),
        "edges": edges("n,q,p\n", "0,{1},{0}"),
        **BY_NUMBER | {"source_column": 3, "target_column": 2},
    },
    "numbers under usual headers": {"nodes": "Title\n" + nodes(), **BY_NUMBER, "source_column": 1},
    "a number as a name": {"nodes": nodes("id,2020,a,b\n"), "label_column": 2020},
    "named ends": {
        "edges": edges("Payments\nsource,Payee,Payer\n", "web,{1},{0}"),
        "source_column": "payer",
        "target_column": "payee",
    },
}


@pytest.mark.parametrize("export", EXPORTS)
def test_each_export_gives_the_same_graph(load, export):
    assert_is_the_graph(load(**EXPORTS[export]))


@pytest.mark.parametrize(
    "files",
    [
        {"cora.content": nodes("", "{0}\t{2}\t{3}\t{1}"), "cora.cites": edges("", "{}\t{}")},
        {"nodes.csv": nodes(), "web.mtx": market()},
        {"nodes.csv": nodes(), "out.web": edges("% asym\n", "{} {}")},
        {"nodes.csv": nodes(), "edges.csv": edges(), "edges.mtx": "not read"},
    ],
)
def test_a_folder_may_keep_the_published_names(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert_is_the_graph(prepared(tmp_path, dataset=str(tmp_path), directed=True))


def test_the_indices_and_values_of_a_matrix(load):
    both = load(edges=market("real symmetric", "{0} {1} {0}.5"))
    assert len(pairs_of(both)) == 10
    assert set(both.train.graph.weights) == {1.5, 2.5, 4.5, 5.5, 6.5}
    from_zero = load(
        lines("id,label\n", "{},{}", [(n - 1, y) for n, y, *_ in ROWS[::-1]]), market()
    )
    assert pairs_of(from_zero) == sorted(f"{a - 1}>{b - 1}" for a, b in PAIRS)
    named = load(nodes(form="n{},{},{},{}"), market())
    assert pairs_of(named) == sorted(f"n{a}>n{b}" for a, b in PAIRS)


@pytest.mark.parametrize("id_name", ["n:ID", ":ID", "id"])
def test_a_typed_weight_is_used_whatever_the_ids_are_called(load, id_name):
    weighted = edges(":START_ID,:END_ID,weight:float\n", "{},{},2.5")
    assert set(load(nodes(f"{id_name},:LABEL,a,b\n"), weighted).train.graph.weights) == {2.5}


FEATURES = {
    "npy": ("emb.npy", np.array([row[2:] for row in ROWS])),
    "csv": lines("a,id,b,label\n9,other,9,x\n", "{2},{0},{3},{1}", ROWS[::-1]),
    "first column": lines("page;0;1\n", "{0};{2};{3}", ROWS[::-1]),
    "no header": lines("", "{0} {2} {3}", ROWS[::-1]),
    "parquet": (
        "f.pq",
        pd.DataFrame([(n, [a, b]) for n, _, a, b in ROWS[::-1]], None, ["id", "v"]),
    ),
    "vectors": ("f.json.gz", json.dumps({n: [a, b] for n, _, a, b in ROWS[::-1]})),
}


@pytest.mark.parametrize("form", FEATURES)
def test_features_from_a_file_of_their_own(load, monkeypatch, form):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 32)
    assert_is_the_graph(load(nodes("id,label,c,d\n", "{},{},1,2"), features=FEATURES[form]))


def test_features_can_be_chosen_from_both_tables(load):
    table = lines("id,b,c\n", "{0},{3},1", ROWS[::-1])
    assert_is_the_graph(load(nodes(form="{},{},{},9"), features=table, feature_columns="a,b"))


def test_neo4j_s_types_make_vectors_and_categories(load):
    header = "page:ID,:LABEL,emb:float[],zip:string\n"
    dataset = load(nodes=nodes(header, "{0},{1},{2};-0.5,1011{0}"))
    assert dataset.feature_names() == ["emb:float[][0]", "emb:float[][1]"]  # Each zip is another.


def test_a_bag_of_words(load):
    bags = {"2": ["dog", 10, "dog"], "1": [9, "10"], "3": [], "4": None, "5": [9], "7": ["cat"]}
    dataset = load(features=json.dumps(bags))
    assert dataset.feature_names() == ["has word 9", "has word 10", "has word dog"]
    expected = [[1, 1, 0], [0, 1, 1], [0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 0, 0]]
    assert all_features(dataset).tolist() == expected
    assert "lacks 1 of the vertices, such as '6'" in dataset.warnings[0]


def test_dangling_edges_are_dropped_or_get_vertices(load, monkeypatch, capsys):
    monkeypatch.setattr(text_blocks, "BLOCK_BYTES", 32)
    text = edges("source,target,weight\nz,1,9\n2,\\N,9\n", "{},{},1") + "3,q,8\n,4,9\n"
    dropped = load(edges=text, dangling="drop")
    assert_is_the_graph(dropped)
    assert dropped.train.graph.weights is None  # Those that are left all weigh 1.
    assert "lacks, such as 'z', '', '\\\\N': 4 of 9." in "".join(capsys.readouterr())
    added = load(edges=text, features=FEATURES["npy"], dangling="add")
    assert set(pairs_of(added)) - set(pairs_of(dropped)) == {"z>1", "3>q"}
    assert sorted(added.train.graph.weights) == [1, 1, 1, 1, 1, 8, 9]
    assert added.labels[6:].tolist() == [-1, -1]
    assert added.split.tolist() == [*dropped.split, 0, 0]
    assert all_features(added).tolist() == [*all_features(dropped).tolist(), [0, 0], [0, 0]]


def test_a_quantity_is_grouped_into_classes(load):
    values = [5, 0.5, 100, "", 5, 20, 7, 30, 1]
    dataset = load(lines("id,label\n", "{},{}", enumerate(values, 1)), label_bins=4)
    assert dataset.summary()["class_names"] == ["0.5 to 1", "5", "7 to 20", "30 to 100"]
    assert dataset.labels.tolist() == [1, 0, 3, -1, 1, 2, 2, 3, 0]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"edges": edges() + "1,z\n"}, "line 7: the target 'z' is not an id .* --dangling drop"),
        ({"edges": edges(form="a{},b{}"), "dangling": "add"}, "every edge has ids that"),
        ({"nodes": nodes("")}, "no header, give --id-column and --label-column as numbers"),
        ({"nodes": nodes(""), "label_column": 9}, "It has 4 columns, counted from 1"),
        ({"edges": edges(""), "target_column": 3}, "a number from 1 to 2"),
        ({"source_column": 1, "target_column": 1}, "both source and target"),
        ({"source_column": "sorce"}, "Did you mean 'source'"),
        ({"edges": edges(":START_ID(User),:END_ID(Film)\n")}, "two kinds of vertices.*--sides 2"),
        ({"edges": edges("% bip unweighted\n", "{} {}")}, "bipartite.*--sides 2"),
        ({"edges": market(), "nodes": nodes() + "0,x,1,1\n"}, "index 1 could be the id 0 or 1"),
        ({"edges": edges() + "1,02\n", "dangling": "drop"}, "unknown id '02', and .* has '2'"),
        ({"edges": edges() + "1,z\n" * 6, "dangling": "drop"}, "6 of its 11 rows have an unknown"),
        ({"edges": market(size="6 7 5")}, "must be square"),
        ({"edges": market(size="6 6 9")}, "Cannot read .*edges.dat"),
        ({"features": '{"1": [1], "1": [2]}'}, "the id '1' twice"),
        ({"features": '{"a": [1]}'}, "none of the vertices' ids"),
        ({"features": '{"1": "a b"}'}, "'1' is not a list"),
        ({"features": '{"1": [0.5], "2": [1, 2]}'}, "lists with fractions"),
        ({"features": '{"1": [1'}, "Cannot read .*features.dat"),
        ({"features": "id,c\n1,2\n1,3\n"}, "the id '1' twice"),
        ({"label_bins": 2}, "'y' in the column 'label' is not a number"),
        ({"edges": None}, "--nodes needs --edges"),
        ({"dataset": "cora"}, "--dataset and --nodes both"),
    ],
)
def test_what_cannot_be_read_gets_its_cause(load, given, message):
    with pytest.raises(UserError, match=message):
        load(**given)


def test_a_change_to_any_file_or_flag_gives_other_data(load):
    changes = [
        {},
        {"nodes": nodes(form="{0},{1},{3},{2}")},
        {"edges": edges(form="{1},{0}")},
        {"source_column": 2, "target_column": 1},
        {"features": '{"1": [1]}'},
        {"features": '{"2": [1]}'},
    ]
    assert len({load(**flags).prepared.split for flags in [*changes, {}]}) == len(changes)


def test_wiki_squirrel_as_published(real_data, tmp_path):
    names = {"nodes": "_target.csv", "edges": "_edges.csv", "features": ".json"}
    files = {role: f"{real_data}/wiki-squirrel/squirrel{name}" for role, name in names.items()}
    dataset = prepared(tmp_path, **files, label_bins=5)
    assert (dataset.train.graph.num_edges, dataset.features.width) == (2 * 198_353, 3148)
    assert np.bincount(dataset.labels) == pytest.approx([5201 / 5] * 5, abs=10)
    with open(files["features"]) as file:
        words = json.load(file)["1207"]
    row = dataset.features.rows(np.array([1207]))[0]
    assert np.flatnonzero(row).tolist() == sorted(words)


def test_openflights_as_published(real_data, tmp_path):
    files = {"nodes": "openflights/airports.dat", "edges": "openflights/routes.dat"}
    flags = {"label_column": 11, "unlabelled": "\\N", "feature_columns": "7-9"}
    flags |= {"source_column": 4, "target_column": 6, "dangling": "drop"}
    dataset = prepared(tmp_path, **files, **flags, dataset_path=str(real_data), directed=True)
    airports, routes = (pd.read_csv(real_data / f, header=None, dtype=str) for f in files.values())
    routes = routes[routes[3].isin(airports[0]) & routes[5].isin(airports[0])]
    routes = routes[routes[3] != routes[5]]
    assert pairs_of(dataset) == sorted(set(routes[3] + ">" + routes[5]))
    assert dataset.summary()["class_names"] == list("AENOSUZ")
    assert (all_features(dataset) == airports[[6, 7, 8]].astype(float).astype("f4")).all(axis=None)


def test_the_refused_cases_give_the_clean_graph_or_train(real_data, tmp_path):
    def losses(name, **flags):
        out = tmp_path / f"{name}{len(flags) and flags['dangling']}"
        return train_alone(real_data.parent / "cases" / name, out, **flags).loss

    for name in ("neo4j", "same-header-twice", "matrix-market", "content-and-cites"):
        assert losses(name) == losses("clean")
    with pytest.raises(UserError, match="--dangling"):
        losses("dangling-edges")
    others = [losses(name) for name in ("mixed-columns", "no-validation")]
    others += [losses("dangling-edges", dangling=choice) for choice in ("drop", "add")]
    assert np.isfinite(others).all()


def test_openflights_is_learnt_as_well_as_by_logistic_regression(real_data, tmp_path):
    files = [f"{real_data}/openflights/{name}.dat" for name in ("airports", "routes")]
    dataset = make_spec(nodes=files[0], edges=files[1]).dataset
    flags = {"label_column": 11, "unlabelled": "\\N", "feature_columns": "4,7-10"}
    flags |= {"source_column": 4, "target_column": 6, "dangling": "drop"}
    assert train_alone(dataset, tmp_path, n_hidden=64, n_epochs=100, **flags).test_accuracy > 0.91
