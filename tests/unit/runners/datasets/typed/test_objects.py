"""Typed graphs from Python, as workers find them in the cache."""

from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from support.data import loader
from support.typed import saved, typed_graph
from torch_geometric.data import Data
from torch_geometric.transforms import ToUndirected

from halograph import api
from runners.base.errors import UserError
from runners.datasets.base.raw import TEST, TRAIN, VAL
from runners.datasets.features import Features
from runners.datasets.prepare import cut_features
from runners.graph.csr import as_ids
from runners.settings.spec import make_spec


@pytest.fixture
def load(tmp_path):
    return lambda graph, **chosen: loader(tmp_path)(saved(graph, tmp_path), **chosen)


def stored_edges(dataset, graph=None):
    """Each entry as its relation's triple, both ends within their types, and its features."""
    graph, schema, found = graph or dataset.train.graph, dataset.schema, Counter()
    targets = np.repeat(np.arange(graph.num_vertices), np.diff(graph.indptr))
    for position, (source, target) in enumerate(zip(graph.indices, targets, strict=True)):
        number = graph.relations[position]
        relation, features = schema.relations[number], dataset.edge_features(number)
        row = features[graph.edge_rows[position]].tolist() if relation.num_features else []
        ends = source - schema.starts[relation.source], target - schema.starts[relation.target]
        found[schema.edge_type(number), *ends, *row] += 1
    return found


def listed_edges(data, reverses):
    found = Counter()
    for (source, name, target), store in data.edge_items():
        rows = store.edge_attr.tolist() if "edge_attr" in store else [[]] * store.num_edges
        for (start, end), row in zip(store.edge_index.T.tolist(), rows, strict=True):
            found[(source, name, target), start, end, *row] += 1
            found[(target, f"rev_{name}", source), end, start, *row] += reverses
    return +found


@pytest.mark.parametrize("directed", [False, True])
def test_hetero_data_keeps_every_edge_feature_and_label(load, directed):
    data = typed_graph()
    dataset = load(data, directed=directed, workers=(2, 2))
    assert stored_edges(dataset) == listed_edges(data, reverses=not directed)
    assert dataset.schema.starts.tolist() == [0, 40, 100, 103]
    assert dataset.schema.type_of(np.array([0, 39, 40, 102])).tolist() == [0, 0, 1, 2]
    rows = dataset.features.rows(as_ids(np.arange(103)))
    assert np.array_equal(rows[:40, :3], data["author"].x)
    assert np.array_equal(rows[40:100], data["paper"].x)
    assert not rows[:40, 3:].any() and not rows[100:].any()
    assert np.array_equal(dataset.features.sparse_rows(as_ids(np.arange(103))).toarray(), rows)
    assert np.array_equal(dataset.features.of_type(0).rows(as_ids(np.array([7]))), rows[[7], :3])
    assert dataset.labels.tolist() == [-1] * 40 + data["paper"].y.tolist() + [-1] * 3
    assert np.array_equal(dataset.split[40:100] == VAL, data["paper"].val_mask)
    assert set(dataset.train.owners) == {0, 1, 2, 3}


def test_reverses_that_are_there_are_not_added_again(load):
    data = ToUndirected()(typed_graph())
    dataset = load(data)
    assert dataset.schema.metadata() == data.metadata()
    assert stored_edges(dataset) == listed_edges(data, reverses=False)


def test_select_and_induced_keep_the_edges_data(load):
    dataset = load(typed_graph())
    graph, members = dataset.train.graph, np.arange(103) < 100
    expected = {key: n for key, n in stored_edges(dataset).items() if "venue" not in key[0]}
    assert stored_edges(dataset, graph.induced(members)) == expected
    assert stored_edges(dataset, graph.select(as_ids(np.arange(103)))) == stored_edges(dataset)
    positions = graph.neighbours(as_ids(np.array([40]))).positions()
    assert graph.relations_at(positions).tolist() == [-1, *graph.relations[positions[1:]]]


def test_hosts_are_sent_the_rows_of_each_type(load):
    dataset = load(typed_graph(), workers=(1, 1))
    spec = make_spec(dataset="any", method="full-batch")
    shards = cut_features(dataset.prepared, spec, (1, 1), 1, dataset.cache)
    owned = as_ids(np.flatnonzero(dataset.train.owners == 1))
    sent = Features([dataset.cache.open(name) for name in shards])
    assert np.array_equal(sent.rows(owned), dataset.features.rows(owned))


