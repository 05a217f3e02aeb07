"""The first lines of a table of edges: a header, an edge, a comment, or a stop."""

import pandas as pd
import pytest
from support.edge_tables import as_names, as_text, named_pairs, random_pairs

from runners.base.errors import UserError

PAIRS = random_pairs()
WORDS = ["a", "b", "#a", "#c", "head", "tail", "from", "to", "source", "target"]
NAMES = [
    (f"{chr(97 + a // 9)}x{chr(97 + a % 9)}", f"{chr(97 + b // 9)}x{chr(97 + b % 9)}")
    for a, b in PAIRS
]


def nodes(ids, header="id,label"):
    return as_text([(name, "x") for name in ids], header)


@pytest.mark.parametrize(
    ("ending", "text", "expected"),
    [
        ("txt", "#a b\n# a b\n#b a\n#c #a\n## end\n", "#a>b #c>#a"),
        ("csv", "#target,source\n#a,b\n# note\na,b\n", "b>#a b>a"),
        ("txt", "head tail\na b\n", "head>tail a>b"),
        ("txt", "a b\nfrom to\nb a\n", "a>b from>to b>a"),
        ("txt", "# from to\nhead tail\na b\n", "head>tail a>b"),
        ("csv", "source_id,target_id\nsource,target\n", "source>target"),
        ("csv", "source,target\na,b\n", "a>b"),
        ("csv", "to,from,weight\na,b,2\n", "b>a"),
        ("csv", "to,from,1\na,b,2\n", "to>from a>b"),
    ],
)
def test_a_line_of_known_ids_is_an_edge(read, ending, text, expected):
    raw = read(text, nodes(WORDS), f"edges.{ending}")
    assert " ".join(map(">".join, named_pairs(raw))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("head,tail\na,b\n", "could be a header or an edge"),
        ("source target\na b\n", "could be a header or an edge"),
        ("a,b\nsrc,dst\nb,a\n", "line 1 looks like an edge, but line 2"),
        ("a and b\nsrc dst\nb a\n", "line 1 looks like an edge, but line 2"),
        ("a,b\nb,a\nsrc,dst\nb,a\n", "line 3: the source 'src' is not an id"),
        ("a,b\n#a,gone\n", "the target 'gone' is not an id"),
        ("a,b\n#gone,a\n", "the source '#gone' is not an id"),
        ("#kind,src,dst\n#x,#x,b\nz,a,b\n", "could be a row or a comment"),
    ],
)
def test_an_edge_is_never_dropped(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text, nodes(WORDS))


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (nodes(["a", "b", "#c"], "# id,label"), {}, "could be a row or a comment"),
        (",label,a\nc,x,1\nname,y,2\na,x,3\nb,y,4\n", {}, "could each be the header"),
        ("first,x,1\nname,y,2\na,x,3\nb,y,4\n", {}, "the lines above it look like rows"),
        ("0,1,2\na,x,1\nb,y,2\n", {"id": "1", "label": "2"}, "only counts the columns"),
    ],
)
def test_a_vertex_is_never_dropped_or_made_up(read, text, flags, message):
    with pytest.raises(UserError, match=message):
        read("a b\n", text, **flags)


@pytest.mark.parametrize("listed", [None, nodes(range(40))], ids=["alone", "with nodes"])
def test_the_header_that_pandas_makes_up_is_no_edge(read, listed):
    frame = pd.DataFrame(PAIRS)
    text = frame.to_csv(index=False)
    with pytest.raises(
        UserError, match=r"line 1: .* pandas .* --source-column 0 --target-column 1"
    ):
        read(text, listed)
    assert named_pairs(read(text, listed, source="0", target="1")) == as_names(PAIRS)
    assert named_pairs(read(text, listed, source="1", target="2")) == as_names([(0, 1), *PAIRS])
    assert named_pairs(read(frame.to_csv(), listed)) == as_names(PAIRS)
    assert len(read(text + "1,0\n", listed).sources) == len(PAIRS) + 2
    assert len(read("# SNAP\n" + text, listed).sources) == len(PAIRS) + 1


@pytest.mark.parametrize("flags", [{}, {"source": "2", "target": "3"}])
def test_an_index_and_an_unusual_header_are_no_vertices(read, flags):
    raw = read(pd.DataFrame(PAIRS, columns=["user", "friend"]).to_csv(), **flags)
    assert (named_pairs(raw), len(raw.ids)) == (as_names(PAIRS), 40)


def test_a_stored_run_keeps_the_vertices_of_a_header_that_it_took_for_an_edge(read):
    assert len(read(as_text(PAIRS, "user,friend"), is_stored_run=True).ids) == 42


def test_an_unusual_header_above_words(read):
    text = as_text(NAMES, "user,friend")
    for flags in ({}, {"source": "1", "target": "2"}):
        with pytest.raises(UserError, match="'user', 'friend' are in no other edge"):
            read(text, **flags)
    assert named_pairs(read(text, source="user", target="friend")) == NAMES
    assert len(read(as_text(NAMES, "ann,bob"), source="1", target="2").ids) == 42
    numbered = [(f"p{a}", f"p{b}") for a, b in PAIRS]
    assert named_pairs(read(as_text(numbered, "user,friend"))) == numbered
    assert len(read(as_text(numbered, "p98,p99")).ids) == 42


def test_a_recommenders_header_is_shown_as_it_is(read):
    text = as_text([(*pair, 5, 1) for pair in PAIRS], "user_id,page_id,rating,timestamp")
    with pytest.raises(UserError, match=r"unlike columns 'user_id', 'page_id', .* --sides 2"):
        read(text, time="timestamp")
    with pytest.raises(UserError, match="no header, so --time-column takes a column's number"):
        read(as_text([(*pair, 5) for pair in PAIRS]), time="timestamp")


def test_jodies_list_of_features_has_one_name(read):
    header = "user_id,item_id,timestamp,comma_separated_list_of_features"
    rows = [(*pair, time, 0.5, -1.5, 2) for time, pair in enumerate(PAIRS)]
    raw = read(as_text(rows, header), source="user_id", target="item_id", sides=2)
    assert (named_pairs(raw), raw.edge_times.tolist()) == (as_names(PAIRS), list(range(120)))
