"""The settings of one run. Each field is also a flag of `halograph train`."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ByteSize, ConfigDict, Field, ValidationError, field_validator

from runners.base.errors import UserError, suggest
from runners.settings.command import with_command
from runners.settings.metrics import MetricName
from runners.settings.named_files import named_dataset, with_dataset
from runners.settings.own_method import with_own_method
from runners.settings.rules import DEFAULT_METHOD, METHOD_RULES, rules_for, settle_options
from runners.settings.rules.base import MethodRules, flag, row_type
from runners.settings.rules.min_cover import MAX_FETCH_COST
from runners.settings.tags import NOT_THE_RESULT, Affects
from runners.settings.tasks import (
    CLASSIFICATION,
    TASKS,
    TaskRules,
    check_task,
    task_dependent_settings,
    with_task_defaults,
)
from runners.user_code.method_file import is_user_method
from runners.user_code.reading import Sources, read_reference, with_imported_files

_MODELS = ("graphsage", "gcn", "deepgcn", "gcnii", "gat")
MODEL_SETTINGS = ("n_hidden", "n_layers", "dropout", "decoder")
_MAX_MODEL_BYTES = 60_000  # A model's source reaches the ranks inside one environment variable.

RESULT, DATA, COLUMNS, PARTITION = Affects.RESULT, Affects.DATA, Affects.COLUMNS, Affects.PARTITION
WORK, MODEL, STOPPING = Affects.WORK, Affects.MODEL, Affects.STOPPING
SOURCE, SPEED, HARDWARE, FILES = Affects.SOURCE, Affects.SPEED, Affects.HARDWARE, Affects.FILES

Device = Literal["auto", "cuda", "cpu"]
Backend = Literal["auto", "nccl", "gloo"]

_Fanout = Annotated[int, Field(ge=-1, lt=2**31)]


def _setting(affects: Affects, help_text: str | None, default: Any = None, **limits: Any) -> Any:
    """Declare a field of `RunSpec`. Without `help_text` it gets no flag."""
    tags: dict[str, Any] = {"affects": affects.value}
    return Field(default, description=help_text, json_schema_extra=tags, **limits)


def _option(affects: Affects, help_text: str | None, **limits: Any) -> Any:
    """Declare a setting that only the methods whose rules name it take."""
    return _setting(affects | Affects.METHOD, help_text, **limits)


class RunSpec(BaseModel):
    """A run's settings. Use `make_spec`, which fills in defaults and checks combinations."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    dataset: str = _setting(
        SOURCE, "A dataset's name, or a file or folder.", default=..., min_length=1
    )
    nodes: str | None = _setting(SOURCE, "In place of --dataset: the table of vertices.")
    edges: str | None = _setting(
        SOURCE, "The table or list of edges. --task link needs no --nodes."
    )
    features: str | None = _setting(
        SOURCE, "With --nodes: features as .npy, a table keyed by id, or JSON from id to words."
    )
    dataset_path: str | None = _setting(SOURCE, "Folder of named datasets and downloads.")
    task: str = _setting(
        DATA | MODEL, "What to predict: vertices' classes, their numbers, or edges.", CLASSIFICATION
    )
    inductive: bool = _setting(
        DATA, "Train on the training vertices' subgraph only.", default=False
    )
    directed: bool = _setting(
        DATA | MODEL, "Keep edges one-way: targets read from sources.", default=False
    )
    id_column: str | None = _setting(
        COLUMNS,
        "Tables: the column of ids. Like all column flags, it takes a name, or a number from 1 "
        "[default: by its name].",
        min_length=1,
    )
    label_column: str | None = _setting(
        COLUMNS,
        "Tables: the column of classes or targets; or several, of 0/1 or of targets, "
        "as in a,b or 'tag_*' [default: by its name].",
        min_length=1,
    )
    feature_columns: str | None = _setting(
        COLUMNS,
        "Tables: the features, as in age,size or 'f*', or none [default: the rest].",
        min_length=1,
    )
    category_columns: str | None = _setting(
        COLUMNS,
        "Tables: features that are categories though they hold numbers, as in zip,region.",
        min_length=1,
    )
    scale: Literal["standard", "none"] | None = _setting(
        COLUMNS,
        "Tables: scale numbers, except columns of 0 and 1, to mean 0 and variance 1 "
        "[default: standard].",
    )
    unlabelled: str | None = _setting(
        COLUMNS,
        "Tables: labels that mean that the class or target is not known, as in unknown,-1; "
        "'' if a label such as unknown is a class [default: only an empty cell].",
    )
    weight_column: str | None = _setting(
        COLUMNS,
        "The column or array of edge weights; without a header, its number from 1; "
        "or none [default: by its name, or a third column of numbers].",
        min_length=1,
    )
    source_column: str | None = _setting(
        COLUMNS, "Tables: the column of the edges' sources [default: by its name].", min_length=1
    )
    target_column: str | None = _setting(
        COLUMNS, "Tables: the column of the edges' targets [default: by its name].", min_length=1
    )
    sides: int | None = _setting(
        DATA | MODEL,
        "1 if the edges' sources and targets are the same kind of thing, or 2 if not, as with "
        "users and items [default: for links, 2 if no id is on both sides].",
        ge=1,
        le=2,
    )
    dangling: Literal["drop", "add"] | None = _setting(
        COLUMNS,
        "Tables: drop edges to ids that the nodes lack, or add those ids as unlabelled vertices "
        "[default: stop].",
    )
    label_bins: int | None = _setting(
        COLUMNS,
        "Tables: group a label that is a quantity into this many classes of equal size "
        "[default: don't].",
        ge=2,
        le=1000,
    )
    edge_split_column: str | None = _setting(
        COLUMNS,
        "Links: the edges' column that says train, val or test; or none [default: by its name].",
        min_length=1,
    )
    time_column: str | None = _setting(
        COLUMNS,
        "Links: the edges' column of times, to hold out the latest edges; or none for random ones "
        "[default: by its name].",
        min_length=1,
    )
    edge_shares: str | None = _setting(
        DATA | MODEL, "Links: percentages of training, validation and test edges [85,5,10]."
    )
    earlier_key: str | None = _setting(DATA | MODEL, None)
    """To resume or apply a run whose record has format 1: that record's key of its dataset."""
    method: str = _setting(
        PARTITION | WORK, f"One of: {', '.join(METHOD_RULES)}; or FILE:CLASS.", DEFAULT_METHOD
    )
    partition: Literal["min-cut", "min-volume", "min-cover", "random"] | None = _setting(
        PARTITION, "How vertices are split among servers and workers [default: min-cut]."
    )

    model: str = _setting(MODEL, f"One of: {', '.join(_MODELS)}; or FILE:CLASS.", "graphsage")
    model_source: Sources | None = _setting(MODEL, None)
    model_settings: tuple[str, ...] | None = _setting(MODEL, None)
    """Those of `MODEL_SETTINGS` that were given. Only they replace a user's model's defaults."""
    allow_approximate: bool | None = _setting(
        FILES, "Train your own model even if its result depends on how the graph is split."
    )
    n_layers: int = _setting(MODEL | WORK, "Convolutions plus linear layers.", 4, ge=1, le=4096)
    n_linear: int = _setting(MODEL | WORK, "Linear layers at the end.", 1, ge=0)
    n_hidden: int = _setting(MODEL, "Hidden width.", 64, ge=1, le=65536)
    norm: Literal["layer", "batch", "none"] | None = _setting(
        MODEL, "Normalisation [default: layer; for gcnii, none]."
    )
    decoder: Literal["dot", "mlp"] | None = _setting(
        MODEL, "Links: what scores a pair from its two ends' outputs [default: dot]."
    )
    learned_embeddings: int | None = _setting(
        MODEL | WORK,
        "Learn a row of this width per vertex, as more features. The default model is then gcn.",
        ge=1,
        le=65536,
    )
    ignore_features: bool | None = _setting(
        DATA | MODEL, "With --learned-embeddings: take those in place of the features."
    )

    n_epochs: int = _setting(STOPPING, "Epochs; 0 saves the initial weights.", 100, ge=0)
    lr: float = _setting(RESULT, "Adam's learning rate.", 0.01, ge=0)
    lr_schedule: Literal["cosine", "linear", "step"] | None = _setting(
        RESULT, "How the learning rate falls during the run [default: it stays]."
    )
    lr_warmup: int | None = _setting(
        RESULT, "Epochs over which the learning rate rises to --lr [default: none].", ge=1
    )
    class_weights: str | None = _setting(
        RESULT,
        "Weights of the classes in the loss: balanced, or as in fraud=10,spam=2 [default: 1 each].",
        min_length=1,
    )
    dropout: float = _setting(MODEL, "Dropout probability.", 0.5, ge=0, lt=1)
    weight_decay: float = _setting(RESULT, "L2 penalty.", 0.0, ge=0)
    seed: int = _setting(
        DATA | MODEL, "Seed of weights, dropout, samples, splits.", 0, ge=0, lt=2**63
    )
    dtype: Literal["float32", "float64", "bfloat16", "tfloat32"] = _setting(
        MODEL,
        "Type of the activations; tfloat32 is float32 with products on a GPU's tensor cores.",
        "float32",
    )
    log_every: int = _setting(RESULT, "Epochs between progress lines and evaluations.", 10, ge=1)
    metric: MetricName | None = _setting(
        RESULT,
        "The validation figure that picks the best epoch "
        "[default: accuracy; multi-label: micro-f1; regression: r2; links: roc-auc; "
        "an OGB set: its own].",
    )
    patience: int | None = _setting(
        STOPPING,
        "Stop once a validation finds the best this many epochs old [default: never].",
        ge=1,
    )
    no_eval: bool = _setting(DATA, "Skip evaluation, logits and predictions.", default=False)
    device: Device | None = _setting(
        HARDWARE, "What computes; auto takes the GPUs where there are any [default: auto]."
    )
    backend: Backend | None = _setting(
        HARDWARE,
        "What carries rows between workers; auto takes NCCL if each has a GPU of its "
        "own [default: auto].",
    )
    threads: int | None = _setting(
        HARDWARE | SPEED, "Threads per worker [default: its share of the cores].", ge=1, le=1024
    )
    checkpoint_every: int = _setting(FILES, "Epochs between checkpoints; 0 for none.", 0, ge=0)
    tensorboard: bool | None = _setting(FILES, "Write TensorBoard curves to the run's folder.")
    no_baselines: bool | None = _setting(
        FILES, "Do not score the baselines, such as the majority class."
    )
    timeout: float | None = _setting(FILES, None, gt=0)
    """Seconds after which the launcher ends the run as failed."""
    device_memory: ByteSize | None = _setting(
        SPEED, "Memory per worker to plan on, such as 16GB [default: what is free].", gt=0
    )

    wire: Literal["float32", "bfloat16", "int8"] | None = _option(
        RESULT,
        "Round the rows that cross servers to this type, which is approximate [default: don't].",
    )
    gradient_wire: Literal["float32", "bfloat16", "int8"] | None = _setting(
        RESULT,
        "Round the gradients that cross servers to this type, which is approximate "
        "[default: don't].",
    )
    recompute: bool | None = _option(
        RESULT, "Keep fewer activations, and compute them again in backward."
    )
    flexible_hop: int | None = _option(
        WORK, "Hops to preload [flx: all that fit; min-cover: 1, the inputs].", ge=0
    )
    fetch_cost: int | None = _option(
        WORK,
        "min-cover: compute another server's row where that is cheaper than fetching it, at this "
        "many rows' work per fetch [default: always fetch].",
        ge=1,
        le=MAX_FETCH_COST,
    )
    subgraph_hop: int | None = _option(
        WORK, "eas: hops beyond the server [1]; saint: walk length.", ge=0
    )
    sampler: Literal["sage", "saint", "cluster", "eas", "ladies"] | None = _option(
        PARTITION | WORK, "cob, bulk-sampling: the sampler [sage]."
    )
    fanout: _Fanout | tuple[_Fanout, ...] | None = _option(
        WORK,
        "Neighbours per vertex (ladies: vertices per layer), -1 for all; or one number per "
        "convolution, the last first [cob: 25, eas: 15, bulk-sampling: 15,10,5, ladies: 1024].",
    )
    epoch_iter: int | None = _option(WORK, "cob, eas: batches per epoch [1].", ge=1)
    batch_size: int | None = _option(
        WORK,
        "Targets per step: for cob and eas per server, for bulk-sampling per worker [1024].",
        ge=1,
    )
    resample_every: int | None = _option(
        RESULT, "Epochs between samplings, 0 for once [cob: 1, eas: 0].", ge=0
    )

    stages: int | None = _option(
        PARTITION | WORK, "pipeline: stages [default: as many as fit].", ge=1
    )
    chunks: int | None = _option(
        PARTITION | WORK, "pipeline: chunks of vertices [4 per stage].", ge=1, le=4096
    )
    no_shuffle: bool | None = _option(RESULT, "pipeline: keep one chunk order.")
    history_every: int | None = _option(
        RESULT, "pipeline: epochs that a history is held [23].", ge=1
    )
    historical_gradients: bool | None = _option(
        RESULT, "pipeline: use last epoch's for stale edges."
    )
    gradient_factor: float | None = _option(
        RESULT,
        "pipeline: scales gradients to earlier chunks [2; 1 with either switch above].",
        ge=0,
    )

    policy: str | None = _option(WORK, "vertex-cut: oec, iec, cvc, hvc or FILE:FUNCTION [cvc].")
    policy_source: str | None = _option(WORK, None)
    masters: Literal["contiguous", "min-cut"] | None = _option(
        PARTITION | WORK, "vertex-cut: masters [contiguous]."
    )
    hub_threshold: int | None = _option(WORK, "hvc: a hub has more edges than this [1000].", ge=0)

    bulk: int | None = _option(
        RESULT, "bulk-sampling: minibatches that a worker samples at once [4].", ge=1
    )
    replication: int | None = _option(
        PARTITION | WORK,
        "bulk-sampling: split graph and features in blocks, each on this many workers.",
        ge=1,
    )
    replicate_graph: bool | None = _option(
        RESULT, "bulk-sampling: with --replication, split only features."
    )
    row_cache: ByteSize | None = _option(
        RESULT,
        "bulk-sampling: memory per worker for other servers' most wanted feature rows, "
        "such as 2GB or 0 [a quarter of a block].",
        ge=0,
    )
    local_targets: bool | None = _option(
        PARTITION | WORK,
        "bulk-sampling: a worker's minibatch is the step's targets in its own block, "
        "which changes the samples.",
    )

    boundary_rate: float | None = _option(
        RESULT, "bns: the share of the halo that an epoch keeps [0.1].", ge=0, le=1
    )
    smoothing: float | None = _option(
        RESULT, "pipegcn: weight of the past in a running mean of stale values [0].", ge=0, lt=1
    )
    smooth_only: Literal["rows", "gradients"] | None = _option(
        RESULT, "pipegcn: smooth only these [default: both]."
    )

    method_source: Sources | None = _option(RESULT, None)
    method_options: dict[str, bool | int | float | str | None] | None = _option(RESULT, None)

    command: tuple[str, ...] | None = _option(RESULT, None)
    command_files: dict[str, str] | None = _option(RESULT, None)
    """A hash of each file that `command` names or imports, by its path."""

    @field_validator("task")
    @classmethod
    def _is_a_task(cls, name: str) -> str:
        if name not in TASKS:
            raise ValueError(f"choose from {', '.join(TASKS)}")
        return name

    @field_validator("fanout", mode="before")
    @classmethod
    def _split_fanouts(cls, value: Any) -> Any:
        return value.split(",") if isinstance(value, str) and "," in value else value

    @field_validator(
        *("id_column", "label_column", "feature_columns", "category_columns", "unlabelled"),
        *("weight_column", "source_column", "target_column"),
        *("edge_split_column", "time_column", "edge_shares"),
        mode="before",
    )
    @classmethod
    def _as_flag_text(cls, value: Any) -> Any:
        """Turn a number or a list, given from Python, into the text that the flag would take."""
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return str(value) if type(value) in (int, float) else value

    @field_validator("class_weights", mode="before")
    @classmethod
    def _join_class_weights(cls, value: Any) -> Any:
        """Turn a dictionary, given from Python, into the text that the flag would take."""
        is_named = isinstance(value, dict)
        return ",".join(f"{name}={own}" for name, own in value.items()) if is_named else value

    @property
    def num_convs(self) -> int:
        return self.n_layers - self.n_linear

    @property
    def row_type(self) -> str:
        return row_type(self.dtype)

    @property
    def model_interface(self) -> int:
        """How a user's model is built and called. A stored run's must be as it was trained."""
        return 1 if self.earlier_key else 2

    @property
    def rules(self) -> MethodRules:
        return rules_for(self.model_dump())

    @property
    def task_rules(self) -> TaskRules:
        return TASKS[self.task]

    def input_width(self, num_features: int) -> int:
        """Return the width of a model's input, with the learned embeddings."""
        return (0 if self.ignore_features else num_features) + (self.learned_embeddings or 0)

    def fanouts(self) -> tuple[int, ...]:
        """Return one fanout per convolution, from the output layer inward."""
        assert self.fanout is not None
        return self.fanout if isinstance(self.fanout, tuple) else (self.fanout,) * self.num_convs

    def fitted(self, workers: Sequence[int]) -> "RunSpec":
        """Check the spec against a cluster, and fill in the defaults that depend on its size."""
        return self.model_copy(update=self.rules.fit(sum(workers)))

    def affecting(self, tags: Affects) -> dict[str, Any]:
        """Return the values of the settings that have any of `tags`."""
        return self.model_dump(include=set(settings_that_affect(tags)))

    def computation(self) -> dict[str, Any]:
        """Return the settings that shape the result, without those that are unset."""
        return self.model_dump(mode="json", include=set(RESULT_SETTINGS), exclude_none=True)


