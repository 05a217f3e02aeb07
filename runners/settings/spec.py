"""The settings of one run, and the checks of how they go together."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, ValidationError

from runners.base.errors import UserError, suggest
from runners.settings import groups
from runners.settings.command import with_command
from runners.settings.groups import BUILT_IN_MODELS, DEFAULT_NORMS, MODEL_SETTINGS
from runners.settings.initial_weights import initial_key
from runners.settings.named_files import named_dataset, with_dataset
from runners.settings.recommending import DEPENDENT_SETTINGS, OPEN_FOR_LINKS, may_recommend
from runners.settings.rules import rules_for, settle_options
from runners.settings.rules.base import MethodRules, Settings, SharedOptions, flag, row_type
from runners.settings.rules.bulk_sampling import BulkSamplingOptions
from runners.settings.rules.command import CommandOptions
from runners.settings.rules.granndis import CobOptions
from runners.settings.rules.halo import HaloOptions
from runners.settings.rules.min_cover import MinCoverOptions
from runners.settings.rules.pipeline import PipelineOptions
from runners.settings.rules.sampling import SamplingOptions
from runners.settings.rules.vertex_cut import VertexCutOptions
from runners.settings.tags import NOT_THE_RESULT, Affects
from runners.settings.tasks import (
    LINK,
    TASKS,
    LinkSettings,
    TaskRules,
    check_task,
    task_dependent_settings,
    with_task_defaults,
)
from runners.settings.user_functions import function_sources
from runners.settings.user_method import with_user_method
from runners.user_code.method_file import is_user_method
from runners.user_code.reading import Sources, read_reference, with_imported_files

_MAX_MODEL_BYTES = 60_000  # A model's source reaches the ranks inside one environment variable.
# Stored keys of runs hold these even at their defaults. Any other setting counts only where it
# differs from its default, so that adding one changes no key.
_ALWAYS_IN_KEYS = {
    *("task", "inductive", "directed", "method", "model", "n_layers", "n_linear", "n_hidden"),
    *("n_epochs", "lr", "dropout", "weight_decay", "seed", "dtype", "log_every", "no_eval"),
}


class RunSpec(
    # The last comes first in `--help` and in records, as pydantic orders inherited fields.
    CommandOptions,
    HaloOptions,
    VertexCutOptions,
    PipelineOptions,
    BulkSamplingOptions,
    CobOptions,
    SamplingOptions,
    MinCoverOptions,
    SharedOptions,
    groups.HardwareSettings,
    groups.OutputSettings,
    groups.EvaluationSettings,
    groups.OptimisationSettings,
    groups.ModelSettings,
    groups.DistributionSettings,
    LinkSettings,
    groups.ColumnSettings,
    groups.DataSettings,
):
    """A run's settings, under flat names. `make_spec` fills in defaults and checks them."""

    model_config = ConfigDict(defer_build=False)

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

    def fanouts(self) -> tuple[int, ...]:
        """Return one fanout per convolution, from the output layer inward."""
        assert self.fanout is not None
        return self.fanout if isinstance(self.fanout, tuple) else (self.fanout,) * self.num_convs

    def fitted(self, workers: Sequence[int]) -> "RunSpec":
        """Check the spec against a cluster, and fill in the defaults that depend on its size."""
        return self.model_copy(update=self.rules.fit(sum(workers)))

    def settled(self, by_data: Settings, workers: Sequence[int]) -> "RunSpec":
        """Return the spec with the defaults that `PreparedData.settled` brings."""
        spec = self
        if self.left_to_data and by_data:
            given = self.model_dump(exclude=set(self.left_to_data))
            spec = make_spec(**by_data | given).fitted(workers)
        return spec.model_copy(update={"left_to_data": None})

    def affecting(self, tags: Affects) -> Settings:
        """Return the values of the settings that have any of `tags`."""
        return self.model_dump(include=set(settings_that_affect(tags)))

    def computation(self) -> Settings:
        """Return the settings that shape the result, as a run's key and checkpoints hold them."""
        changed = self.model_dump(mode="json", include=set(RESULT_SETTINGS), exclude_defaults=True)
        return self.model_dump(mode="json", include=_ALWAYS_IN_KEYS) | changed


def settings_that_affect(tags: Affects) -> list[str]:
    """Return the names of the settings that have any of `tags`, in their declared order."""
    return [name for name in RunSpec.model_fields if RunSpec.declaration(name).affects & tags]


RESULT_SETTINGS = settings_that_affect(~NOT_THE_RESULT)
METHOD_OPTIONS = settings_that_affect(Affects.METHOD)
COMMON_SETTINGS = [name for name in RunSpec.model_fields if name not in METHOD_OPTIONS]
DEFAULTS = {
    name: field.default for name, field in RunSpec.model_fields.items() if not field.is_required()
}


