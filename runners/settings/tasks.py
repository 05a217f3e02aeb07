"""What must be known about each task before any process starts. `runners.tasks` has the tasks."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Final, Literal

from pydantic import field_validator

from runners.base.errors import UserError
from runners.settings.declaring import FlagText, SettingsGroup, setting
from runners.settings.metrics import HITS, METRICS, RANKINGS
from runners.settings.recommending import (
    LIGHTGCN,
    check_recommender,
    lightgcn_defaults,
    minibatch_defaults,
)
from runners.settings.rules.base import MethodRules, Settings, flag
from runners.settings.tags import Affects

LabelKind = Literal["classes", "numbers", "edges"]
"""What the data readers give a task: each vertex's classes, its numbers, or held-out edges."""
CLASSES: Final = "classes"
NUMBERS: Final = "numbers"
EDGES: Final = "edges"

CLASSIFICATION, REGRESSION, LINK = "classification", "regression", "link"
USUAL_SHARES = "85,5,10"

_LABEL_SETTINGS = {
    CLASSES: ("inductive", "split_column", "unlabelled", "label_bins"),
    NUMBERS: ("inductive", "split_column", "unlabelled"),
    EDGES: ("edge_shares", "edge_split_column", "time_column"),
}
"""The settings by which each kind of labels is read and split."""
_SHALLOW_MODELS = ("graphsage", "gcn", "gat")


class LinkSettings(SettingsGroup):
    heading = "Tasks on edges, and graphs with two sides"

    edge_split_column: FlagText = setting(
        Affects.COLUMNS,
        "The edges' column that says train, val or test; or none.",
        if_unset="found by its name",
        metavar="COLUMN",
        min_length=1,
    )
    time_column: FlagText = setting(
        Affects.COLUMNS,
        "The edges' times, by which the latest edges are held out; or none, to hold out random "
        "ones.",
        if_unset="found by its name",
        metavar="COLUMN",
        min_length=1,
    )
    edge_label_column: FlagText = setting(
        Affects.COLUMNS,
        "Predict this column of the edges, in place of the vertices' labels: classes, or numbers "
        "for regression.",
        metavar="COLUMN",
        min_length=1,
    )
    edge_feature_columns: FlagText = setting(
        Affects.COLUMNS,
        "The edges' features, as in amount,channel or 'f*'.",
        if_unset="none",
        metavar="COLUMNS",
        min_length=1,
    )
    edge_known_columns: FlagText = setting(
        Affects.COLUMNS,
        "The edges' features that are known before the label is, although they settle it.",
        metavar="COLUMNS",
        min_length=1,
    )
    edge_shares: FlagText = setting(
        Affects.DATA | Affects.MODEL,
        "The percentages of training, validation and test edges.",
        if_unset=f"{USUAL_SHARES} for links, 60,20,20 for labels",
        metavar="A,B,C",
    )
    time_split: Literal["global", "per-user"] | None = setting(
        Affects.DATA | Affects.MODEL,
        "Under a split by time, hold out the latest edges of all, or those of each source.",
        if_unset="global",
    )
    predict: str | None = setting(
        Affects.DATA | Affects.MODEL,
        "On a typed graph, the relation whose links are learnt. The others help.",
        if_unset="the only one",
        metavar="RELATION",
        min_length=1,
    )
    sides: int | None = setting(
        Affects.DATA | Affects.MODEL,
        "2 if the edges' sources and targets are different kinds of thing, such as users and "
        "items; 1 if they are the same kind.",
        if_unset="for links, 2 if no id is on both sides",
        metavar="[1|2]",
        ge=1,
        le=2,
    )
    decoder: Literal["dot", "mlp"] | None = setting(
        Affects.MODEL, "How a pair of vertices is scored from their two outputs."
    )

    @field_validator("edge_label_column")
    @classmethod
    def _unset_by_none(cls, column: str | None) -> str | None:
        return None if str(column).casefold() == "none" else column

    link_loss: Literal["bce", "softmax"] | None = setting(
        Affects.RESULT,
        "bce tells edges from other pairs; softmax ranks each source's targets.",
        if_unset="bce; softmax for lightgcn",
    )
    negatives: Literal["uniform", "popular"] | None = setting(
        Affects.RESULT,
        "How the targets of training's negatives are drawn. Popular ones are harder.",
        if_unset="uniform",
    )
    left_to_data: tuple[str, ...] | None = setting(Affects.FILES, None)
    """The settings that were not given, while the data may yet change their defaults."""


@dataclass(frozen=True)
class TaskRules:
    """A task, as the settings and the launching side know it."""

    name: str
    """The value of `--task`."""
    implementation: str
    """`module:name` of what builds the task. Only workers import it, since it needs torch."""
    _: KW_ONLY
    labels: LabelKind
    metrics: tuple[str, ...]
    """Names in `METRICS`. The first chooses the best epoch, unless `--metric` names another."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Values that replace the settings' declared defaults."""
    options: tuple[str, ...] = ()
    """Settings that every task refuses unless it names them here."""

    def __post_init__(self) -> None:
        if unknown := [name for name in self.metrics if name not in METRICS]:
            raise UserError(f"The task {self.name} needs {unknown[0]} in METRICS. Add it there.")

    @property
    def special_settings(self) -> tuple[str, ...]:
        """The settings that this task takes and some others refuse."""
        return (*self.options, *_LABEL_SETTINGS[self.labels])


