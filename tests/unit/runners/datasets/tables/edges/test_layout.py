"""Tables that are no plain list of edges, and ids that are spelled in several ways."""

import numpy as np
import pytest
from support.edge_tables import as_names, as_text, named_pairs, random_pairs

from runners.base.errors import UserError

PAIRS = random_pairs()
NODES = as_text([(vertex, "xy"[vertex % 2]) for vertex in range(40)], "id,label")
MATRIX = [[int((a, b) in PAIRS) for b in range(40)] for a in range(40)]
NEIGHBOURS = [[a, *(b for source, b in PAIRS if source == a)] for a in range(40)]


@pytest.mark.parametrize("nodes", [None, NODES], ids=["alone", "with nodes"])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (MATRIX, "40 columns, of which most would go unused. If it is an adjacency matrix"),
        (list(zip(*PAIRS, strict=True)), "transpose it"),
        ([(a, "likes", b) for a, b in PAIRS], "triples .* --source-column 1 --target-column 3"),
        ([(a, 1 + a % 3, b) for a, b in PAIRS], "triples"),
        ([(n, *pair) for n, pair in enumerate(PAIRS)], "index. .* --source-column 2"),
        ([(3 * n, *pair) for n, pair in enumerate(PAIRS)], "third column also holds ids"),
        ([row for row in NEIGHBOURS if 1 < len(row) < 7], "adjacency list"),
        ([(120,), *PAIRS], "counts the rows, as in OpenKE's files"),
        ([(a, a) for a, _ in PAIRS], "120 of its 120 rows join a vertex to itself"),
    ],
    ids=[
        "matrix",
        "transposed",
        "triples",
        "numbered triples",
        "index",
        "filtered index",
        "adjacency list",
        "count",
        "loops",
    ],
)
def test_what_is_no_list_of_edges_is_refused(read, rows, nodes, message):
    with pytest.raises(UserError, match=message):
        read(as_text(rows), nodes)


def test_a_line_with_the_graphs_size_is_no_edge(read):
    with pytest.raises(
        UserError, match="line 1: this looks like the numbers of vertices and edges"
    ):
        read(as_text([(40, 120), *PAIRS], delimiter=" "))


def test_naming_the_ends_settles_the_layout(read):
    triples = read(as_text([(a, "likes", b) for a, b in PAIRS]), source="1", target="3")
    assert (named_pairs(triples), len(triples.ids)) == (as_names(PAIRS), 40)
    wide = read(as_text([(*pair, *"abcde") for pair in PAIRS]), source="1", target="2")
    assert named_pairs(wide) == as_names(PAIRS)


@pytest.mark.parametrize("nodes", [None, NODES], ids=["alone", "with nodes"])
@pytest.mark.parametrize("form", ["{},{:.1f}", "{:.18e} {:.18e}", "{:f},{:f}"])
def test_ids_that_were_saved_as_floats(read, nodes, form):
    raw = read("".join(form.format(*pair) + "\n" for pair in PAIRS), nodes)
    assert (named_pairs(raw), len(raw.ids)) == (as_names(PAIRS), 40)


def test_integers_find_nodes_that_were_saved_as_floats(read):
    raw = read("source,target\n1,2\n", "id\n2.0\n1.0\n")
    assert named_pairs(raw) == [("1.0", "2.0")]
    added = read("source,target\n1,7\n7.0,2\n", "id\n1\n2\n", dangling="add")
    assert added.ids.strings() == ["1", "2", "7"]


@pytest.mark.parametrize(
    "ids", [("007", "7"), ("1.0", "1", "1.5"), ("1.000", "1"), ("1e5", "100000")]
)
def test_other_spellings_stay_apart(read, ids):
    raw = read(as_text(zip(ids, np.roll(ids, 1), strict=True), "source,target"))
    assert raw.ids.strings() == sorted(ids)


def test_ids_that_lost_digits_are_refused(read):
    assert read("source,target\n1e+05,100000\n7,100000\n").ids.strings() == ["100000", "7"]
    with pytest.raises(UserError, match=r"'1.23457E\+11' has lost its last digits"):
        read("source,target\n1.23457E+11,7\n")


def test_na_is_an_id_or_a_gap(read):
    assert read("source,target\nNA,ZA\nDE,NA\n").ids.strings() == ["DE", "NA", "ZA"]
    text = "source,target\nann,bob\nNA,ann\nbob,cy\n"
    with pytest.raises(UserError, match="line 3: the source 'NA' could be a gap or an id"):
        read(text)
    assert named_pairs(read(text, dangling="add"))[1] == ("NA", "ann")
    assert named_pairs(read(text, dangling="drop")) == [("ann", "bob"), ("bob", "cy")]


@pytest.mark.parametrize("gap", ["n/a", "#DIV/0!", "-", "None"])
def test_a_gap_does_not_become_a_hub(read, gap):
    with pytest.raises(UserError, match="could be a gap or an id"):
        read(as_text([*PAIRS, (3, gap), (4, gap)], "source,target"))


def test_ids_that_look_alike(read):
    with pytest.raises(UserError, match="in two spellings"):
        read("source,target\nJos\xe9,ann\nJose\u0301,bob\n")
    assert "such as 'JO', 'jo'" in read("source,target\njo,ann\nJO,bob\n").notes[0]
