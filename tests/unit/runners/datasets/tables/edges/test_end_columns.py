"""Which columns are the ends: in the edges of a training, of a prediction, and in its pairs."""

import pytest
from support.data import loader
from support.edge_tables import as_names, as_text, named_pairs, random_pairs

from runners.base.errors import UserError
from runners.datasets.base.columns import Chosen
from runners.datasets.tables.pairs import read_pairs
from runners.settings.spec import make_spec

PAIRS = random_pairs()


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("userId,movieId,rating", "{0},{1},5"),
        ("id,user_id,item_id,rating", "{2},{0},{1},5"),
        ("paper_id,cited_id", "{0},{1}"),
        ("cited,paper", "{1},{0}"),
        ("paper_id,venue,cited_id", "{0},x,{1}"),
    ],
)
def test_the_only_two_ids_are_the_ends(read, header, row):
    rows = [[row.format(*pair, number)] for number, pair in enumerate(PAIRS)]
    assert named_pairs(read(as_text(rows, header), sides=1)) == as_names(PAIRS)


@pytest.mark.parametrize(
    "header", ["order_id,user_id,product", "a_id,b_id,c_id", "source,weight,note"]
)
def test_other_ids_need_the_flags(read, header):
    rows = [(number + 100, *pair) for number, pair in enumerate(PAIRS)]
    with pytest.raises(UserError, match="--source-column and --target-column"):
        read(as_text(rows, header), sides=2)


@pytest.fixture
def ratings(tmp_path):
    def load(header, **chosen):
        (tmp_path / "ratings.csv").write_text(as_text(PAIRS, header))
        dataset = f"--edges {tmp_path}/ratings.csv"
        return loader(tmp_path)(dataset, task="link", sides=2, **chosen)

    return load


def test_pairs_are_read_by_their_names_and_not_by_position(read, tmp_path):
    raw, path = read(as_text(PAIRS, "userId,movieId"), sides=2), tmp_path / "pairs.csv"

    def pairs(text):
        path.write_text(text)
        return read_pairs(path, raw.ids, len(raw.ids), Chosen(), raw.sides, raw.end_names).tolist()

    expected = pairs("source,target\n5,7\n")
    for text in ("movieId,userId\n7,5\n", "movie,user\n7,5\n", "user,movie\n5,7\n", "5,7\n"):
        assert pairs(text) == expected
    with pytest.raises(UserError, match="either of the columns 'film', 'viewer'"):
        pairs("film,viewer\n7,5\n")


def test_a_prediction_refuses_edges_whose_columns_changed_places(ratings):
    trained, spec = ratings("userId,movieId").summary(), make_spec(dataset="g")
    ratings("user,movie").check_ends(trained, spec)
    with pytest.raises(UserError, match="--source-column 'userId' --target-column 'movieId'"):
        ratings("movieId,userId").check_ends(trained, spec)
