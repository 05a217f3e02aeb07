import numpy as np
import pytest
from support.data import loader

from runners.base.errors import UserError


def test_more_relations_share_the_same_edges(tmp_path):
    few, many = map(loader(tmp_path), ("synthetic-mag:0.001", "synthetic-mag:0.001:40"))
    assert (len(few.schema.relations), len(many.schema.relations)) == (8, 80)
    assert np.array_equal(few.train.graph.indptr, many.train.graph.indptr)
    assert np.array_equal(few.train.graph.indices, many.train.graph.indices)
    assert [each.num_features for each in few.schema.types] == [0, 0, 0, 128]
    with pytest.raises(UserError, match=r"synthetic-mag:0\.1:40"):
        loader(tmp_path)("synthetic-mag:0.1:3")
