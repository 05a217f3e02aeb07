"""On two sides noise scores 0.5, and recommendations, given pairs and the baseline cross them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from support.alone import evaluated, make_trainer

from runners.base.errors import UserError
from runners.datasets.base.raw import TEST
from runners.formats.records import RunFiles
from runners.tasks.links import best_new, requests
from runners.tasks.table import task_for
from runners.training.finishing import finish

EMBEDDED = {"decoder": "mlp", "learned_embeddings": 16, "ignore_features": True}


def trainer_on_noise(folder, num_users, num_items, num_edges, **settings):
    random = np.random.default_rng(0)
    users, items = (random.integers(count, size=num_edges) for count in (num_users, num_items))
    rows = (f"u{user},m{item}" for user, item in zip(users, items, strict=True))
    (folder / "edges.csv").write_text("\n".join(["source,target", *rows]))
    return make_trainer(folder, edges=str(folder / "edges.csv"), task="link", **settings)


@pytest.mark.parametrize("more", [{}, EMBEDDED], ids=["usual", "embedded"])
@pytest.mark.parametrize("sizes", [(400, 400), (600, 60), (3000, 30), (30, 3000)], ids=str)
def test_noise_scores_one_half(tmp_path, sizes, more):
    settings = {"n_hidden": 16, "n_epochs": 30, "lr": 0.03, "edge_shares": "75,5,20"} | more
    settings["weight_decay"] = 0  # So that it learns its training edges by heart.
    trainer = trainer_on_noise(tmp_path, *sizes, 5000, method="full-batch", **settings)
    trainer.train()
    finish(trainer)
    assert trainer.record.loss[-1] < trainer.record.loss[0]
    assert trainer.record.test_roc_auc == pytest.approx(0.5, abs=0.05)


def test_users_are_offered_only_items_that_they_lack(tmp_path, monkeypatch):
    monkeypatch.setattr(best_new, "CANDIDATES_AT_ONCE", 7)
    trainer, files = trainer_on_noise(tmp_path, 20, 9, 80), RunFiles(tmp_path)
    best_new.write_best_new(files, *evaluated(trainer), 100)
    offered, known = (pd.read_csv(path) for path in (files.predictions, tmp_path / "edges.csv"))
    every = {(user, item) for user in known.source for item in known.target}
    lacking = every - set(known.itertuples(index=False))
    assert sorted(zip(offered.source, offered.target, strict=True)) == sorted(lacking)


def test_a_given_pair_within_a_side_is_refused(tmp_path):
    evaluator, files = evaluated(trainer_on_noise(tmp_path, 20, 9, 80))[0], RunFiles(tmp_path)
    files.pairs("p.csv").write_text("source,target\nu1,m2\n")
    pairs = requests.given_pairs(evaluator, files, "p.csv")
    assert [evaluator.context.dataset.id_texts.strings()[end] for end in pairs[:, 0]] == [
        "u1",
        "m2",
    ]
    files.pairs("p.csv").write_text("source,target\nu1,m2\nu1,u2\n")
    with pytest.raises(UserError, match=r"p.csv.*(pair 2|line 3)"):
        requests.given_pairs(evaluator, files, "p.csv")


def test_ids_that_both_sides_have_name_the_vertex_of_their_column(tmp_path):
    rows = (f"{user},{(user + step) % 9}" for user in range(20) for step in (0, 2))
    (tmp_path / "edges.csv").write_text("\n".join(["source,target", *rows]))
    trainer = make_trainer(tmp_path, edges=str(tmp_path / "edges.csv"), task="link", sides=2)
    evaluator, files = evaluated(trainer)[0], RunFiles(tmp_path)
    files.pairs("p.csv").write_text("source,target\n3,3\n")
    pairs = requests.given_pairs(evaluator, files, "p.csv")
    assert evaluator.links.sides[pairs].tolist() == [[0], [1]]


def test_the_baseline_is_the_product_of_degrees(tmp_path):
    context = trainer_on_noise(tmp_path, 40, 15, 200).method.context
    links = context.dataset.links
    test, degrees = links.held_out[TEST], np.bincount(links.train.ravel(), minlength=55) + 1
    scores = degrees[np.c_[test.pairs, test.negatives]].prod(axis=0)
    expected = roc_auc_score(np.repeat([1, 0], test.pairs.shape[1]), scores)
    baseline = task_for(context).baselines("roc-auc")["degree_product"]
    assert baseline["test_roc_auc"] == pytest.approx(expected) != 0.5
