"""The scores of OGB's own evaluator."""

import sys

import torch

sys.modules["outdated"] = None  # With it, importing ogb would ask a server for its newest version.

from ogb.linkproppred import Evaluator  # noqa: E402


def ogb_scores(positive, negative, rivals):
    """By their keys in a record."""
    positive, negative, rivals = map(torch.as_tensor, (positive, negative, rivals))
    shared, hits = {"y_pred_pos": positive, "y_pred_neg": negative}, Evaluator("ogbl-ddi")
    ranks = Evaluator("ogbl-citation2").eval(shared | {"y_pred_neg": rivals})["mrr_list"]
    scores = {
        "roc_auc": Evaluator("ogbl-vessel").eval(shared)["rocauc"],
        "mrr": float(ranks.mean()),
    }
    for hits.K in (10, 20, 50, 100):
        is_defined = len(negative) >= hits.K  # If not, OGB gives 1 whatever the model.
        scores[f"hits_at_{hits.K}"] = hits.eval(shared)[f"hits@{hits.K}"] if is_defined else None
    return scores
