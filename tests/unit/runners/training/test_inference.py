"""Outputs that overflow, from weights that are still finite."""

import pytest
from support.alone import make_trainer
from support.graphs import random_graph, write_npz

from runners.base.errors import UserError


@pytest.mark.parametrize(
    ("settings", "scale"),
    [({"norm": "none"}, 1e20), ({"task": "link"}, 1e25)],  # There, only the dot products overflow.
)
def test_outputs_that_are_not_finite_get_no_score(tmp_path, settings, scale):
    dataset = str(write_npz(tmp_path / "g.npz", random_graph(60)))
    trainer = make_trainer(tmp_path, dataset=dataset, method="flx", dtype="float32", **settings)
    trainer.optimizer.weights.mul_(scale)
    with pytest.raises(UserError, match="outputs are not finite"):
        trainer.validate()
