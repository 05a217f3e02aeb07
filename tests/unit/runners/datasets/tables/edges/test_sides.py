"""Sources and targets that are two kinds of thing."""

import random

import numpy as np
import pytest
from support.data import all_features, loader
from support.edge_tables import as_names, as_text, named_pairs, random_pairs, read_files

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen
from runners.datasets.tables.pairs import read_pairs

# 60 users and 25 films, each numbered from 0.
RATINGS = [(user, film) for user in range(60) for film in random.Random(user).sample(range(25), 4)]


def assert_is_two_sided(raw):
    assert named_pairs(raw) == as_names(RATINGS)
    assert np.bincount(raw.sides).tolist() == [60, 25]
    assert not raw.sides[raw.sources].any() and raw.sides[raw.targets].all()


@pytest.mark.parametrize("header", ["author,paper", "source,target", None])
def test_ids_on_both_sides_need_the_flag(read, header):
    text = as_text(RATINGS, header, ",")
    with pytest.raises(UserError, match=r"on both sides. Give --sides 2 .* --sides 1"):
        read(text)
    assert_is_two_sided(read(text, sides=2))
    one_side = read(text, sides=1)
    assert (len(one_side.ids), one_side.sides) == (60, None)


@pytest.mark.parametrize(
    "header",
    ["user,friend", "from_user,toUser", "protein1,protein2", "drug_a,drug_b", "p,q", "payer,payee"],
)
def test_columns_of_one_kind_need_no_flag(read, header):
    assert len(read(as_text(random_pairs(), header)).ids) == 40


def test_edges_in_both_directions_have_one_side(read):
    pairs = random_pairs()
    assert len(read(as_text([*pairs, *(pair[::-1] for pair in pairs)], "gene,tf")).ids) == 40


def test_konect_says_that_it_is_bipartite(read):
    assert_is_two_sided(read(as_text(RATINGS, "% bip unweighted", " ")))


def test_the_nodes_may_list_one_side(read, tmp_path):
    text = as_text(RATINGS, "user,film_id")
    films = as_text([(film, "xy"[film % 2]) for film in range(25)], "id,label")
    with pytest.raises(UserError, match="unlike columns 'user', 'film_id'"):
        read(text, films, task=None, dangling="add")
    with pytest.raises(UserError, match="can list only one of them"):
        read(text, films, sides=2)
    raw = read(text, films.replace("id", "film"), task=None, sides=2, id="film")
    assert_is_two_sided(raw)
    assert (raw.labels >= 0).tolist() == (raw.sides == 1).tolist()

    (tmp_path / "words.json").write_text(
        str({f"{film}": [1] for film in range(25)}).replace("'", '"')
    )
    raw = read_files(
        tmp_path, "--nodes nodes.csv --edges edges.csv --features words.json", sides=2, id="film"
    )
    assert raw.features.sum(axis=1).tolist() == raw.sides.tolist()


def test_the_nodes_may_list_both_sides(read):
    raw = read("source,target\nu1,i1\nu2,i1\n", "id\ni1\nu1\nnew\nu2\n", sides=2)
    assert raw.sides.tolist() == [1, 0, 2, 0]


def test_pairs_are_looked_up_on_their_sides(read, tmp_path):
    raw = read(as_text(RATINGS, "user,film"), sides=2)
    pairs = read_pairs(tmp_path / "edges.csv", raw.ids, 85, Chosen(), raw.sides, raw.end_names)
    np.testing.assert_equal(pairs, [raw.sources, raw.targets])


@pytest.mark.parametrize("header", ["userId,movieId", "user,item"])
def test_users_and_items_need_no_flag(read, header):
    assert_is_two_sided(read(as_text(RATINGS, header)))
    assert read(as_text(RATINGS, header), sides=1).sides is None
    assert named_pairs(read(f"{header}\nu1,m1\nu2,m1\n")) == [("u1", "m1"), ("u2", "m1")]


def test_a_user_and_a_film_with_one_id_get_different_features(tmp_path):
    (tmp_path / "edges.csv").write_text(as_text(RATINGS, "user,film"))
    dataset = loader(tmp_path)(f"--edges {tmp_path}/edges.csv", task="link", model="gcn")
    assert len(np.unique(all_features(dataset)[:, 1:], axis=0)) == 85
