"""Which of the nodes' columns are the ids, the split, and no features."""

import numpy as np
import pandas as pd
import pytest
from support.data import loader

from runners.base.errors import UserError
from runners.datasets.base.raw import TEST, TRAIN, VAL

ROWS = np.arange(60)
SHUFFLED = np.random.default_rng(0).permutation(60)
NOISE = np.random.default_rng(1).normal(size=60).round(2)


@pytest.fixture
def read(tmp_path):
    def read(columns, ends="source,target", ids=ROWS, **chosen):
        nodes = pd.DataFrame(columns | {"label": ROWS // 20, "x": NOISE})
        nodes.to_csv(tmp_path / "nodes.csv", index=False)
        ring = "".join(f"{a},{b}\n" for a, b in zip(ids, np.roll(ids, 1), strict=True))
        (tmp_path / "edges.csv").write_text(f"{ends}\n{ring}")
        return loader(tmp_path)(tmp_path, **chosen)

    return read


@pytest.mark.parametrize(
    ("first", "second", "ends"),
    [
        ("", "user_id", "follower,followee"),
        ("Unnamed: 0", "user", "source,target"),
        ("index", "userId", "source,target"),
        ("id", "user_id", "from_user_id,to_user_id"),
    ],
)
def test_two_columns_that_fit_the_edges_stop_the_run(read, first, second, ends):
    columns = {first: ROWS, second: SHUFFLED}
    with pytest.raises(UserError, match=f"both have the ids .* --id-column '{second}'"):
        read(columns, ends)
    dataset = read(columns, ends, id_column=second)
    assert dataset.id_texts.strings() == list(map(str, SHUFFLED))
    assert dataset.feature_names() == ["x"]


@pytest.mark.parametrize(
    ("columns", "ids"),
    [
        ({"paper_id": SHUFFLED}, SHUFFLED),
        ({"accountId": SHUFFLED, "branch_id": ROWS % 3}, SHUFFLED),
        ({"": ROWS, "user_id": SHUFFLED + 100}, SHUFFLED + 100),
        ({"paper_id": SHUFFLED, "name": ["Ann", "Bo"] * 30}, SHUFFLED),
        ({"": ROWS, "user_id": SHUFFLED + 100}, ROWS),
        ({"": ROWS, "user_id": ROWS}, ROWS),
        ({"id": ROWS, "rank": SHUFFLED}, ROWS),
    ],
)
def test_the_only_column_that_fits_the_edges_needs_no_flag(read, columns, ids):
    assert read(columns, ids=ids).id_texts.strings() == list(map(str, ids))


@pytest.mark.parametrize(
    ("name", "values"), [("index", ROWS), ("n", ROWS + 1), ("level_0", 3 * SHUFFLED)]
)
def test_row_numbers_are_no_feature_unless_they_are_named(read, name, values):
    columns = {"id": SHUFFLED, name: values}
    assert read(columns).feature_names() == ["x"]
    assert read(columns, feature_columns=f"{name},x").feature_names() == [name, "x"]


def test_other_numbers_that_run_through_the_classes_stop_the_run(read):
    with pytest.raises(UserError, match="'ticket' settles the label"):
        read({"id": ROWS, "ticket": 1000 + 7 * np.roll(ROWS, 20)})


@pytest.mark.parametrize(
    ("columns", "marked", "unmarked"),
    [
        ({"is_test": ROWS % 4 == 0}, TEST, TRAIN),
        ({"holdout": 1 * (ROWS % 4 == 0)}, TEST, TRAIN),
        ({"inTrain": ROWS % 4 == 0}, TRAIN, TEST),
        ({"role": np.where(ROWS % 4 == 0, "test", "train")}, TEST, TRAIN),
        ({"is_train": ROWS % 4 != 0, "is_val": ROWS % 4 == 0}, VAL, TRAIN),
    ],
)
def test_a_column_that_may_be_the_split_is_not_ignored(read, columns, marked, unmarked):
    choice, columns = ",".join(columns), {"id": ROWS} | columns
    for chosen in ({}, {"feature_columns": "x"}):
        with pytest.raises(UserError, match=f"give --split-column '{choice}'"):
            read(columns, **chosen)
    dataset = read(columns, split_column=choice)
    assert dataset.split.tolist() == np.where(ROWS % 4 == 0, marked, unmarked).tolist()
    assert dataset.feature_names() == ["x"]
    assert not read(columns, split_column="none").has_given_split


def test_features_that_only_sound_like_a_split_need_no_flag(read):
    columns = {"test_score": ROWS % 5, "is_valid": ROWS % 2, "mode": ["train", "bus"] * 30}
    assert len(read({"id": ROWS} | columns).feature_names()) == 5


def test_a_usual_split_can_be_turned_off(read):
    dataset = read({"id": ROWS, "split": ["train", "test"] * 30}, split_column="none")
    assert not dataset.has_given_split and dataset.feature_names() == ["x"]
