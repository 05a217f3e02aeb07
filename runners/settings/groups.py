"""The settings that every method takes. Methods and tasks declare theirs beside their rules."""

import os
from typing import Any, Literal

from pydantic import ByteSize, field_validator

from runners.settings.declaring import FlagText, SettingsGroup, Switch, WireType, setting
from runners.settings.rules import DEFAULT_METHOD, METHOD_RULES
from runners.settings.rules.base import DEFAULT_PARTITION
from runners.settings.tags import Affects
from runners.settings.tasks import CLASSIFICATION, TASKS
from runners.user_code.reading import Sources

BUILT_IN_MODELS = ("graphsage", "gcn", "deepgcn", "gcnii", "gat", "lightgcn")
MODEL_SETTINGS = ("n_hidden", "n_layers", "dropout", "decoder")
"""The settings that a user's model may take as arguments, with defaults of its own."""
DEFAULT_NORMS = {"": "layer", "gcnii": "none", "lightgcn": "none"}

Device = Literal["auto", "cuda", "cpu"]
Backend = Literal["auto", "nccl", "gloo"]

_BY_NAME = "found by its name"


class DataSettings(SettingsGroup):
    heading = "Data"

    dataset: str = setting(
        Affects.SOURCE,
        "The graph: a dataset's name, such as cora, or a file or folder.",
        default=...,
        metavar="NAME|PATH",
        min_length=1,
    )
    nodes: str | None = setting(
        Affects.SOURCE, "In place of --dataset: a table with a row per vertex.", metavar="FILE"
    )
    edges: str | None = setting(
        Affects.SOURCE,
        "A table with a row per edge. It needs --nodes, unless the task predicts edges.",
        metavar="FILE",
    )
    features: str | None = setting(
        Affects.SOURCE,
        "With --nodes: features as a .npy array, a table keyed by id, or JSON from id to words.",
        metavar="FILE",
    )
    dataset_path: str | None = setting(
        Affects.SOURCE, "The folder that holds named datasets and downloads.", metavar="DIR"
    )
    task: str = setting(
        Affects.DATA | Affects.MODEL,
        "What to predict: each vertex's class, a number for each vertex, or missing edges.",
        default=CLASSIFICATION,
    )
    inductive: bool = setting(
        Affects.DATA, "Hide all but the training vertices while training.", default=False
    )
    directed: bool = setting(
        Affects.DATA | Affects.MODEL,
        "Keep edges one-way, so that a target reads from its sources only.",
        default=False,
    )
    earlier_key: str | None = setting(Affects.DATA | Affects.MODEL, None)
    """To resume or apply a run whose record has format 1: that record's key of its dataset."""

    @field_validator("task")
    @classmethod
    def _is_a_task(cls, name: str) -> str:
        if name not in TASKS:
            raise ValueError(f"choose from {', '.join(TASKS)}")
        return name


class ColumnSettings(SettingsGroup):
    """The data's cache keys hold only the settings that were given, so these stay None."""

    heading = "Columns of tables (give a COLUMN by its name, or by its number from 1)"

    id_column: FlagText = setting(
        Affects.COLUMNS, "The vertices' ids.", if_unset=_BY_NAME, metavar="COLUMN", min_length=1
    )
    label_column: FlagText = setting(
        Affects.COLUMNS,
        "The classes or numbers to predict. Give several as a,b or 'tag_*', if each holds 0 and "
        "1, or numbers for regression.",
        if_unset=_BY_NAME,
        metavar="COLUMN",
        min_length=1,
    )
    split_column: FlagText = setting(
        Affects.COLUMNS,
        "The vertices' column that says train, val or test; columns of true and false such as "
        "is_test; or none, for a random split.",
        if_unset=_BY_NAME,
        metavar="COLUMN",
        min_length=1,
    )
    feature_columns: FlagText = setting(
        Affects.COLUMNS,
        "The features, as in age,size or 'f*'; or none.",
        if_unset="all other columns",
        metavar="COLUMNS",
        min_length=1,
    )
    category_columns: FlagText = setting(
        Affects.COLUMNS,
        "Features that are categories though they hold numbers, as in zip,region.",
        metavar="COLUMNS",
        min_length=1,
    )
    scale: Literal["standard", "none"] | None = setting(
        Affects.COLUMNS,
        "standard scales each column of numbers to mean 0 and variance 1, unless it holds only "
        "0 and 1.",
        if_unset="standard",
    )
    unlabelled: FlagText = setting(
        Affects.COLUMNS,
        "Labels that mean that the answer is not known, as in unknown,-1. Give '' if a label "
        "such as unknown is a real class.",
        if_unset="only an empty cell",
        metavar="LABELS",
    )
    weight_column: FlagText = setting(
        Affects.COLUMNS,
        "The edges' weights, as a column or an array's name; or none.",
        if_unset=f"{_BY_NAME}, or a third column of numbers",
        metavar="COLUMN",
        min_length=1,
    )
    source_column: FlagText = setting(
        Affects.COLUMNS, "The edges' sources.", if_unset=_BY_NAME, metavar="COLUMN", min_length=1
    )
    target_column: FlagText = setting(
        Affects.COLUMNS, "The edges' targets.", if_unset=_BY_NAME, metavar="COLUMN", min_length=1
    )
    dangling: Literal["drop", "add"] | None = setting(
        Affects.COLUMNS,
        "If an edge names an id that is not among the nodes: drop the edge, or add the id as an "
        "unlabelled vertex.",
        if_unset="stop",
    )
    label_bins: int | None = setting(
        Affects.COLUMNS,
        "Turn a label that is a quantity into N classes of equal size.",
        ge=2,
        le=1000,
    )


