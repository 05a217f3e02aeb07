import tomllib

import pandas as pd
import pytest
from click.testing import CliRunner
from support.data import loader
from support.shop import shop_tables, write_shop

from halograph.commands.describe import describe
from runners.base.errors import UserError
from runners.datasets.described.drafting import draft


def test_the_draft_finds_ids_references_and_edges_and_can_be_read(tmp_path):
    tables = shop_tables()
    tables["orders"] = tables["orders"].rename(columns={"returned": "label"})
    tables["orders"].loc[0, "product_id"] = 77
    tables["tags"] = pd.DataFrame({"tag": ["a", "b", "a"], "product": [1, 1, 2]})
    folder = write_shop(tmp_path / "shop", tables, description=None)
    with pytest.raises(UserError, match="halograph describe"):
        loader(tmp_path)(folder)
    assert CliRunner().invoke(describe, [str(folder)]).exit_code == 0
    text = (folder / "graph.toml").read_text()
    assert '# dangling = "drop"' in text and '# time_column = "day"' in text
    schema = loader(tmp_path)(folder, dangling="drop").schema
    assert schema.types[schema.labelled_type].name == "order"
    assert schema.metadata()[1][:4] == [
        ("order", "product_id", "product"),
        ("order", "customer_id", "customer"),
        ("product", "reviews", "customer"),
        ("tag", "tags", "product"),
    ]


def test_it_never_overwrites(tmp_path):
    folder = write_shop(tmp_path, description="mine")
    assert "exists already" in str(CliRunner().invoke(describe, [str(folder)]).exception)
    assert "[nodes.order]" in CliRunner().invoke(describe, [str(folder), "--print"]).output
    assert (folder / "graph.toml").read_text() == "mine"


def test_names_stay_text(tmp_path):
    name = 'a"\n[edges.x]\\'
    table = pd.DataFrame({"id": ["x", "y", "z"], name: ["y", "x", "x"], name + "2": [1, 2, 2]})
    table.to_parquet(tmp_path / 'odd "one".parquet')
    content = tomllib.loads(draft(tmp_path))
    assert content["nodes"]['odd "one"']["references"] == {name: 'odd "one"'}
    assert "edges" not in content


def write_payments(folder, payees):
    pd.DataFrame({"id": range(1, 41)}).to_csv(folder / "accounts.csv", index=False)
    pd.DataFrame({"id": range(1, 9)}).to_csv(folder / "merchants.csv", index=False)
    payments = {"payer": range(1, 41), "payee": payees, "booked": "2024-10-08 03:03:41"}
    pd.DataFrame(payments).to_csv(folder / "payments.csv", index=False)
    return draft(folder)


def test_of_several_types_that_fit_it_takes_the_one_that_is_covered_or_none(tmp_path):
    text = write_payments(tmp_path, [*range(1, 9)] * 5)
    assert 'source = "account"\ntarget = "merchant"' in text
    assert '# time_column = "booked"' in text
    text = write_payments(tmp_path, [1, 2] * 20)
    assert '"payee" may hold ids of "account" or "merchant"' in text
    (tmp_path / "graph.toml").write_text(text)
    with pytest.raises(UserError, match=r'edges.payments.target is still "\?"'):
        loader(tmp_path)(tmp_path)


def test_a_table_that_a_column_is_called_after_beats_one_with_such_a_key(tmp_path):
    for name in ("users", "preferences"):
        pd.DataFrame({"user_id": [1, 2, 3]}).to_csv(tmp_path / f"{name}.csv", index=False)
    pd.DataFrame({"id": [7, 8], "user_id": [1, 1]}).to_csv(tmp_path / "posts.csv", index=False)
    assert tomllib.loads(draft(tmp_path))["nodes"]["post"]["references"] == {"user_id": "user"}
