"""Each task's defaults, and the settings that it refuses. `runners.tasks` has the tasks."""

from contextlib import suppress

from runners.base.errors import UserError
from runners.settings.metrics import TASK_METRICS
from runners.settings.rules.base import MethodRules, Settings, flag

CLASSIFICATION, REGRESSION, LINK = "classification", "regression", "link"
USUAL_SHARES = "85,5,10"

TASK_DEFAULTS: dict[str, Settings] = {
    REGRESSION: {"n_layers": 3, "dropout": 0.2},
    LINK: {"model": "gcn", "n_layers": 1, "n_linear": 0, "dropout": 0.1}
    | {"n_epochs": 200, "lr": 0.005, "decoder": "dot", "edge_shares": USUAL_SHARES},
}
"""What replaces a setting's usual default. `benchmarks.tasks` measures these."""

_DEPTH, _SHALLOW_MODELS = ("n_layers", "n_linear"), (None, "graphsage", "gcn", "gat")
_ONLY_FOR = {
    **dict.fromkeys(("class_weights", "label_bins"), (CLASSIFICATION,)),
    **dict.fromkeys(("inductive", "unlabelled"), (CLASSIFICATION, REGRESSION)),
    **dict.fromkeys(("decoder", "edge_shares", "edge_split_column", "time_column"), (LINK,)),
}


def with_task_defaults(settings: Settings) -> Settings:
    """Fill in the task's defaults."""
    task = settings.get("task")
    if settings.get("learned_embeddings") and settings.get("model") is None:
        # GraphSAGE has a weight for a vertex's own row, with which it learns the labels by heart.
        settings = settings | {"model": "gcn"}
    defaults = TASK_DEFAULTS.get(task, {}) if isinstance(task, str) else {}
    if settings.get("model") not in _SHALLOW_MODELS:  # These keep their usual depth.
        defaults = {name: own for name, own in defaults.items() if name not in _DEPTH}
    return settings | {name: own for name, own in defaults.items() if settings.get(name) is None}


def check_task(rules: MethodRules) -> None:
    """Refuse settings that do not go with the task, or with learned embeddings."""
    settings = rules.settings
    task = settings["task"]
    for name, tasks in _ONLY_FOR.items():
        if settings[name] not in (None, False) and task not in tasks:
            raise UserError(
                f"{flag(name)} has no effect on --task {task}. Leave it out, or give "
                f"--task {tasks[0]}."
            )
    if settings["metric"] not in (None, *TASK_METRICS[task]):
        raise UserError(
            f"--task {task} has no --metric {settings['metric']}. Choose from: "
            f"{', '.join(TASK_METRICS[task])}."
        )
    if settings["edges"] and not settings["nodes"] and task != LINK:
        raise UserError("--edges needs --nodes too, which has the labels, or else --task link.")
    splitters = (settings[name] or "none" for name in ("edge_split_column", "time_column"))
    if "none" not in map(str.casefold, splitters):
        raise UserError("--edge-split-column and --time-column both split the edges: give one.")
    if settings["ignore_features"] and not settings["learned_embeddings"]:
        raise UserError("--ignore-features leaves no input. Add --learned-embeddings 64.")
    if settings["learned_embeddings"] and settings["inductive"]:
        raise UserError(
            "--inductive hides the validation and test vertices, so their --learned-embeddings "
            "would never be trained. Leave out one of the two."
        )
    if task == LINK:
        edge_shares(settings["edge_shares"])
        rules.check_pairs()


def edge_shares(text: str) -> tuple[float, float, float]:
    """Return the shares of training, validation and test edges that `--edge-shares` gives."""
    with suppress(ValueError):
        train, val, test = (float(word) for word in text.split(","))
        if min(train, test) > 0 and val >= 0 and abs(train + val + test - 100) < 1e-9:
            return train / 100, val / 100, test / 100
    raise UserError(
        f"--edge-shares {text!r} is not valid. Give the percentages of training, validation and "
        "test edges, which add up to 100, as in 85,5,10. Only the second may be 0."
    )