def has_open_default(name: str) -> bool:
    """Whether a task or a user's model may replace the setting's declared default."""
    return name in (*MODEL_SETTINGS, *task_dependent_settings(), *OPEN_FOR_LINKS)


def make_spec(**settings: Any) -> RunSpec:
    """Validate `settings` and fill in every default. A spec's own values give the same spec."""
    given_to_model = tuple(name for name in MODEL_SETTINGS if settings.get(name) is not None)
    spec = _validated(_completed(settings))
    _check_combinations(spec)
    if spec.model not in BUILT_IN_MODELS:
        spec = _with_user_model(spec, given_to_model)
    spec = spec.model_copy(update=function_sources(spec.model_dump()) | _initial_weights(spec))
    check_task(spec.rules)
    spec.rules.check_model()
    defaults = settle_options(spec.model_dump(), METHOD_OPTIONS)
    defaults["norm"] = spec.norm or DEFAULT_NORMS.get(spec.model, DEFAULT_NORMS[""])
    return spec.model_copy(update=defaults)


def _completed(settings: Settings) -> Settings:
    """Add what follows from the dataset's files, the task, a command or a user's method."""
    dataset = named_dataset(settings)
    if dataset is None:
        raise UserError("Give the graph: --dataset, or --nodes and --edges.")
    if isinstance(dataset, str):
        settings = with_dataset(settings, dataset)
    may_be_none = [name for name in settings if name == "task" or has_open_default(name)]
    unset = [name for name in may_be_none if settings[name] is None]
    settings = {name: value for name, value in settings.items() if name not in unset}
    if settings.get("task") == LINK and may_recommend(settings):
        settings = {"left_to_data": _left_to_data(settings)} | settings
    settings = with_task_defaults(settings)
    if settings.get("command") is not None:
        settings = with_command(settings)
    if is_user_method(settings.get("method")):
        settings = with_user_method(settings, COMMON_SETTINGS)
    return settings


def _left_to_data(given: Settings) -> tuple[str, ...]:
    """The methods' options are among them, since some follow from the model's depth."""
    given = given | {"ignore_features": given.get("ignore_features") or None}  # A switch.
    return tuple(name for name in (*DEPENDENT_SETTINGS, *METHOD_OPTIONS) if given.get(name) is None)


def _validated(settings: Settings) -> RunSpec:
    try:
        return RunSpec(**settings)
    except ValidationError as error:
        known = [*RunSpec.model_fields, *(settings.get("method_options") or ())]
        messages: dict[str, str] = {}
        for problem in error.errors():
            name = str(problem["loc"][0])
            if problem["type"] == "extra_forbidden":
                message = f"There is no setting {name!r}. {suggest(name, known)}"
            else:
                reason = problem["msg"].lower().removeprefix("value error, ")
                message = f"{flag(name)} {problem['input']!r} is not valid: {reason}."
            messages.setdefault(name, message)  # A union has a problem for each of its types.
        raise UserError(" ".join(messages.values())) from None


def _check_combinations(spec: RunSpec) -> None:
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


def _with_user_model(spec: RunSpec, given: tuple[str, ...]) -> RunSpec:
    """Add the model's source, and which settings it is given, unless a stored spec has them."""
    sources: Sources | None = spec.model_source
    if not sources:
        path, source = read_reference(spec.model, "model", BUILT_IN_MODELS, example="Net")
        sources = with_imported_files(path, source, "model")
    if len(json.dumps(sources)) > _MAX_MODEL_BYTES:
        raise UserError(
            f"The code of {spec.model} has over {_MAX_MODEL_BYTES:,} bytes. Put the model in a "
            "file of its own, and install what it needs as a package on every host."
        )
    if spec.model_settings is not None:
        given = spec.model_settings
    return spec.model_copy(update={"model_source": sources, "model_settings": given})


def _initial_weights(spec: RunSpec) -> Settings:
    """Return where the weights are from any folder, and their hash unless a stored spec has it."""
    if spec.init_from is None:
        return {"init_key": None}
    path = Path(spec.init_from).expanduser().absolute()
    return {"init_from": str(path), "init_key": spec.init_key or initial_key(path)}


def needed_device(device: str | None, backend: str | None) -> str:
    """Return `auto`, `cuda` or `cpu`. NCCL carries only GPU tensors, so it implies `cuda`."""
    if backend != "nccl":
        return device or "auto"
    if device == "cpu":
        raise UserError(
            "--backend nccl needs GPUs. With --device cpu, give --backend gloo or auto."
        )
    return "cuda"