def settings_that_affect(tags: Affects) -> list[str]:
    """Return the names of the settings that have any of `tags`, in their declared order."""
    fields: dict[str, Any] = RunSpec.model_fields
    return [name for name, own in fields.items() if own.json_schema_extra["affects"] & tags.value]


RESULT_SETTINGS = settings_that_affect(~NOT_THE_RESULT)
METHOD_OPTIONS = settings_that_affect(Affects.METHOD)
COMMON_SETTINGS = [name for name in RunSpec.model_fields if name not in METHOD_OPTIONS]


def make_spec(**settings: Any) -> RunSpec:
    """Validate `settings` and fill in every default. A spec's own values give the same spec."""
    if (dataset := named_dataset(settings)) is None:
        raise UserError("Give the graph: --dataset, or --nodes and --edges.")
    if isinstance(dataset, str):
        settings = with_dataset(settings, dataset)
    given = tuple(name for name in MODEL_SETTINGS if settings.get(name) is not None)
    unset = [
        name
        for name in ("task", *task_dependent_settings(), *MODEL_SETTINGS)
        if settings.get(name) is None
    ]
    settings = with_task_defaults({k: value for k, value in settings.items() if k not in unset})
    if settings.get("command") is not None:
        settings = with_command(settings)
    if is_user_method(settings.get("method")):
        settings = with_own_method(settings, COMMON_SETTINGS)
    try:
        spec = RunSpec(**settings)
    except ValidationError as error:
        first = {problem["loc"][0]: dict(problem) for problem in reversed(error.errors())}
        known = [*RunSpec.model_fields, *(settings.get("method_options") or ())]
        raise UserError(
            " ".join(_explain(own, known) for own in reversed(first.values()))
        ) from None
    if spec.num_convs < 1:
        raise UserError(
            f"--n-layers {spec.n_layers} with --n-linear {spec.n_linear} leaves no convolution. "
            "--n-layers counts both kinds: raise it, or lower --n-linear."
        )
    if spec.model in ("deepgcn", "gcnii") and spec.n_linear < 1:
        raise UserError(f"{spec.model} ends in a linear layer: set --n-linear to 1 or more.")
    for name in ("metric", "patience"):
        if spec.no_eval and getattr(spec, name) is not None:
            raise UserError(f"{flag(name)} needs validation. Leave out either it or --no-eval.")
    needed_device(spec.device, spec.backend)
    if spec.model not in _MODELS:
        given = given if spec.model_settings is None else spec.model_settings
        of_model = {"model_source": _model_source(spec), "model_settings": given}
        spec = spec.model_copy(update=of_model)
    check_task(spec.rules)
    spec.rules.check_model()
    norm = spec.norm or ("none" if spec.model == "gcnii" else "layer")
    return spec.model_copy(
        update=settle_options(spec.model_dump(), METHOD_OPTIONS) | {"norm": norm}
    )


def _model_source(spec: RunSpec) -> Sources:
    sources = spec.model_source
    if not sources:
        path, source = read_reference(spec.model, "model", _MODELS, example="Net")
        sources = with_imported_files(path, source, "model")
    if len(json.dumps(sources)) > _MAX_MODEL_BYTES:
        raise UserError(
            f"The code of {spec.model} has over {_MAX_MODEL_BYTES:,} bytes. Put the model in a "
            "file of its own, and install what it needs as a package on every host."
        )
    return sources


def needed_device(device: str | None, backend: str | None) -> str:
    """Return `auto`, `cuda` or `cpu`. NCCL carries only GPU tensors, so it implies `cuda`."""
    if backend != "nccl":
        return device or "auto"
    if device == "cpu":
        raise UserError(
            "--backend nccl needs GPUs. With --device cpu, give --backend gloo or auto."
        )
    return "cuda"


def _explain(problem: dict[str, Any], known: list[str]) -> str:
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return f"There is no setting {name!r}. {suggest(name, known)}"
    reason = problem["msg"].lower().removeprefix("value error, ")
    return f"{flag(name)} {problem['input']!r} is not valid: {reason}."
