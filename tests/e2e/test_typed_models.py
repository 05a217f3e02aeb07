"""The built-in models on typed tables: resuming, predicting on other tables, and refusals."""

import json

import numpy as np
import pandas as pd
import pytest
from support.data import train_alone
from support.shop import shop_tables, write_shop
from support.typed import saved, typed_graph

from runners.base.errors import UserError


def test_learned_rows_survive_a_resume_and_are_found_by_id_in_new_tables(warm):
    tables = shop_tables()
    write_shop(warm.folder / "shop", tables)
    settings = {"dtype": "float64", "method": "flx", "log_every": 2, "no_baselines": True}
    whole = train_alone(warm.folder / "shop", warm.folder / "whole", n_epochs=4, **settings)
    run = warm.folder / "run"
    train_alone(warm.folder / "shop", run, n_epochs=2, checkpoint_every=2, **settings)
    flags = "--dtype float64 --method flx --log-every 2 --no-baselines --n-hidden 8 --n-epochs 4"
    warm.halograph(f"train --dataset shop {flags} --servers 2 --resume --out run").succeeds()
    assert json.loads((run / "result.json").read_text())["loss"] == pytest.approx(whole.loss, 1e-9)
    assert np.load(run / "learned-embeddings.npy").shape == (3, 8)

    # The new region sorts first, so the others move. Its customer has no order and no review.
    newcomer = pd.DataFrame({"customer_id": [99], "age": [30], "region": ["east"]})
    tables["customers"] = pd.concat([newcomer, tables["customers"][::-1]])
    write_shop(warm.folder / "grown", tables)
    output = warm.halograph("predict run --dataset grown --servers 2 --out new").succeeds().output
    assert "1 of the 4 vertices of the type region were not in the training" in output
    logits = [np.load(folder / "logits.npy") for folder in (run, warm.folder / "new")]
    np.testing.assert_allclose(*logits, atol=1e-9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"method": name}, "one type") for name in ("pipeline", "vertex-cut", "bns", "pipegcn")),
        ({"method": "min-cover", "offload": "disk"}, "cannot --offload a typed graph"),
        ({"method": "min-cover", "model": "gat"}, "reads each neighbour's row"),
    ],
)
def test_a_method_that_cannot_says_so_before_it_starts(tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train_alone(saved(typed_graph(), tmp_path), tmp_path / "run", **settings)
