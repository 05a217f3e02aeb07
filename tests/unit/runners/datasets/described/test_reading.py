"""Folders with a graph.toml, and two tables with columns on their edges."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from support.data import all_features, loader
from support.shop import SHOP, shop_tables, write_shop

from runners.base.errors import UserError
from runners.datasets.base.raw import TEST, TRAIN, VAL
from runners.datasets.loaded import Dataset
from runners.datasets.prepare import prepare
from runners.settings.spec import make_spec

TIMELESS = SHOP.replace('time_column = "day"\n', "")
RATINGS = SHOP.replace('label_column = "returned"\n', "").replace(
    'feature_columns = ["stars", "channel"]', 'feature_columns = "channel"\nlabel_column = "stars"'
)


@pytest.fixture
def load(tmp_path):
    def load(tables=None, description=SHOP, **chosen):
        return loader(tmp_path)(write_shop(tmp_path / "shop", tables, description), **chosen)

    return load


def messages(dataset, name):
    """The relation's entries, as the user's ids of the sender and of the receiver."""
    graph, ids = dataset.train.graph, np.array(dataset.id_texts.strings())
    number = [relation.name for relation in dataset.schema.relations].index(name)
    receivers = np.repeat(np.arange(graph.num_vertices), np.diff(graph.indptr))
    chosen = graph.relations == number
    return Counter(zip(ids[graph.indices[chosen]], ids[receivers[chosen]], strict=True))


def pairs(table, first, second):
    return Counter(zip(table[first].astype(str), table[second].astype(str), strict=True))


def predicting(dataset, folder, **chosen):
    spec = make_spec(dataset=str(folder), method="full-batch", **chosen)
    return Dataset(prepare(spec, (1,), dataset.cache, False, dataset.encoding), dataset.cache)


def test_each_type_has_its_own_ids_and_foreign_keys_are_no_features(load):
    tables = shop_tables()
    dataset = load(tables, TIMELESS)
    assert messages(dataset, "reviews") == pairs(tables["reviews"], "customer_id", "product_id")
    assert messages(dataset, "rev_reviews") == pairs(tables["reviews"], "product_id", "customer_id")
    assert messages(dataset, "product_id") == pairs(tables["orders"], "order_id", "product_id")
    assert messages(dataset, "rev_region") == pairs(tables["customers"], "region", "customer_id")
    columns = {key: [c.name for c in each.columns] for key, each in dataset.encoding.tables.items()}
    assert columns == {
        "nodes.customer": ["age"],
        "nodes.order": ["amount", "day"],
        "nodes.product": ["category"],
        "edges.reviews": ["stars", "channel"],
    }
    stars = tables["reviews"].stars
    assert np.allclose(dataset.edge_features(3)[:, 0], (stars - stars.mean()) / stars.std(ddof=0))
    assert dataset.labels[15:115].tolist() == (tables["orders"].returned == "yes").tolist()


def test_later_rows_receive_messages_and_send_none(load):
    tables = shop_tables()
    dataset, orders = load(tables), tables["orders"]
    assert dataset.split[15:115].tolist() == [TRAIN] * 60 + [VAL] * 20 + [TEST] * 20
    assert messages(dataset, "customer_id") == pairs(orders[:60], "order_id", "customer_id")
    assert messages(dataset, "rev_customer_id") == pairs(orders, "customer_id", "order_id")
    early = tables["reviews"][:60]
    assert messages(dataset, "reviews") == pairs(early, "customer_id", "product_id")
    assert dataset.encoding.tables["nodes.order"].columns[0].centre == pytest.approx(
        orders.amount[:60].mean()
    )
    assert dataset.encoding.tables["edges.reviews"].columns[0].centre == pytest.approx(
        early.stars.mean()
    )
    with pytest.raises(UserError, match="--norm batch would let"):
        load(tables, norm="batch")


def test_rows_take_the_time_of_what_they_refer_to(load):
    tables = shop_tables()
    tables["parcels"] = pd.DataFrame({"order": ["o99", "o3", "", "o20"], "kg": [1, 2, 3, 4]})
    parcels = '[nodes.parcel]\nfile = "parcels.csv"\nid_column = "none"\n'
    periods = "[split]\nval_from = 2024-01-21\ntest_from = 2024-02-01\n"
    dataset = load(tables, SHOP + parcels + 'references = { order = "order" }\n' + periods)
    assert messages(dataset, "order") == {("2", "o3"): 1}
    assert np.bincount(dataset.split[15:115]).tolist() == [0, 20, 11, 69]


def test_labels_on_edges_are_split_by_time_and_are_no_features(load):
    tables = shop_tables()
    dataset = load(tables, RATINGS, task="regression")
    edges, ids = dataset.labelled_edges, np.array(dataset.id_texts.strings())
    assert edges.labels[:, 0].tolist() == tables["reviews"].stars.tolist()
    assert ids[edges.targets].tolist() == tables["reviews"].product_id.astype(str).tolist()
    assert edges.split.tolist() == [TRAIN] * 60 + [VAL] * 20 + [TEST] * 20
    assert dataset.edge_features(edges.relation).shape == (100, 2)
    assert dataset.train.graph.weights is None


def test_dangling_keys_stop_or_are_settled(load):
    tables = shop_tables()
    tables["orders"] = tables["orders"].astype({"product_id": object})
    tables["orders"].loc[[4, 5], "product_id"] = 77, "\\N"
    with pytest.raises(UserError) as error:
        load(tables)
    for part in ("[nodes.order]: orders.csv, line 6: '77'", 'dangling = "drop"', "rows: 1 of 100"):
        assert part in str(error.value)
    dropped = load(tables, SHOP.replace("[nodes.order]", '[nodes.order]\ndangling = "drop"'))
    added = load(tables, dangling="add")
    assert messages(dropped, "rev_product_id").total() == 98
    assert messages(added, "rev_product_id") - messages(dropped, "rev_product_id") == {
        ("77", "o4"): 1
    }


def test_a_dropped_edge_takes_its_label_and_features_with_it(load):
    tables = shop_tables()
    tables["reviews"].loc[2, "customer_id"] = 99
    dataset = load(tables, RATINGS, task="regression", dangling="drop")
    kept = tables["reviews"].drop(2)
    assert dataset.labelled_edges.labels[:, 0].tolist() == kept.stars.tolist()
    assert dataset.edge_features(3)[:, 0].tolist() == (kept.channel == "app").tolist()


def test_one_way_and_symmetric_relations(load):
    tables = shop_tables() | {"knows": pd.DataFrame({"a": [1, 2, 1], "b": [2, 1, 3]})}
    knows = '[edges.knows]\nfile = "knows.csv"\nsource = "customer"\ntarget = "customer"\n'
    one_way = SHOP.replace("[nodes.order]", '[nodes.order]\ndirected = ["product_id"]')
    dataset = load(tables, one_way + "directed = true\n" + knows + "symmetric = true")
    names = [relation.name for relation in dataset.schema.relations]
    assert [name for name in names if name.startswith("rev_")] == ["rev_region", "rev_customer_id"]
    assert messages(dataset, "knows") == Counter([("1", "2"), ("2", "1"), ("1", "3"), ("3", "1")])


def test_short_rows_stop_unless_they_are_padded(load, tmp_path):
    folder = write_shop(tmp_path / "shop")
    with (folder / "customers.csv").open("a") as file:
        file.write("15,30\n")
    with pytest.raises(UserError, match=r'line 17.*short_rows = "pad"'):
        loader(tmp_path)(folder)
    (folder / "graph.toml").write_text(
        SHOP.replace("\nreferences", '\nshort_rows = "pad"\nreferences')
    )
    assert loader(tmp_path)(folder).schema.types[0].num_vertices == 16


def test_every_file_is_in_the_cache_key_and_comments_are_not(load):
    source = load().prepared.source
    assert load(description="# A comment\n" + SHOP).prepared.source == source
    for name, column in (("customers", "age"), ("reviews", "stars")):
        tables = shop_tables()
        tables[name].loc[0, column] += 1
        assert load(tables).prepared.source != source


def test_new_tables_are_encoded_as_in_training_and_need_no_labels(load, tmp_path):
    trained, tables = load(), shop_tables()
    tables["orders"] = tables["orders"].drop(columns="returned")[50:].iloc[:, ::-1]
    new = predicting(trained, write_shop(tmp_path / "new", tables))
    assert new.predicted == range(15, 65)
    assert np.array_equal(all_features(new)[15:65], all_features(trained)[65:115])
    assert messages(new, "customer_id").total() == 10


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label_column", "lable_column", "order.lable_column is no key.*Did you mean 'label_c"),
        ('target = "product"', 'target = "products"', "reviews.target is the unknown.*'product'"),
        ('"region" }', '"area" }', r"references.region is the unknown type 'area'.*\[nodes.area"),
        ('source = "customer"\n', "", "edges.reviews.source is missing"),
        ("[nodes.product]", '[nodes.product]\nlabel_column = "category"', "both name labels"),
        ("products.csv", "product.csv", "product.file names.*Did you mean 'products.csv'"),
        ("products.csv", "../shop/products.csv", "product.file is .* not inside the folder"),
        ("products.csv", "/etc/hostname", "product.file is .* not inside the folder"),
        ('"returned"', '"return"', r"\[nodes.order\].*no column 'return', which label_column"),
        ('"returned"', '"product_id"', "both the label and the reference"),
        ("[nodes.region]", '[nodes.region]\n[nodes.twin]\nfile = "orders.csv"', "is the label of"),
        ('"returned"', "true", "label_column must be text"),
        ('"returned"', "returned", "not valid TOML.*line 8"),
        ("[nodes.region]", '[nodes.region]\nid_column = "x"', "region.id_column needs a table"),
        ("[nodes.region]", "[nodes.region]\n[nodes.spare]", "nodes.spare has no file"),
        ("[nodes.region]", "[node.region]", "node is no key here. Did you mean 'nodes'"),
        ('time_column = "day"\nref', "ref", "order has the labels and no times"),
        ('time_column = "day"\nref', 'time_column = "amount"\nref', "in different units"),
        ("[nodes.region]", "[nodes.region]\n[split]\nval_from = 1", "split.test_from is missing"),
    ],
)
def test_a_mistake_is_named_by_its_key(load, old, new, message):
    assert old in SHOP
    with pytest.raises(UserError, match=message):
        load(description=SHOP.replace(old, new))


def test_flags_for_one_table_are_refused(load):
    with pytest.raises(UserError, match="--label-column does not say which table"):
        load(label_column="amount")


def test_ends_that_only_their_order_tells_apart_are_refused(load):
    tables = shop_tables()
    tables["reviews"] = tables["reviews"].rename(columns={"product_id": "p", "customer_id": "c"})
    with pytest.raises(UserError, match="Say which column is the source"):
        load(tables)


def test_two_tables_with_labels_and_features_on_edges(tmp_path):
    tables = shop_tables()
    tables["reviews"] = tables["reviews"].rename(columns={"stars": "weight"})
    folder = write_shop(tmp_path, tables, None)
    files = {"nodes": str(folder / "products.csv"), "edges": str(folder / "reviews.csv")}

    def load(**chosen):
        flags = {"edge_label_column": "weight", "edge_feature_columns": "channel"} | chosen
        name = f"--nodes {files['nodes']} --edges {files['edges']}"
        return loader(tmp_path)(name, task="regression", **flags)

    with pytest.raises(UserError, match="Give --sides 2"):
        load()
    dataset = load(sides=2, time_column="day", edge_shares="80,10,10")
    assert [each.num_features for each in dataset.schema.types] == [2, 0]
    assert np.bincount(dataset.labelled_edges.split).tolist() == [0, 80, 10, 10]
    assert messages(dataset, "edge") == pairs(tables["reviews"][:80], "product_id", "customer_id")
    assert dataset.train.graph.weights is None
    with pytest.raises(UserError, match="which --edge-label-column names"):
        load(sides=2, edge_label_column="rating")
    with pytest.raises(UserError, match="a run predicts only one"):
        load(label_column="category")


def test_a_feature_of_edges_that_settles_the_label_stops_unless_it_is_known(load, tmp_path):
    tables = shop_tables()
    tables["reviews"]["stars"] = np.where(tables["reviews"].channel == "web", 1, 5)
    with pytest.raises(UserError, match=r"'channel' settles the label.* in known_columns"):
        load(tables, RATINGS)
    assert load(tables, RATINGS + 'known_columns = ["channel"]').edge_features(3).shape[1] == 2

    name = f"--edges {tmp_path}/shop/reviews.csv"
    flags = {"edge_label_column": "stars", "edge_feature_columns": "channel", "time_column": "day"}
    with pytest.raises(UserError, match=r"--edge-feature-columns, or .* --edge-known-columns"):
        loader(tmp_path)(name, sides=2, **flags)
    assert loader(tmp_path)(name, sides=2, edge_known_columns="channel", **flags).labelled_edges


def test_times_that_are_only_a_feature_get_a_note(load, capsys):
    load()
    assert "may hold times" not in capsys.readouterr().out
    load(description=TIMELESS)
    assert "nodes.order: 'day' may hold times" in capsys.readouterr().out
