"""A graph from Python keeps its own test pairs, and the split or the times of its edges."""

import numpy as np
import pytest
import torch
from support.data import loader
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit
from torch_geometric.utils import remove_self_loops, to_undirected

from runners.base.errors import UserError
from runners.datasets.base.raw import TEST, VAL
from runners.datasets.in_memory import save_graph

RING = torch.stack([torch.arange(41), (torch.arange(41) + 1) % 41])


@pytest.fixture
def links_of(tmp_path):
    return lambda data: loader(tmp_path)(save_graph(data, tmp_path)[0], task="link").links


def as_set(pairs):
    return set(map(frozenset, pairs.T.tolist()))


def link_split(is_two_sided=False, **options):
    seed_everything(0)
    edges = torch.randint(30, (2, 200)) + torch.tensor([[0], [30 * is_two_sided]])
    data = Data(edge_index=to_undirected(remove_self_loops(edges)[0]), num_nodes=60)
    return RandomLinkSplit(0.1, 0.2, **{"is_undirected": True} | options)(data)


@pytest.mark.parametrize("options", [{}, {"split_labels": True}, {"is_undirected": False}], ids=str)
def test_the_pairs_of_random_link_split_are_the_test(links_of, options):
    data = link_split(**options)[2]
    if "split_labels" in options:
        edges, negatives = data.pos_edge_label_index, data.neg_edge_label_index
    else:
        edges, negatives = (data.edge_label_index[:, data.edge_label == label] for label in (1, 0))
    links = links_of(data)
    test, val = links.held_out[TEST], links.held_out[VAL]
    assert (as_set(test.pairs), as_set(test.negatives)) == (as_set(edges), as_set(negatives))
    assert val.pairs.size and not as_set(val.pairs) & as_set(links.train)
    assert as_set(links.train) | as_set(val.pairs) == as_set(data.edge_index) - as_set(edges)


def test_its_training_graph_is_refused(links_of):
    with pytest.raises(UserError, match="RandomLinkSplit returns, pass the last"):
        links_of(link_split()[0])


def test_its_negatives_within_a_side_are_drawn_anew(links_of):
    sources, targets = links_of(link_split(is_two_sided=True)[2]).held_out[TEST].negatives
    assert sources.max() < 30 <= targets.min()


@pytest.mark.parametrize(
    "more",
    [
        {"edge_time": torch.arange(41)},
        {"time": torch.arange(41.0)},
        {"edge_train_mask": torch.arange(41) < 37, "edge_test_mask": torch.arange(41) >= 37},
    ],
    ids=["edge_time", "time", "masks"],
)
def test_times_and_masks_of_edges_split_them(links_of, more):
    links = links_of(Data(edge_index=RING, num_nodes=50, **more))
    assert as_set(links.held_out[TEST].pairs) == as_set(np.asarray(RING[:, 37:]))
