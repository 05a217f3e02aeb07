import numpy as np
import pytest
from support.data import train_alone

from runners.base.errors import UserError


def test_a_run_starts_from_anothers_weights_and_embeddings(small_graph, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    train_alone(small_graph, first, learned_embeddings=4)
    train_alone(small_graph, second, learned_embeddings=4, init_from=str(first), n_epochs=0)
    np.testing.assert_array_equal(np.load(second / "logits.npy"), np.load(first / "logits.npy"))
    with pytest.raises(UserError, match=r"another model's weights.*size mismatch"):
        train_alone(small_graph, second, learned_embeddings=5, init_from=str(first))
    with pytest.raises(UserError, match="is damaged"):
        train_alone(small_graph, second, init_from=str(first / "logits.npy"))
    with pytest.raises(UserError, match="finds no weights"):
        train_alone(small_graph, second, init_from=str(tmp_path))


def test_a_run_that_may_have_trained_on_the_test_vertices_is_refused(small_graph, tmp_path):
    graph, first = small_graph, tmp_path / "first"
    train_alone(graph, first).write(first / "result.json")
    train_alone(graph, tmp_path / "same", init_from=str(first))
    with pytest.raises(UserError, match="split this graph in another way"):
        train_alone(graph, tmp_path / "other", init_from=str(first), seed=1)
