"""A column that gives the label away, and a row of totals, stop a training."""

import numpy as np
import pandas as pd
import pytest
from support.data import loader

from runners.base.errors import UserError

ROWS = np.arange(60)
CLASSES = ROWS % 3
NOISE = np.random.default_rng(0).normal(size=60).round(2)


@pytest.fixture
def read(tmp_path):
    def read(columns, last_row="", edges="", **chosen):
        nodes = {"id": ROWS, "label": np.take(["a", "b", "c"], CLASSES), "x": NOISE} | columns
        (tmp_path / "nodes.csv").write_text(pd.DataFrame(nodes).to_csv(index=False) + last_row)
        ring = "".join(f"{row},{(row + 1) % 60}\n" for row in ROWS)
        (tmp_path / "edges.csv").write_text("source,target\n" + ring + edges)
        return loader(tmp_path)(tmp_path, **chosen)

    return read


@pytest.mark.parametrize(
    "copy",
    [
        CLASSES,
        np.take([0.5, -3, 1e3], CLASSES),
        np.take(["x", "y", "z"], CLASSES),
        np.where(ROWS % 7 == 0, np.nan, CLASSES),
        ROWS % 6,
        CLASSES == 1,
        np.where(CLASSES == 2, NOISE, np.nan),
    ],
    ids=["code", "number", "word", "with gaps", "finer", "one class", "presence"],
)
def test_a_column_that_settles_the_label_must_be_named(read, copy):
    for chosen in ({}, {"feature_columns": "*"}):
        with pytest.raises(UserError, match=r"column 'copy' settles .* --feature-columns"):
            read({"copy": copy}, **chosen)
    assert read({"copy": copy}, feature_columns="x").feature_names() == ["x"]
    assert len(read({"copy": copy}, feature_columns="x,copy").feature_names()) > 1
    assert not read({"copy": copy}, ignore_features=True, learned_embeddings=4).warnings


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ({"label": NOISE + 5, "copy": NOISE + 5}, {"task": "regression"}),
        ({"label": ROWS**2, "copy": np.log1p(ROWS)}, {"label_bins": 3}),
        ({"label": ROWS % 2, "t": ROWS < 20, "copy": ROWS < 20}, {"label_column": "label,t"}),
    ],
)
def test_so_must_a_copy_of_another_kind_of_label(read, columns, chosen):
    with pytest.raises(UserError, match="column 'copy' settles"):
        read(columns, **chosen)


@pytest.mark.parametrize(
    "columns",
    [
        {"good": 10 * CLASSES + NOISE},
        {"row": ROWS, "constant": 1},
        {"label": ROWS == 5, "outlier": 1 + 9 * (ROWS == 5), "split": "train"},
    ],
)
def test_a_good_feature_or_a_coincidence_needs_no_flag(read, columns):
    assert read(columns).feature_names()[-1] in columns


@pytest.mark.parametrize("row", ["Total,,", "Grand total:,,3", f"Summe,,{NOISE.sum():.2f}"])
def test_a_row_of_totals_is_no_vertex(read, row):
    with pytest.raises(UserError, match="looks like a row of totals"):
        read({}, row)
    with pytest.raises(UserError, match="looks like a row of totals"):
        read({}, row, edges="0,new\n", dangling="add")


def test_a_last_row_that_has_an_edge_or_sums_nothing_up_is_a_vertex(read):
    assert len(read({}, "total,a,1", edges="0,total\n").labels) == 61
    assert len(read({}, "lonely,a,1").labels) == 61