class ModelSettings(SettingsGroup):
    heading = "Model"

    model: str = setting(
        Affects.MODEL,
        f"{', '.join(BUILT_IN_MODELS)}, or your own as FILE:CLASS.",
        default="graphsage",
        metavar="NAME",
    )
    model_source: Sources | None = setting(Affects.MODEL, None)
    model_settings: tuple[str, ...] | None = setting(Affects.MODEL, None)
    """Those of `MODEL_SETTINGS` that were given. Only they replace a user's model's defaults."""
    n_layers: int = setting(
        Affects.MODEL | Affects.WORK,
        "Layers in all: the convolutions, and then the linear ones.",
        default=4,
        ge=1,
        le=4096,
    )
    n_linear: int = setting(
        Affects.MODEL | Affects.WORK, "How many of the layers are linear.", default=1, ge=0
    )
    n_hidden: int = setting(
        Affects.MODEL, "The width of the hidden layers.", default=64, ge=1, le=65536
    )
    norm: Literal["layer", "batch", "none"] | None = setting(
        Affects.MODEL, "The normalisation between layers.", if_unset=DEFAULT_NORMS
    )
    dropout: float = setting(Affects.MODEL, "The dropout probability.", default=0.5, ge=0, lt=1)
    learned_embeddings: int | None = setting(
        Affects.MODEL | Affects.WORK,
        "Learn N more features for each vertex. The default model is then gcn.",
        ge=1,
        le=65536,
    )
    ignore_features: Switch = setting(
        Affects.DATA | Affects.MODEL,
        "Use the --learned-embeddings alone, without the data's features.",
        default=False,
    )
    allow_approximate: Switch = setting(
        Affects.FILES,
        "Train your own model even if its result depends on how the graph is split.",
        default=False,
    )


class OptimisationSettings(SettingsGroup):
    heading = "Optimisation"

    n_epochs: int = setting(
        Affects.STOPPING, "Epochs to train; 0 saves the initial weights.", default=100, ge=0
    )
    optimizer: str = setting(
        Affects.RESULT,
        "adam, adamw, sgd, or FILE:FUNCTION that builds a torch optimizer of the parameters.",
        default="adam",
        metavar="NAME",
    )
    optimizer_source: Sources | None = setting(Affects.RESULT, None)
    lr: float = setting(Affects.RESULT, "The learning rate.", default=0.01, ge=0)
    lr_schedule: Literal["cosine", "linear", "step"] | None = setting(
        Affects.RESULT, "How the learning rate falls during the run.", if_unset="it is constant"
    )
    lr_warmup: int | None = setting(
        Affects.RESULT, "Raise the learning rate to --lr over the first N epochs.", ge=1
    )
    weight_decay: float = setting(
        Affects.RESULT, "The L2 penalty on the weights, or adamw's decay.", default=0.0, ge=0
    )
    clip_grad_norm: float | None = setting(
        Affects.RESULT, "Scale each step's whole gradient down to at most this norm.", gt=0
    )
    loss: str | None = setting(
        Affects.RESULT,
        "Your function of outputs and labels, which returns one loss per example.",
        if_unset="the task's",
        metavar="FILE:FUNCTION",
    )
    loss_source: Sources | None = setting(Affects.RESULT, None)
    label_smoothing: float | None = setting(
        Affects.RESULT, "The share of each label that is spread over all classes.", ge=0, lt=1
    )
    init_from: str | None = setting(
        Affects.FILES,
        "Start from the weights of a finished run, or from a file with a state dict.",
        metavar="RUN|FILE",
        min_length=1,
    )
    init_key: str | None = setting(Affects.RESULT, None)
    """A hash of the weights of `init_from`."""
    class_weights: str | None = setting(
        Affects.RESULT,
        "Each class's weight in the loss: balanced, or as in fraud=10,spam=2.",
        if_unset="1 each",
        metavar="WEIGHTS",
        min_length=1,
    )
    seed: int = setting(
        Affects.DATA | Affects.MODEL,
        "The seed of the initial weights, dropout, samples and random splits.",
        default=0,
        ge=0,
        lt=2**63,
    )

    @field_validator("class_weights", mode="before")
    @classmethod
    def _join_class_weights(cls, value: Any) -> Any:
        """Turn a dictionary, given from Python, into the text that the flag would take."""
        if isinstance(value, dict):
            return ",".join(f"{name}={weight}" for name, weight in value.items())
        return value


