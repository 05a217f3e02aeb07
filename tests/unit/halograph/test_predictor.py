"""`halograph.load` against passes over the whole graph."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from support.serving import RATED, people, predicted_anew, ratings, trained, written
from support.shell import ROOT
from support.shop import SHOP, shop_tables, write_shop
from support.typed import saved, typed_graph

import halograph
from halograph import HalographError

NODES, EDGES = people()
IS_NEW = EDGES.source.isin(NODES.id[-3:]) | EDGES.target.isin(NODES.id[-3:])
BETWEEN_OLD = pd.DataFrame({"source": ["p0", "p1"], "target": ["p9", "p9"], "weight": [3.0, 0.5]})
NEW_EDGES = pd.concat([EDGES[IS_NEW], BETWEEN_OLD, EDGES[IS_NEW][:2]])
POOLING = """
from torch import nn
from torch_geometric.nn import GCNConv

class Net(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = GCNConv(in_channels, out_channels)

    def forward(self, x, edge_index, edge_weight=None):
        return self.conv(x - x.mean(0), edge_index, edge_weight)
"""


def assert_rows(found, expected):
    expected = expected.astype(dict.fromkeys(expected.select_dtypes(int), float))
    pd.testing.assert_frame_equal(found, expected.reset_index(drop=True), atol=1e-5, rtol=1e-5)


def assert_as_in(predictor, folder, rows, keys="id", **additions):
    run = halograph.Run(folder)
    expected = run.predictions().iloc[rows]
    if additions:  # Another graph has another split, and new rows have no label here.
        expected = expected.filter(regex="^(?!split|label)")
    assert_rows(predictor.predict(expected[keys], **additions)[expected.columns], expected)
    found = predictor.logits(expected[keys], **additions)
    np.testing.assert_allclose(found, run.logits()[rows], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ({"model": "gcn"}, NODES.columns),
        ({"model": "gcn", "directed": True, "weight_column": "none"}, ["id", "label"]),
        ({"model": "graphsage", "inductive": True}, NODES.columns),
        ({"model": "gat", "weight_column": "none"}, NODES.columns),
        ({"model": "gcnii", "n_layers": 3, "directed": True}, NODES.columns),
        ({"model": "deepgcn", "norm": "batch", "weight_column": "none"}, ["id", "label"]),
        ({"task": "regression", "label_column": "age"}, NODES.columns),
        ({"model": f"{ROOT}/examples/gat.py:Net", "weight_column": "none"}, NODES.columns),
        ({"model": "net.py:Net"}, NODES.columns),
    ],
)
def test_old_and_new_vertices_get_what_a_whole_pass_gives(tmp_path, monkeypatch, settings, columns):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(POOLING)
    nodes, new_edges = NODES[columns], NEW_EDGES
    if "weight_column" in settings:  # An edge that is there already changes nothing.
        new_edges = pd.concat([new_edges, EDGES[~IS_NEW][:9]])
    data = written(tmp_path / "old", nodes=nodes[:-3], edges=EDGES[~IS_NEW])
    run = trained(data, tmp_path / "run", **settings)
    grown = written(tmp_path / "new", nodes=nodes, edges=pd.concat([EDGES[~IS_NEW], new_edges]))
    whole = predicted_anew(run, grown, tmp_path / "whole")

    state = torch.get_rng_state()
    predictor = halograph.load(run)
    for rows in ([59], [58, 9, 57, 0], list(range(60))):
        assert_as_in(predictor, whole, rows, nodes=nodes[-3:], edges=new_edges)
    for rows in ([9], [30, 2, 30], list(range(57))):
        assert_as_in(predictor, run, rows)
    assert predictor.predict(["p59"], nodes=nodes[-1:]).split[0] == ""
    assert torch.equal(state, torch.get_rng_state())


def test_a_graph_of_arrays_takes_numbers_and_a_column_of_vectors(tmp_path):
    random = np.random.default_rng(0)
    x = (random.random((41, 200)) < 0.01).astype(np.float32)  # They are stored as sparse rows.
    ends, labels = random.integers(40, size=(2, 60)), random.integers(3, size=41)
    graph = halograph.Graph(ends, features=x[:40], labels=labels[:40])
    grown = halograph.Graph(np.c_[ends, [40, 7]], features=x, labels=labels)
    run = trained(graph.path, tmp_path / "run", model="gcn")
    whole = predicted_anew(run, grown.path, tmp_path / "whole")
    nodes = pd.DataFrame({"id": [40], "features": [x[40]]})
    edges = pd.DataFrame({"source": [40], "target": [7]})
    predictor = halograph.load(run)
    assert_as_in(predictor, whole, [40, 7, 3], nodes=nodes, edges=edges)
    assert_rows(predictor.predict(np.array([5, 1])), halograph.Run(run).predictions().iloc[[5, 1]])
    with pytest.raises(HalographError, match="a column `features`"):
        predictor.predict([40], nodes=nodes.assign(features=[x[40, :5]]))


@pytest.mark.parametrize(
    "settings",
    [{"model": "gcn", "decoder": "mlp", "sides": 1}, {"model": "lightgcn", "sides": 2}],
    ids=["one side", "two sides"],
)
def test_a_model_of_links_scores_pairs(tmp_path, settings):
    written(tmp_path, edges=EDGES)
    run = trained(f"--edges {tmp_path}/edges.csv", tmp_path / "run", task="link", **settings)
    expected = halograph.Run(run).predictions()[["source", "target", "score"]]
    predictor = halograph.load(run)
    assert_rows(predictor.predict(expected), expected)
    assert_rows(predictor.predict([tuple(expected.iloc[3, :2])]), expected[3:4])
    with pytest.raises(HalographError, match="pairs of ids"):
        predictor.predict(["p1", "p2"])
    if settings["model"] == "lightgcn":
        with pytest.raises(HalographError, match="need a new training"):
            predictor.predict([("q", "p1")], nodes=pd.DataFrame({"id": ["q"]}))


@pytest.mark.parametrize(("model", "on_edges"), [("gcn", False), ("gat", False), ("gcnii", True)])
def test_new_rows_of_typed_tables(tmp_path, model, on_edges):
    description = SHOP.replace('time_column = "day"', 'time_column = "none"')
    description += '[edges.knows]\nfile = "knows.csv"\nsource = "customer"\ntarget = "customer"\n'
    description += "symmetric = true\n"
    tables = shop_tables()
    tables["reviews"] = tables["reviews"].drop_duplicates(["customer_id", "product_id"])
    knows = {"source": [*range(10), 14, 14, 2], "target": [*range(1, 11), 3, 3, 13]}
    tables["knows"] = pd.DataFrame(knows).assign(weight=np.arange(1, 14) / 4)
    if on_edges:
        description = description.replace('label_column = "returned"\n', "")
        description = description.replace(
            '["stars", "channel"]', '["stars"]\nlabel_column = "channel"'
        )
    old = {name: table[: None if name[0] in "cp" else -3] for name, table in tables.items()}
    run = trained(write_shop(tmp_path / "old", old, description), tmp_path / "run", model=model)
    grown = write_shop(tmp_path / "new", tables, description)
    whole, predictor = predicted_anew(run, grown, tmp_path / "whole"), halograph.load(run)

    keys = ["source", "target"] if on_edges else "id"
    assert_as_in(predictor, run, [4, 0, 31], keys)
    nodes = {"order": tables["orders"][-3:]}
    edges = {name: tables[name][-3:] for name in ("reviews", "knows")}
    assert_as_in(predictor, whole, [-1, 5, -3, -2], keys, nodes=nodes, edges=edges)
    with pytest.raises(HalographError, match="must name one of"):
        predictor.predict(["o1"], nodes={"orders": tables["orders"]})


def test_a_pair_stands_for_all_of_its_labelled_edges(tmp_path):
    graph = typed_graph()
    for name in ("y", "train_mask", "val_mask", "test_mask"):
        del graph["paper"][name]
    graph["writes"].edge_label = torch.arange(graph["writes"].num_edges) % 3
    run = trained(saved(graph, tmp_path), tmp_path / "run")
    table, predictor = halograph.Run(run).predictions(), halograph.load(run)
    source, target = graph["writes"].edge_index[:, 0].tolist()
    expected = table[(table.source == str(source)) & (table.target == str(target))]
    assert len(expected) > 1
    assert_rows(predictor.predict([(source, target)]), expected)
    with pytest.raises(HalographError, match="has no edge from"):
        predictor.predict([(source, paper) for paper in range(60)])


def test_ratings_have_the_constants_of_their_ends(tmp_path):
    table = pd.concat([ratings(), pd.DataFrame({"user": [99], "item": [3], "stars": [1]})])
    old, new = written(tmp_path / "old", edges=table[:-3]), written(tmp_path / "new", edges=table)
    run = trained(f"--edges {old}/edges.csv", tmp_path / "run", **RATED)
    whole = predicted_anew(run, f"--edges {new}/edges.csv", tmp_path / "whole")
    predictor, keys = halograph.load(run), ["source", "target"]
    assert_as_in(predictor, run, [7, 0], keys)
    users = halograph.Run(run).result["dataset"]["schema"]["types"][0]["name"]
    additions = {"nodes": {users: pd.DataFrame({"id": [99]})}, "edges": table[-3:]}
    with pytest.warns(UserWarning, match="no learned row"):
        assert_as_in(predictor, whole, [-1, 7, -2], keys, **additions)


@pytest.mark.parametrize(("model", "relation"), [("lightgcn", "writes"), ("gcn", "cites")])
def test_links_of_a_typed_graph_name_their_ends_within_their_types(tmp_path, model, relation):
    data = saved(typed_graph(), tmp_path)
    run = trained(data, tmp_path / "run", task="link", predict=relation, model=model)
    expected = halograph.Run(run).predictions()[["source", "target", "score"]]
    assert_rows(halograph.load(run).predict(expected), expected)


def test_a_run_that_is_split_by_time_predicts_but_takes_no_new_rows(tmp_path):
    run = trained(write_shop(tmp_path / "shop"), tmp_path / "run")
    predictor = halograph.load(run)
    assert_as_in(predictor, run, [99, 3, 70])
    with pytest.raises(HalographError, match="split by time"):
        predictor.predict(["o1"], nodes={"order": shop_tables(num_orders=101)["orders"][100:]})


def test_bad_input_is_refused_and_a_moved_graph_is_found(tmp_path):
    data = written(tmp_path / "old", nodes=NODES[:-3], edges=EDGES[~IS_NEW])
    run = trained(data, tmp_path / "run")
    predictor, new = halograph.load(run), NODES[-3:]
    for message, ids, additions in (
        ("no vertex has the id 'p59'", ["p1", "p59"], {}),
        ("takes a list", "p1", {}),
        ("is empty", [], {}),
        ("one type", ["p1", 2], {}),
        ("takes a DataFrame", ["p1"], {"nodes": {"id": ["q"]}}),
        ("another vertex has the id 'p56'", ["p1"], {"nodes": NODES[-4:]}),
        ("such as 'age'", ["p1"], {"nodes": new.drop(columns="age")}),
        ("row 1: .*'old'", ["p1"], {"nodes": new.assign(age="old")}),
        ("edges: no vertex", ["p1"], {"edges": NEW_EDGES}),
        ("a column `weight`", ["p1"], {"edges": BETWEEN_OLD.drop(columns="weight")}),
        ("from 0 up", ["p1"], {"edges": BETWEEN_OLD.assign(weight=-1)}),
        ("in the graph already", ["p1"], {"edges": EDGES[~IS_NEW]}),
    ):
        with pytest.raises(HalographError, match=message):
            predictor.predict(ids, **additions)
    assert_as_in(predictor, run, [1])

    moved = shutil.copytree(data, tmp_path / "moved")
    written(data, nodes=NODES[:-3].assign(age=NODES.age + 1))
    with pytest.raises(HalographError, match="has changed since"):
        halograph.load(run)
    assert_as_in(halograph.load(run, moved), run, [1])


@pytest.mark.parametrize("name", ["numbers", "mixed", "links", "user-model", "user-regression"])
def test_a_run_of_an_earlier_release_predicts_as_it_did(tmp_path, name):
    stored = ROOT / "tests/e2e/stored/1a3f546"
    run = shutil.copytree(stored / "runs" / name, tmp_path / name)
    record = json.loads((run / "result.json").read_text())
    record["spec"]["dataset_path"] = str(stored / "data")
    (run / "result.json").write_text(json.dumps(record))
    expected = halograph.Run(run).predictions()[::-7]
    found = halograph.load(run).predict(expected)
    assert_rows(found, expected[found.columns])