def test_edge_type_keeps_its_numbers_and_repeats_without_features_merge(load):
    edges = torch.tensor([[0, 0, 0, 1], [1, 1, 1, 2]])
    data = Data(edge_index=edges, edge_type=torch.tensor([2, 2, 0, 0]), y=torch.tensor([0, 1, 0]))
    data.num_nodes = 3
    found = {(key[0][1], *key[1:]): n for key, n in stored_edges(load(data, directed=True)).items()}
    assert found == {("2", 0, 1): 1, ("0", 0, 1): 1, ("0", 1, 2): 1}
    assert [each.name for each in load(data).schema.relations][:4] == ["0", "1", "2", "rev_0"]


def test_labelled_edges_are_split_by_pair(load):
    edges = torch.randint(12, (2, 300), generator=torch.Generator().manual_seed(0))
    data = Data(edge_index=edges, edge_label=torch.arange(300) % 2, num_nodes=12)
    dataset = load(data)
    examples = dataset.labelled_edges
    assert examples.labels.tolist() == data.edge_label.tolist()
    pairs = [frozenset(pair) for pair in edges.T.tolist()]
    assert len(set(zip(pairs, examples.split, strict=True))) == len(set(pairs))
    assert set(examples.split) == {TRAIN, VAL, TEST}
    assert dataset.summary()["num_train"] == (examples.split == TRAIN).sum()


def test_mistakes_are_refused(load):
    two_labels, outside, unknown = typed_graph(), typed_graph(), typed_graph()
    two_labels["author"].y = torch.zeros(40)
    outside["paper", "in", "venue"].edge_index[1, 0] = 3
    unknown["paper", "has", "topic"].edge_index = torch.zeros(2, 1).long()
    for data, message in (
        (two_labels, "labels on 'author', 'paper'"),
        (outside, "type venue, an edge of in names vertex 3"),
        (unknown, "no type 'topic'"),
    ):
        with pytest.raises(UserError, match=message):
            load(data)
    with pytest.raises(UserError, match="--inductive does not take"):
        load(typed_graph(), inductive=True)


def test_a_runs_settings_choose_whether_edge_attr_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("HALOGRAPH_CACHE", str(tmp_path))
    edges = torch.tensor([[0, 1], [1, 2]])
    data = Data(torch.eye(3), edges, edge_attr=torch.tensor([[2.0], [3.0]]))
    graph = api.Graph(data, labels=[0, 1, 0])

    def opened(**settings):
        path = api._dataset(graph, None, api._needs_bare_edges(settings))["dataset"]
        return loader(tmp_path)(path, **settings)

    assert opened().edge_features(0).tolist() == [[2], [3]]
    assert opened().train.graph.edge_rows.tolist() == [0, 0, 1, 1]
    assert opened(weight_column="edge_attr").schema is None
    with pytest.raises(api.HalographError, match="takes no `labels`"):
        api.Graph(typed_graph(), labels=[0])


def test_a_dgl_graph_with_types(load):
    if find_spec("dgl") is None:
        pytest.skip("needs DGL")
    data = typed_graph()
    edges = {key: tuple(ends) for key, ends in data.edge_index_dict.items()}
    graph = api.import_dgl().heterograph(edges, {"author": 40, "paper": 60, "venue": 3})
    graph.nodes["paper"].data.update(feat=data["paper"].x, label=data["paper"].y)
    graph.edges["writes"].data["feat"] = data["writes"].edge_attr
    dataset = load(graph)
    assert stored_edges(dataset) == listed_edges(data, reverses=True)
    assert dataset.labels[40:100].tolist() == data["paper"].y.tolist()


def test_times_split_a_graph_without_masks(load):
    data = typed_graph()
    data["paper"].time = torch.arange(60).flip(0)
    assert not load(data).schema.is_split_by_time
    del data["paper"].train_mask, data["paper"].val_mask, data["paper"].test_mask
    dataset = load(data)
    assert dataset.split[40:100].tolist() == [TEST] * 12 + [VAL] * 12 + [TRAIN] * 36
    assert not np.isin(dataset.train.graph.indices, range(40, 64)).any()
