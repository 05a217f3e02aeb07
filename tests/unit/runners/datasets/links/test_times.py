"""Each user's latest edges are held out, from a table that needs no flag for its ends or sides."""

import numpy as np
import pandas as pd
import pytest
from support.data import loader

from runners.base.errors import UserError
from runners.datasets.base.raw import TEST, VAL


def test_each_user_keeps_the_earliest_edges(tmp_path):
    rows = [(user, item, 100 * user + item) for user in range(5) for item in range(3, 13)]
    rows += [(5, item, 0) for item in range(13, 17)]  # Of one time.
    rows += [(0, 3, 99)]  # A late repeat.
    table = pd.DataFrame(rows, columns=["user", "artist", "timestamp"]).assign(weight=1)
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "edges.csv", index=False)
    settings = {"task": "link", "edge_shares": "70,10,20", "time_split": "per-user"}
    dataset = loader(tmp_path)(f"--edges {tmp_path / 'edges.csv'}", **settings)
    ids = np.array(dataset.id_texts.strings(), int)
    for role, items in ((VAL, [10]), (TEST, [11, 12])):
        found = sorted(ids[dataset.links.held_out[role].pairs].T.tolist())
        assert found == [[user, item] for user in range(5) for item in items]
    assert dataset.train.graph.weights is None and dataset.train.graph.num_edges == 2 * 39
    with pytest.raises(UserError, match=r"per-user needs.*--time-column"):
        loader(tmp_path)(f"--edges {tmp_path / 'edges.csv'}", **settings, time_column="none")