# The section `tasks` of the benchmarks measures these defaults.
_BUILT_IN = (
    TaskRules(
        CLASSIFICATION,
        "runners.tasks.classification:Classification",
        labels=CLASSES,
        metrics=("accuracy", "micro-f1", "macro-f1", "roc-auc", "average-precision"),
        options=("class_weights", "label_smoothing"),
    ),
    TaskRules(
        REGRESSION,
        "runners.tasks.regression:Regression",
        labels=NUMBERS,
        metrics=("r2", "rmse", "mae"),
        defaults={"n_layers": 3, "dropout": 0.2},
    ),
    TaskRules(
        LINK,
        "runners.tasks.links.task:LinkPrediction",
        labels=EDGES,
        metrics=("roc-auc", "mrr", "average-precision", *HITS, *RANKINGS),
        defaults={
            "model": "gcn",
            "n_layers": 1,
            "n_linear": 0,
            "dropout": 0.1,
            "n_epochs": 200,
            "lr": 0.005,
            "decoder": "dot",
        },
        options=("decoder", "link_loss", "negatives", "time_split", "predict"),
    ),
)
TASKS = {task.name: task for task in _BUILT_IN}
"""Every task, by name. The choices of `--task` and all checks follow from this table."""


def task_dependent_settings() -> set[str]:
    """Return the settings whose default some task replaces."""
    return {name for task in TASKS.values() for name in task.defaults}


def with_task_defaults(settings: Settings) -> Settings:
    """Fill in the defaults that follow from the task, and from learned embeddings."""
    if settings.get("learned_embeddings") and settings.get("model") is None:
        # GraphSAGE has a weight for a vertex's own row, with which it learns the labels by heart.
        settings = settings | {"model": "gcn"}
    task = TASKS.get(str(settings.get("task") or CLASSIFICATION))
    if task is None:  # Validation refuses it.
        return settings
    defaults = dict(task.defaults)
    if task.labels == EDGES:
        defaults.setdefault("edge_shares", USUAL_SHARES)
    if settings.get("model") not in (None, *_SHALLOW_MODELS):  # The others keep their usual depth.
        defaults.pop("n_layers", None)
        defaults.pop("n_linear", None)
    if settings.get("model") == LIGHTGCN:
        defaults |= lightgcn_defaults(settings)
    if task.name == LINK:
        defaults |= minibatch_defaults(settings)
    missing = {name: value for name, value in defaults.items() if settings.get(name) is None}
    return settings | missing


def check_task(method: MethodRules) -> None:
    """Refuse settings that do not go with the task, or with learned embeddings."""
    settings = method.settings
    task = TASKS[settings["task"]]
    check_recommender(settings, task.labels == EDGES)
    _refuse_other_tasks_settings(task, settings)
    for name in ("loss", "metric"):
        if task.labels == EDGES and settings[f"{name}_source"]:
            raise UserError(
                f"Your own {flag(name)} needs examples with labels, but --task {task.name} draws "
                "its negatives itself. Leave it out, or label pairs with --edge-label-column."
            )
    if settings["metric"] not in (None, *task.metrics) and not settings["metric_source"]:
        raise UserError(
            f"--task {task.name} has no --metric {settings['metric']}. Choose from: "
            f"{', '.join(task.metrics)}."
        )
    _check_edge_columns(task, settings)
    if task.labels == EDGES or settings["edge_label_column"]:
        _check_edge_split(settings)
    elif settings["edges"] and not settings["nodes"]:
        raise UserError(
            "--edges needs --nodes too, which has the labels, or else --edge-label-column or "
            "--task link."
        )
    if settings["ignore_features"] and not settings["learned_embeddings"]:
        raise UserError("--ignore-features leaves no input. Add --learned-embeddings 64.")
    if settings["learned_embeddings"] and settings["inductive"]:
        raise UserError(
            "--inductive hides the validation and test vertices, so their --learned-embeddings "
            "would never be trained. Leave out one of the two."
        )
    is_expanding = "eas" in (settings["method"], settings["sampler"])
    if task.labels == EDGES and is_expanding and method.has_minibatches():
        raise UserError(
            "A minibatch's negatives lie anywhere in the graph, but eas stays near its server. For "
            "minibatches of links, use --method cob or bulk-sampling."
        )


def _refuse_other_tasks_settings(task: TaskRules, settings: Settings) -> None:
    allowed = set(task.special_settings)
    if settings["edge_label_column"]:
        allowed.update(_LABEL_SETTINGS[EDGES])
    for other in TASKS.values():
        for name in other.special_settings:
            if name not in allowed and settings[name] not in (None, False):
                raise UserError(
                    f"{flag(name)} has no effect on --task {task.name}. Leave it out, or give "
                    f"--task {other.name}."
                )


def _check_edge_columns(task: TaskRules, settings: Settings) -> None:
    for name in ("edge_label_column", "edge_feature_columns"):
        if task.labels == EDGES and str(settings[name]).casefold() != "none":
            raise UserError(f"--task {task.name} takes no {flag(name)}. Leave out one of the two.")
    if settings["edge_known_columns"] and not settings["edge_label_column"]:
        raise UserError(
            "--edge-known-columns needs --edge-label-column. In a graph.toml, set known_columns."
        )
    for name in ("label_column", "split_column"):
        if settings["edge_label_column"] and settings[name]:
            raise UserError(
                f"{flag(name)} is for labels on vertices, but --edge-label-column puts them on "
                "the edges, and a run predicts only one. Leave out one of the two."
            )


def _check_edge_split(settings: Settings) -> None:
    columns = (settings["edge_split_column"], settings["time_column"])
    if all(column and column.casefold() != "none" for column in columns):
        raise UserError("--edge-split-column and --time-column both split the edges: give one.")
    edge_shares(settings["edge_shares"] or USUAL_SHARES)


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
