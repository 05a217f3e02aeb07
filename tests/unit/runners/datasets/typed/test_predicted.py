"""`--predict RELATION`: what is held out, in which relations, and among which candidates."""

import numpy as np
import pandas as pd
import pytest
from support.alone import evaluated, make_trainer
from support.data import loader
from support.shop import SHOP, shop_tables, write_shop
from support.typed import saved, typed_graph

from runners.base.errors import UserError
from runners.datasets.base.raw import TEST, VAL
from runners.formats.records import RunFiles
from runners.tasks.links import requests


def pairs_of(pairs):
    return set(map(frozenset, np.transpose(pairs).tolist()))


def in_graph(dataset, *names):
    graph, relations = dataset.train.graph, dataset.schema.relations
    is_named = np.array([each.name in names for each in relations])[graph.relations]
    targets = np.repeat(np.arange(graph.num_vertices), np.diff(graph.indptr))
    return pairs_of([graph.indices[is_named], targets[is_named]])


@pytest.mark.parametrize(("name", "kinds"), [("writes", ["author", "paper"]), ("cites", ["paper"])])
def test_held_out_edges_are_in_no_direction_and_no_copy(tmp_path, name, kinds):
    data = typed_graph()
    edges = data[kinds[0], name, kinds[-1]].edge_index
    data[kinds[-1], "copied", kinds[0]].edge_index = edges.flip(0)[:, ::2]
    dataset = loader(tmp_path)(saved(data, tmp_path), task="link", predict=name)
    links, types = dataset.links, {each.name: each for each in dataset.schema.types}
    ranges = [list(range(types[kind].start, types[kind].stop)) for kind in (kinds[0], kinds[-1])]
    assert [links.sources.tolist(), links.targets.tolist()] == ranges
    held_out = pairs_of(links.held_out[VAL].pairs) | pairs_of(links.held_out[TEST].pairs)
    every = pairs_of(edges.numpy() + np.array([[ranges[0][0]], [ranges[1][0]]]))
    assert held_out and held_out | pairs_of(links.train) == {p for p in every if len(p) == 2}
    assert in_graph(dataset, name) == in_graph(dataset, f"rev_{name}") == every - held_out
    assert in_graph(dataset, "copied") and not in_graph(dataset, "copied", "rev_copied") & held_out
    test = links.held_out[TEST]
    assert np.isin(test.candidates, ranges[1]).all() and np.isin(test.negatives[0], ranges[0]).all()


def test_a_split_by_time_also_hides_the_later_rows_of_other_tables(tmp_path):
    dataset = loader(tmp_path)(write_shop(tmp_path / "shop"), task="link", predict="reviews")
    order, graph = dataset.schema.types[1], dataset.train.graph
    sending = np.unique(
        graph.indices[(graph.indices >= order.start) & (graph.indices < order.stop)]
    )
    is_new = ~shop_tables()["reviews"].duplicated(["customer_id", "product_id"])
    last_day = np.flatnonzero(is_new)[dataset.links.train.shape[1] - 1]
    assert (sending - order.start).tolist() == list(range(last_day + 1))


def test_a_column_splits_the_relation_and_files_name_only_its_types(tmp_path):
    tables = shop_tables()
    reviews = tables["reviews"].drop_duplicates(["customer_id", "product_id"])
    tables["reviews"] = reviews.assign(
        part=np.resize(["train", "train", "val", "test"], len(reviews))
    )
    description = SHOP.replace('time_column = "day"\n', "") + 'split_column = "part"\n'
    tables["orders"] = tables["orders"].drop(columns="day")
    shop = str(write_shop(tmp_path / "shop", tables, description))
    trainer = make_trainer(tmp_path, dataset=shop, task="link", predict="reviews", method="flx")
    assert trainer.record.dataset["num_test"] == len(reviews) // 4
    assert trainer.record.spec["model"] == "lightgcn"
    list(trainer.steps(0))
    (evaluator, outputs), files = evaluated(trainer), RunFiles(tmp_path)
    files.pairs("u.csv").write_text("customer_id\n3\n")
    requests.write_best_new(
        files, evaluator, outputs, 99, requests.given_users(evaluator, files, "u.csv")
    )
    offered = pd.read_csv(files.predictions)
    assert set(offered.source) == {3}
    assert set(offered.target) == set(range(8)) - set(reviews.product_id[reviews.customer_id == 3])


@pytest.mark.parametrize(
    ("name", "words"), [(None, "'writes', 'cites'.*--predict"), ("write", "Did you mean.*writes")]
)
def test_the_relation_must_be_named(tmp_path, name, words):
    with pytest.raises(UserError, match=words):
        loader(tmp_path)(saved(typed_graph(), tmp_path), task="link", predict=name)
