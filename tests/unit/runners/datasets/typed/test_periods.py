"""What is held out shapes neither the training nor the predictions of other rows."""

import numpy as np
import pandas as pd
import pytest
from support.data import train_alone
from support.shop import SHOP, shop_tables, write_shop


@pytest.fixture
def train(tmp_path, monkeypatch):
    """The losses, and the orders' outputs."""
    monkeypatch.setenv("HALOGRAPH_CACHE", str(tmp_path / "cache"))

    def train(name, tables, description=SHOP, **chosen):
        folder = write_shop(tmp_path / name, tables, description)
        settings = {"dtype": "float64", "no_baselines": True, "n_layers": 3} | chosen
        record = train_alone(folder, folder / "run", **settings)
        return record.loss, np.load(folder / "run/logits.npy")

    return train


@pytest.mark.parametrize(
    "chosen", [{}, {"model": "gcn"}, {"method": "bulk-sampling", "batch_size": 32}], ids=str
)
def test_a_row_of_the_test_period_changes_only_its_own_prediction(train, chosen):
    losses, outputs = train("before", shop_tables(), **chosen)
    tables = shop_tables()
    orders, reviews = tables["orders"], tables["reviews"]
    orders.loc[90, ["amount", "customer_id"]] = 1e6, (orders.customer_id[90] + 1) % 15
    reviews.loc[85, ["stars", "channel"]] = -50, "phone"
    tables["reviews"] = pd.concat([reviews.drop(95), reviews[99:]])
    changed_losses, changed = train("after", tables, **chosen)
    assert changed_losses == losses
    assert np.flatnonzero((changed != outputs).any(axis=1)).tolist() == [90]


def test_a_row_of_the_training_period_does_change_the_loss(train):
    tables = shop_tables()
    tables["reviews"].loc[59, "stars"] += 1
    assert train("after", tables)[0] != train("before", shop_tables())[0]


def test_a_new_id_in_the_test_period_changes_no_loss(train):
    without_file = SHOP.replace('[nodes.product]\nfile = "products.csv"\n', "") + "[nodes.product]"
    tables = shop_tables()
    tables["reviews"].loc[90, "product_id"] = 10  # As text, it sorts among the first.
    assert train("after", tables, without_file)[0] == train("before", None, without_file)[0]


@pytest.mark.parametrize("description", [SHOP, SHOP.replace('time_column = "day"\n', "")])
def test_test_labels_change_nothing(train, tmp_path, description):
    losses, outputs = train("before", shop_tables(), description)
    is_test = pd.read_csv(tmp_path / "before/run/predictions.csv").split == "test"
    tables = shop_tables()
    tables["orders"].loc[is_test, "returned"] = "yes"
    changed_losses, changed = train("after", tables, description)
    assert changed_losses == losses and np.array_equal(changed, outputs)
