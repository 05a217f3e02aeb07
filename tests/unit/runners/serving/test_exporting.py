"""Exported models against their runs' outputs, in one process that cannot import Halograph."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from support.serving import RATED, alone, people, ratings, trained, written
from support.shell import ROOT
from support.shop import shop_tables, write_shop
from support.typed import saved, typed_graph

import halograph
from halograph.cli import cli
from runners.base.errors import UserError
from runners.formats.trained_run import TrainedRun
from runners.serving.exporting import export
from runners.settings.groups import BUILT_IN_MODELS

ELSEWHERE = """
import importlib.util, pickle, sys, torch
sys.modules.update(dict.fromkeys(["halograph", "runners", "ae", "launcher"]))
results = {}
for name, (code, values) in pickle.load(open("cases.pkl", "rb")).items():
    spec = importlib.util.spec_from_file_location(name, f"{name}-export/model.py")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    exec(code, scope := {"model": module.load(), "torch": torch, **values})
    results[name] = scope["outputs"], scope.get("answers")
pickle.dump(results, open("results.pkl", "wb"))
"""
OF_VERTICES = """
outputs = model(None if nodes is None else model.encode(nodes), edge_index, weights)
answers = model.predict(outputs)
"""
OF_LINKS = """
number = {name: place for place, name in enumerate(model.ids or nodes["id"])}
index = lambda pairs: torch.tensor([[number[v] for v in end] for end in pairs])
outputs = model(None if nodes is None else model.encode(nodes), index(edges))
answers = model.decode(*outputs[index(pairs)])
"""
OF_TYPES = "outputs = model(*inputs)['paper']; answers = model.predict(outputs)"
OF_EDGES = """
rows, key = model(*inputs), ("author", "writes", "paper")
sources, targets = inputs[1][key]
outputs = model.decode(rows["author"][sources], rows["paper"][targets], inputs[2][key])
answers = model.predict(outputs)
"""
OF_SHOP = """
x = {name: model.encode(table, f"nodes.{name}") for name, table in tables.items()}
features = {("customer", "reviews", "product"): model.encode(reviews, "edges.reviews")}
outputs = model(x, edges, features, late_dict=late)["order"]
answers = model.predict(outputs)
"""
OF_RATINGS = """
key = source, _, target = tuple(model.config["relations"][0]["key"])
index = torch.tensor([list(map(model.ids[t].index, end)) for t, end in zip((source, target), ids)])
rows = model({}, {key: index})
outputs = model.decode(rows[source][index[0]], rows[target][index[1]], ids=ids)
answers = model.predict(outputs)
"""
OF_TYPED_LINKS = """
rows = model(*inputs)
outputs = torch.cat(list(rows.values()))
answers = model.decode(rows["author"][pairs[0]], rows["paper"][pairs[1]])
"""
LAYERED = [name for name in BUILT_IN_MODELS if name != "lightgcn"]
VARIANTS = [{"norm": "batch"}, {"n_layers": 4, "n_linear": 2}, {"directed": True}, {}]


def vertex_cases(folder):
    nodes, edges = people()
    numbers = {name: number for number, name in enumerate(nodes.id)}
    edge_index = torch.tensor(edges[["source", "target"]].map(numbers.get).to_numpy().T.copy())
    labels = {
        "classes": nodes.label,
        "multi": np.resize(["a|b", "a", "b", "c", "a|c", "c", "b"], len(nodes)),
        "numbers": np.random.default_rng(0).normal(100, 5, len(nodes)),
    }
    for row, (kind, label) in enumerate(labels.items()):
        data = written(folder / kind, nodes=nodes.assign(label=label), edges=edges)
        for column, model in enumerate(LAYERED):
            settings = {"model": model, **VARIANTS[(row + column) % 4]}
            settings |= {"task": "regression"} if kind == "numbers" else {}
            settings |= {"weight_column": "none"} if kind == "multi" else {}
            weights = None if kind == "multi" else torch.tensor(edges.weight.to_numpy().copy())
            values = {"nodes": nodes.to_dict("list"), "edge_index": edge_index, "weights": weights}
            yield f"{kind}_{model}", data, settings, OF_VERTICES, lambda _, values=values: values
    bare = written(folder / "bare", nodes=nodes[["id", "label"]], edges=edges[["source", "target"]])
    values = {"nodes": None, "edge_index": edge_index, "weights": None}
    yield "filled", bare, {"dtype": "float64"}, OF_VERTICES, lambda _: values
    learning = {"learned_embeddings": 4, "ignore_features": True}
    yield "learned", bare, learning, OF_VERTICES, lambda _: values


def link_cases(folder):
    nodes, edges = people()
    edges = edges[["source", "target"]]
    data = written(folder / "links", nodes=nodes.drop(columns="label"), edges=edges)

    def values(run, has_features=True):
        pairs = halograph.Run(run).predictions()
        held_out = {frozenset(pair) for pair in pairs[pairs.label == 1].to_numpy()[:, :2].tolist()}
        seen = edges[[frozenset(pair) not in held_out for pair in edges.to_numpy().tolist()]]
        return {
            "nodes": nodes.to_dict("list") if has_features else None,
            "edges": seen.to_numpy().T.tolist(),
            "pairs": pairs.to_numpy()[:, :2].T.tolist(),
        }

    for number, model in enumerate(BUILT_IN_MODELS):
        decoder = "mlp" if number % 2 and model != "lightgcn" else "dot"
        settings = {"task": "link", "model": model, "decoder": decoder}
        yield f"link_{model}", data, settings, OF_LINKS, values
    settings = {"task": "link", "model": "lightgcn", "ignore_features": True}
    yield "link_learned", data, settings, OF_LINKS, lambda run: values(run, False)


def typed_cases(folder):
    of_papers, of_edges = typed_graph(), typed_graph()
    cites = of_papers["cites"]
    cites.edge_index = torch.cat([cites.edge_index, cites.edge_index[:, :5]], dim=1)
    cites.edge_weight = torch.arange(cites.num_edges) % 4 / 2
    for name in ("y", "train_mask", "val_mask", "test_mask"):
        del of_edges["paper"][name]
    of_edges["writes"].edge_label = torch.arange(of_edges["writes"].num_edges) % 3
    for kind, graph, code in (("types", of_papers, OF_TYPES), ("edges", of_edges, OF_EDGES)):
        names = "x", "edge_index", "edge_attr", "edge_weight"
        values = {"inputs": [graph.collect(name, allow_empty=True) for name in names]}
        data = saved(graph, folder)
        for number, model in enumerate(LAYERED):
            settings = {"model": model, **VARIANTS[(number + len(code)) % 4]}
            settings |= {"learned_embeddings": 3} if model == "gcn" else {}
            yield f"{kind}_{model}", data, settings, code, lambda _, values=values: values

    shop = shop_tables()
    customers, products, orders, reviews = shop.values()
    reviews = reviews[:60]  # The others are after the training period.

    def rows(known, ids):
        return torch.from_numpy(pd.Index(known).get_indexer(ids))

    def of_shop(run):
        ids = json.loads((run / "learned-ids.json").read_text())["ids"]
        ends = {
            ("customer", "region", "region"): (
                torch.arange(15),
                rows(ids["region"], customers.region),
            ),
            ("customer", "reviews", "product"): (
                rows(customers.customer_id, reviews.customer_id),
                rows(products.id, reviews.product_id),
            ),
        }
        for name, known in (("customer", customers.customer_id), ("product", products.id)):
            ends["order", f"{name}_id", name] = torch.arange(100), rows(known, orders[f"{name}_id"])
        tables = {"customer": customers, "product": products, "order": orders}
        return {
            "tables": {name: table.to_dict("list") for name, table in tables.items()},
            "reviews": reviews.to_dict("list"),
            "edges": {key: torch.stack(pair) for key, pair in ends.items()},
            "late": {"order": torch.arange(100) >= 60},
        }

    yield "shop", write_shop(folder / "shop-data", shop), {}, OF_SHOP, of_shop


def pair_cases(folder):
    data = f"--edges {written(folder / 'ratings', edges=ratings())}/edges.csv"
    ids = ratings()[["user", "item"]].astype(str).to_numpy().T.tolist()
    yield "numbers_on_edges", data, RATED, OF_RATINGS, lambda _: {"ids": ids}

    graph, key = typed_graph(), ("author", "writes", "paper")
    del graph[key].edge_attr  # Its repeats stay apart all the same.

    def values(run):
        table = halograph.Run(run).predictions().astype({"source": int, "target": int})
        held_out = table[table.label == 1].to_numpy()[:, :2].tolist()
        is_seen = [pair not in held_out for pair in graph[key].edge_index.T.tolist()]
        edges = graph.edge_index_dict | {key: graph[key].edge_index[:, is_seen]}
        return {"inputs": (graph.x_dict, edges), "pairs": [list(table.source), list(table.target)]}

    for model in ("lightgcn", "gcn"):
        settings = {"task": "link", "predict": "writes", "model": model}
        yield f"link_typed_{model}", saved(graph, folder), settings, OF_TYPED_LINKS, values


def test_every_model_and_task_gives_its_runs_outputs_without_halograph(tmp_path):
    cases = {}
    for make in (vertex_cases, link_cases, typed_cases, pair_cases):
        for name, data, settings, code, values in make(tmp_path):
            run = trained(data, tmp_path / name, **settings)
            export(TrainedRun.at(run), tmp_path / f"{name}-export", {})
            cases[name] = code, values(run)
    (tmp_path / "cases.pkl").write_bytes(pickle.dumps(cases))
    subprocess.run([sys.executable, "-I", "-c", ELSEWHERE], cwd=tmp_path, check=True, timeout=200)

    results = pickle.loads((tmp_path / "results.pkl").read_bytes())
    assert results.keys() == cases.keys()
    for name, (outputs, answers) in results.items():
        run = halograph.Run(tmp_path / name)
        expected = run.embeddings() if name.startswith("link") else run.logits()
        np.testing.assert_allclose(outputs, expected, rtol=0, atol=1e-5, err_msg=name)
        table = run.predictions()
        if name.startswith("link"):
            np.testing.assert_allclose(answers, table.score, 1e-5, 1e-5, err_msg=name)
        elif name.startswith("numbers"):
            np.testing.assert_allclose(answers[:, 0], table.prediction, 1e-6, err_msg=name)
        else:
            cells = ["|".join(row) for row in answers] if name.startswith("multi") else answers
            assert cells == list(table.prediction.str.replace(";", "|")), name


def test_the_command_never_overwrites_and_refuses_what_it_cannot_export(tmp_path):
    def command(run, out):
        arguments = ["export", str(run), "--out", str(tmp_path / out)]
        return CliRunner().invoke(cli, arguments, catch_exceptions=False)

    stored = ROOT / "tests/e2e/stored/1a3f546/runs"
    assert "model.py" in command(stored / "mixed", "out").output
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert {path.name for path in before} == {"model.py", "model.pt", "model.json", "encoding.json"}
    for run, out, message in (
        (stored / "numbers", "out", "no empty folder"),
        (stored / "numbers", "out/model.py", "no empty folder"),
        (stored / "user-model", "other", "Only built-in models"),
        (tmp_path, "other", "holds no trained model"),
    ):
        with pytest.raises(UserError, match=message):
            command(run, out)
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_two_sides_have_their_ids_apart(tmp_path):
    table = ratings().drop(columns="stars")
    data = written(tmp_path / "data", edges=table) / "edges.csv"
    run = trained(alone(data), tmp_path / "run", task="link", sides=2)
    export(TrainedRun.at(run), tmp_path / "out", {})
    ids = json.loads((tmp_path / "out/ids.json").read_text())["ids"]
    users, items = (sorted(set(map(str, table[name]))) for name in table)
    assert ids["source"] == {name: row for row, name in enumerate(users)}
    assert ids["target"] == {name: row for row, name in enumerate(items, len(users))}
