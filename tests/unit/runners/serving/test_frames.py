"""A caller's table, as read by `halograph.load` and by an exported model."""

import io

import numpy as np
import pandas as pd
import pytest

from runners.base.errors import UserError
from runners.formats.encoding import Encoding
from runners.serving.frames import Frame
from runners.serving.standalone.columns import encode_table


def encoding(*values):
    return {"format_version": 1, "columns": [{"kind": "category", "name": "c", "values": values}]}


def loaded(table, stored, width):
    return Frame(table, "nodes").features(Encoding(**stored), width)


@pytest.mark.parametrize("encode", [loaded, encode_table])
def test_categories_that_pandas_altered_are_restored_or_refused(encode):
    def places(cells, values, **how):
        table = pd.read_csv(io.StringIO("c,d\n" + "".join(f"{cell},0\n" for cell in cells)), **how)
        return np.asarray(encode(table, encoding(*values), len(values))).nonzero()[1].tolist()

    for values in (["01067", "10115"], ["", "01067", "1.50"], ["FALSE", "TRUE"]):
        assert places(values, values) == list(range(len(values)))
    for values, cause in ((["007", "7"], "7 may be '007' or '7'"), (["", "NA", "x"], "NaN may be")):
        with pytest.raises((UserError, ValueError), match=f"{cause}.*keep_default_na"):
            places(values, values)
        assert places(values, values, dtype=str, keep_default_na=False) == [*range(len(values))]
    with pytest.warns(UserWarning, match=r"unseen in training: 'c' \(1\)"):
        assert places(["a", "new"], ["a", "b"]) == [0]


def test_an_exported_model_takes_records():
    frame = pd.DataFrame({"c": ["bb"], "tags": [["x", "y"]]})
    record = frame.to_dict("records")[0]
    for table in (record, [record], frame.iloc[0], frame.to_dict(), frame.to_dict("list")):
        assert encode_table(table, encoding("a", "bb"), 2).tolist() == [[0, 1]]