class EvaluationSettings(SettingsGroup):
    heading = "Evaluation"

    log_every: int = setting(
        Affects.RESULT, "Validate, and print progress, every N epochs.", default=10, ge=1
    )
    metric: str | None = setting(
        Affects.RESULT,
        "The validation score that picks the best epoch: your own as FILE:FUNCTION, or a name. "
        + " ".join(f"For {task.name}: {', '.join(task.metrics)}." for task in TASKS.values()),
        if_unset="the task's first; micro-f1 for several labels per vertex; an OGB dataset's own",
        metavar="NAME",
    )
    metric_source: Sources | None = setting(Affects.RESULT, None)
    patience: int | None = setting(
        Affects.STOPPING, "Stop early when validation has not improved for N epochs.", ge=1
    )
    no_eval: bool = setting(
        Affects.DATA, "Skip evaluation, and write no logits or predictions.", default=False
    )
    no_baselines: Switch = setting(
        Affects.FILES, "Do not score the baselines, such as the majority class.", default=False
    )


class OutputSettings(SettingsGroup):
    heading = "Results and resuming"

    checkpoint_every: int = setting(
        Affects.FILES, "Save a checkpoint every N epochs; 0 saves none.", default=0, ge=0
    )
    tensorboard: Switch = setting(
        Affects.FILES, "Write TensorBoard curves to the run's folder.", default=False
    )
    timeout: float | None = setting(Affects.FILES, None, gt=0)
    """Seconds after which the launcher ends the run as failed."""


class HardwareSettings(SettingsGroup):
    """`device` and `backend` stay None unless they are given, so that a config's apply."""

    heading = "Cluster and hardware"

    device: Device | None = setting(
        Affects.HARDWARE, "What computes; auto takes the GPUs if there are any.", if_unset="auto"
    )
    backend: Backend | None = setting(
        Affects.HARDWARE,
        "How workers communicate; auto takes NCCL if each has a GPU to itself.",
        if_unset="auto",
    )
    dtype: Literal["float32", "float64", "bfloat16", "tfloat32"] = setting(
        Affects.MODEL,
        "The type of the activations. tfloat32 stores float32, and multiplies on a GPU's tensor "
        "cores.",
        default="float32",
    )
    threads: int | None = setting(
        Affects.HARDWARE | Affects.SPEED,
        "Threads per worker.",
        if_unset="its share of the cores",
        ge=1,
        le=1024,
    )
    device_memory: ByteSize | None = setting(
        Affects.SPEED,
        "The memory that the planner may count on for each worker, such as 16GB.",
        if_unset="what is free",
        gt=0,
    )
    offload: Literal["host", "disk"] | None = setting(
        Affects.HARDWARE | Affects.SPEED,
        "Keep features, edges and activations there, and take them through the device in chunks.",
        if_unset="where auto needs it",
    )
    scratch: str | None = setting(
        Affects.HARDWARE,
        "The folder, on each host, for what is offloaded to disk.",
        if_unset="the cache's",
        metavar="DIR",
        min_length=1,
    )

    @field_validator("scratch")
    @classmethod
    def _from_here(cls, folder: str | None) -> str | None:
        """Workers run in another folder. A `~` is left for each host to expand."""
        return folder if folder is None or folder.startswith("~") else os.path.abspath(folder)


class DistributionSettings(SettingsGroup):
    heading = "How training is distributed"

    method: str = setting(
        Affects.PARTITION | Affects.WORK,
        f"{', '.join(METHOD_RULES)}, or your own as FILE:CLASS. auto chooses the fastest exact "
        "method that fits in memory.",
        default=DEFAULT_METHOD,
        metavar="NAME",
    )
    partition: Literal["min-cut", "min-volume", "min-cover", "random"] | None = setting(
        Affects.PARTITION,
        "How the vertices are split among servers and workers.",
        if_unset=DEFAULT_PARTITION,
    )
    gradient_wire: WireType | None = setting(
        Affects.RESULT,
        "Round the weights' gradients to this type between servers. The result is approximate.",
    )
