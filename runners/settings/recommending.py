"""The defaults of a recommender, some of which only the data can settle."""

from runners.base.errors import UserError
from runners.settings.rules.base import Settings

LIGHTGCN = "lightgcn"
USUAL_WIDTH = 64

# The section `tasks` of the benchmarks measures these.
DEFAULTS: Settings = {"n_layers": 3, "n_linear": 0, "dropout": 0.0, "n_epochs": 100, "lr": 0.1}
_PENALTY_PER_EDGE = 2.0
# An epoch of minibatches has many steps.
_IN_MINIBATCHES: Settings = {"n_epochs": 20, "log_every": 1}
_LIGHTGCN_IN_MINIBATCHES: Settings = {"lr": 0.01}

_OF_OTHER_MODELS = ("n_linear", "norm", "decoder")
DEPENDENT_SETTINGS = (*DEFAULTS, "model", "n_hidden", "norm", "decoder", "learned_embeddings")
DEPENDENT_SETTINGS += ("ignore_features", "link_loss", "weight_decay")
"""Those whose default is another for a recommender."""
OPEN_FOR_LINKS = ("weight_decay", "log_every")
"""Their defaults change with the data or the method of a run of links, and for no task as such."""


def may_recommend(given: Settings) -> bool:
    """Whether a run of links with the `given` settings would use LightGCN on two sides."""
    if given.get("model") is None:
        return not any(given.get(name) for name in _OF_OTHER_MODELS)
    return bool(given["model"] == LIGHTGCN)


def lightgcn_defaults(given: Settings) -> Settings:
    width = given.get("learned_embeddings") or given.get("n_hidden") or USUAL_WIDTH
    loss = "bce" if given.get("decoder") == "mlp" else "softmax"
    return DEFAULTS | {"n_hidden": width, "learned_embeddings": width, "link_loss": loss}


def minibatch_defaults(given: Settings) -> Settings:
    """Return what changes for a run of links if it trains in minibatches."""
    has_batches = given.get("batch_size") or given.get("epoch_iter") not in (None, 1)
    if not (has_batches or given.get("method") == "bulk-sampling"):
        return {}
    return _IN_MINIBATCHES | (_LIGHTGCN_IN_MINIBATCHES if given.get("model") == LIGHTGCN else {})


def settled_by_data(
    model: str, has_two_sides: bool, has_features: bool, num_edges: int
) -> Settings:
    """Return the defaults that follow from the data, for a run that `may_recommend`.

    The loss is a mean over the training edges, so the penalty on a row is shared among them.
    """
    if not (has_two_sides or model == LIGHTGCN):
        return {}
    decay = float(f"{_PENALTY_PER_EDGE / num_edges:.2g}")
    return {"model": LIGHTGCN, "ignore_features": not has_features, "weight_decay": decay}


def check_recommender(settings: Settings, is_link: bool) -> None:
    if settings["link_loss"] == "softmax" and settings["decoder"] == "mlp":
        raise UserError("--link-loss softmax scores by dot products. Leave out --decoder mlp.")
    if settings["model"] != LIGHTGCN:
        return
    if not is_link:
        raise UserError("lightgcn gives embeddings, and no classes or numbers. Add --task link.")
    if settings["n_linear"] or settings["norm"] not in (None, "none"):
        raise UserError(
            "lightgcn has no linear layers and no norm. Leave out --n-linear and --norm."
        )
    if settings["n_hidden"] != settings["learned_embeddings"]:
        raise UserError(
            "lightgcn's outputs are as wide as its --learned-embeddings. Leave out either that or "
            "--n-hidden."
        )
