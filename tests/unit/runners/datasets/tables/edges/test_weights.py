"""The edges' weights and directions."""

from functools import partial

import numpy as np
import pytest
from scipy import sparse
from support.data import loader
from support.edge_tables import as_text, random_pairs

from runners.base.errors import UserError

PAIRS = random_pairs()


def with_third(values):
    return as_text([(*pair, value) for pair, value in zip(PAIRS, values, strict=True)])


@pytest.mark.parametrize(
    ("values", "doubt"),
    [
        *(
            ([first + 3 * (row % 9) for row in range(120)], "looks like times")
            for first in (1600089786, 1289241911.5, 1600089786000, 20240101)
        ),
        ([1990 + row % 7 for row in range(120)], "looks like years"),
        ([45000 + row % 7 for row in range(120)], "spreadsheet's dates"),
        (range(101, 221), "only rises"),
        ([row % 3 for row in range(120)], "zeros, which as weights remove 40"),
    ],
)
def test_a_third_column_that_may_be_no_weights_is_refused(read, values, doubt):
    with pytest.raises(UserError, match=f"{doubt}.* --weight-column none"):
        read(with_third(values), task=None)
    assert read(with_third(values), task=None, weight="none").weights is None
    assert read(with_third(values), task=None, weight="3").weights.max() == np.float32(max(values))


@pytest.mark.parametrize("step", [0.5, 1])
def test_ordinary_weights_need_no_flag(read, step):
    values = [step * (1 + row % 7) for row in range(120)]
    assert read(with_third(values)).weights.tolist() == values


@pytest.mark.parametrize("gap", ["NA", ""])
def test_a_gap_in_the_first_weight_does_not_drop_the_others(read, gap):
    with pytest.raises(UserError, match="line 2: the third column has a number, unlike"):
        read(with_third([gap, *[2] * 119]))
    assert read(with_third(["friend"] * 120)).weights is None


def test_the_weight_column_can_be_chosen(read):
    def weights(text, column=None):
        found = read(text, "id\nn0\nn1\nn2\nn3\n", task=None, weight=column).weights
        return found if found is None else found.tolist()

    named = "source,target,weight,Count\nn0,n1,2,3\n"
    assert (weights(named), weights(named, "count"), weights(named, "none")) == ([2], [3], None)
    assert weights("n0 n1 2 5\n", "4") == [5]
    dicts = (
        "n0 n1 {}\nn1 n2 {'to': \"it's\", 'weight': 0.5}\nn2 n3 {'weight': np.int64(4), 'w': 3}\n"
    )
    assert weights(dicts) == [1, 0.5, 4] and weights(dicts, "w") == [1, 1, 3]
    assert weights("n0 n1 {'weight': 2.0}\n") == [2]
    assert weights("n0 n1 {}\nn0 n1 {}\n") is None
    for text, column, message in (
        (named, "cost", "no column 'cost'"),
        (named, "source", "a column of ids"),
        ("n0 n1 2\n", "4", "no header, and 3 columns"),
        (dicts, "cost", "no edge has the attribute 'cost'"),
    ):
        with pytest.raises(UserError, match=message):
            weights(text, column)


def test_weights_that_remove_most_edges_must_be_chosen(tmp_path):
    rows = [(*pair, int(row < 40)) for row, pair in enumerate(PAIRS)]
    (tmp_path / "edges.csv").write_text(as_text(rows, "source,target,weight"))
    load = partial(loader(tmp_path), f"--edges {tmp_path}/edges.csv", task="link")
    with pytest.raises(UserError, match=r"80 of its 120 edges weigh 0.* --weight-column"):
        load()
    assert load(weight_column="weight").links.known().shape[1] == 40
    assert load(weight_column="none").links.known().shape[1] == 120


GEPHI = "Source,Target,Type,Weight\na,b,Undirected,2\nb,a,Undirected,3\nb,c,{},4\n"


@pytest.mark.parametrize(
    ("text", "directed", "expected"),
    [
        ("% sym weighted\na b 2\nb a 3\nb c 4\n", True, [[0, 5, 0], [5, 0, 4], [0, 4, 0]]),
        ("% sym weighted\na b 2\nb a 3\nb c 4\n", False, [[0, 5, 0], [5, 0, 4], [0, 4, 0]]),
        ("% asym weighted\na b 2\nb a 3\nb c 4\n", True, [[0, 3, 0], [2, 0, 0], [0, 4, 0]]),
        (GEPHI.format("Undirected"), True, [[0, 5, 0], [5, 0, 4], [0, 4, 0]]),
        (GEPHI.format("Directed"), True, [[0, 5, 0], [5, 0, 0], [0, 4, 0]]),
    ],
)
def test_a_file_that_says_it_is_undirected_is(tmp_path, text, directed, expected):
    (tmp_path / "edges.txt").write_text(text)
    (tmp_path / "nodes.csv").write_text("id\na\nb\nc\n")
    graph = loader(tmp_path)(tmp_path, for_training=False, directed=directed).train.graph
    matrix = sparse.csr_array((graph.weights, graph.indices, graph.indptr), (3, 3))
    assert matrix.toarray().tolist() == expected
