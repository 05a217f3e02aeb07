"""Experiments over a grid of settings: those in `configs.py`, `scaling`, `links`, `rivals`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator

from ae.experiments import columns
from ae.experiments.catalog import EXPERIMENTS, ClusterShape, Epochs, Experiment, RowSettings
from ae.experiments.user_claims import NEEDS_EVALUATION, UserClaim
from ae.results.sources import LONE_RUNS
from launcher.base.cluster import MAX_SANDBOX_SERVERS, format_rate, parse_rate
from launcher.base.errors import LaunchError
from runners.base.errors import UserError, suggest
from runners.settings.named_files import FILE_SETTINGS
from runners.settings.rules.base import Settings
from runners.settings.spec import RunSpec
from runners.user_code.method_file import is_user_method

MAX_WORKERS = 256
COLUMNS = (
    *(replace(column, decimals=1) for column in (columns.EPOCH, columns.COMM)),
    columns.TRAFFIC,
    columns.LINK_TOTAL,
    replace(columns.SPEEDUP, meaning="Speedup is over the first method at the same point."),
    columns.VALIDATION,
    columns.ACCURACY,
    columns.TIME_TO_ACCURACY,
)
CLUSTER_AXES = ("servers", "workers", "link")

_MAX_ROWS = 10_000
_RIVALS = ("full-batch", "flx", "min-cover", "vertex-cut", "pipeline", "eas", "bns", "pipegcn")
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,39}", re.ASCII)


class UserExperiment(BaseModel):
    """An entry of `experiments` in `configs.py`."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    title: str | None = None
    extends: Literal["rivals"] | None = None
    """The experiment whose rows come before `methods`, and whose settings are the defaults."""
    settings: dict[str, JsonValue] = {}
    grid: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = {}
    methods: dict[str, dict[str, JsonValue]] = {}
    """Each method's settings, by its label. The first method is the baseline."""
    without: list[str] = []
    """The rows of `extends` to leave out."""
    claims: list[UserClaim] = []

    @field_validator("methods", mode="before")
    @classmethod
    def _label_names(cls, value: Any) -> Any:
        """A method without options may be given by its name alone."""
        if isinstance(value, list) and all(isinstance(entry, str | dict) for entry in value):
            labelled: dict[str, Any] = {}
            for entry in value:
                label = _label(entry)
                if labelled.setdefault(label, entry) != entry:
                    raise ValueError(f"two rows would be called {label!r}, so label them in a dict")
            value = labelled
        if isinstance(value, dict):
            return {
                label: {"method": entry} if isinstance(entry, str) else entry
                for label, entry in value.items()
            }
        return value


def _label(entry: str | Settings) -> str:
    """Name an entry of a list of methods after its method, or after its command's words."""
    if isinstance(entry, str):
        return entry
    if isinstance(words := entry.get("command"), list) and words:
        return " ".join(PurePath(str(word)).name for word in words)[:40].strip()
    return str(entry.get("method", "command" if "command" in entry else "auto"))


def user_experiment(name: str, entry: UserExperiment) -> Experiment:
    taken = [*EXPERIMENTS, *SHIPPED, "all", LONE_RUNS]
    if not _NAME.fullmatch(name) or name.lower() in map(str.lower, taken):
        raise UserError(
            f"An experiment cannot be called {name!r}. Use up to 40 letters, digits, - and _, "
            f"and none of: {', '.join(taken)}. Its `title` may be any text."
        )
    try:
        return _build(name, entry)
    except (UserError, LaunchError) as error:
        raise UserError(f"Experiment {name}: {error}") from None


def describe_value(axis: str, value: Any) -> str:
    if axis == "link" and isinstance(value, int | None):
        return format_rate(value) if value else "unshaped"
    if axis in ("servers", "workers"):
        counted = f"{value} {axis.removesuffix('s') if value == 1 else axis}"
        return f"{counted} each" if axis == "workers" else counted
    return f"{axis}={','.join(map(str, value)) if isinstance(value, list) else value}"


def _build(name: str, entry: UserExperiment) -> Experiment:
    is_open = _has_user_method(entry)
    shared = _as_settings(entry.settings, is_open)
    settings = {key: _parse(key, value) for key, value in shared.items()}
    grid = _as_settings(entry.grid, is_open)
    axes = {key: [_parse(key, value) for value in values] for key, values in grid.items()}
    methods = {label: _as_settings(options, is_open) for label, options in entry.methods.items()}
    methods = _inherited_methods(entry) | methods
    per_method = {key for options in methods.values() for key in options}
    if twice := axes.keys() & {*settings, *per_method}:
        raise UserError(f"{min(twice)} is an axis of the grid, so set it nowhere else.")
    if common := per_method & {*CLUSTER_AXES, *FILE_SETTINGS, "dataset", "seed"}:
        raise UserError(f"Methods share their {min(common)}: move it to `settings` or `grid`.")
    for axis, values in axes.items():
        if len({describe_value(axis, value) for value in values}) < len(values):
            raise UserError(f"The axis {axis} has a value twice. Remove one.")
    if "method" in axes and methods:
        raise UserError("Give either `methods` or an axis `method`, not both.")
    if not methods:
        named = axes.pop("method", [settings.get("method", RunSpec.model_fields["method"].default)])
        methods = {str(method): {"method": method} for method in named}
    datasets = axes.pop("dataset", [settings.pop("dataset")] if "dataset" in settings else [])
    if (size := prod(map(len, axes.values())) * len(methods)) > _MAX_ROWS:
        raise UserError(f"The grid has {size:,} rows. Keep it to {_MAX_ROWS:,}.")
    rows = partial(_rows, axes=axes, methods=methods, settings=settings)
    claims = []
    for number, claim in enumerate(entry.claims, start=1):
        try:
            claims.append(_stored_claim(claim.among(list(methods)), axes, methods, settings))
        except (UserError, LaunchError) as error:
            raise UserError(f"Claim {number}: {error}") from None
    return replace(
        SHIPPED[entry.extends] if entry.extends else Experiment(name, name, columns=COLUMNS),
        name=name,
        title=entry.title or name,
        rows=rows,
        datasets=tuple(map(str, datasets)),
        user_claims=claims,
    )


def _inherited_methods(entry: UserExperiment) -> dict[str, Settings]:
    if not entry.extends:
        if entry.without:
            raise UserError('`without` leaves out rivals, so it needs "extends": "rivals".')
        return {}
    for name in entry.without:
        if name not in _RIVALS:
            raise UserError(f"There is no rival {name!r}. {suggest(name, _RIVALS)}")
    return {name: {"method": name} for name in _RIVALS if name not in entry.without}


def _stored_claim(
    claim: UserClaim, axes: Mapping[str, list[Any]], methods: RowSettings, settings: Settings
) -> Settings:
    """Check a claim against the grid, and return it as a sweep stores it."""
    point = {key: _parse(key, value) for key, value in _as_settings(claim.at, True).items()}
    for axis, value in point.items():
        if value not in axes.get(axis, []):
            raise UserError(f"The grid has no point with {describe_value(axis, value)}.")
    rows = (settings | dict(methods[str(label)]) for label in (claim.row, claim.against))
    if claim.figure in NEEDS_EVALUATION and any(row.get("no_eval") for row in rows):
        raise UserError(f"{claim.figure} needs evaluation. Leave out `no_eval`.")
    return claim.model_dump(exclude_none=True) | {"at": point}


def _has_user_method(entry: UserExperiment) -> bool:
    named = [row.get("method") for row in (entry.settings, *entry.methods.values())]
    return any(map(is_user_method, [*named, *entry.grid.get("method", [])]))


def _as_settings(values: Mapping[str, Any], is_open: bool) -> Settings:
    """Respell keys such as `--n-hidden` as `n_hidden`, and refuse unknown ones.

    With `is_open` they may be the options of a user's method, which its spec checks later.
    """
    named = {key.lstrip("-").replace("-", "_"): value for key, value in values.items()}
    known = [*RunSpec.model_fields, *CLUSTER_AXES]
    for key in named:
        if key not in known and not is_open:
            raise UserError(f"There is no setting {key!r}. {suggest(key, known)}")
    return named


def _parse(key: str, value: Any) -> Any:
    if key == "link" and value is not None:
        return parse_rate(str(value))
    limits = {"servers": (1, MAX_SANDBOX_SERVERS), "workers": (1, MAX_WORKERS), "seed": (0, 2**62)}
    if key in limits:
        least, most = limits[key]
        if type(value) is not int or not least <= value <= most:
            raise UserError(f"{key} is {value!r}. Give a whole number from {least} to {most}.")
    return value


def _rows(
    shape: ClusterShape, axes: Mapping[str, list[Any]], methods: RowSettings, settings: Settings
) -> RowSettings:
    """Make a row for each point of the grid and each method, ordered by point."""
    rows = {}
    for values, (series, options) in product(product(*axes.values()), methods.items()):
        point = dict(zip(axes, values, strict=True))
        row = {**settings, **point, **options}
        if "link" in row and not shape.in_sandbox:
            raise UserError(
                "It sets link rates, which only the sandbox can emulate. Run it there, as with "
                "--servers 2 --workers 2, or leave `link` out."
            )
        workers = _workers(shape, row.pop("servers", len(shape.workers)), row.get("workers"))
        label = ", ".join([*(describe_value(*pair) for pair in point.items()), series])
        rows[label] = row | {"workers": workers, "point": point, "series": series}
    return rows


def _workers(shape: ClusterShape, num_servers: int, each: int | None) -> tuple[int, ...]:
    """Count the workers of the first `num_servers` hosts. A sandbox repeats its last host."""
    if num_servers > len(shape.workers) and not shape.in_sandbox:
        raise UserError(
            f"It asks for {num_servers} servers, but `hosts` has {len(shape.workers)}. "
            "Add hosts, or lower `servers`."
        )
    padded = shape.workers + shape.workers[-1:] * num_servers
    counts = padded[:num_servers]
    return tuple(each or count for count in counts)


def _standard_methods(shape: ClusterShape, *labels: str) -> RowSettings:
    known = {**EXPERIMENTS["AE1"].rows(shape), "min-cover": {"method": "min-cover"}}
    return {label: known[label] for label in labels}


def _scaling(shape: ClusterShape) -> RowSettings:
    """Make rows for 1, 2, 4, ... servers, up to all of them, and at least 4 in the sandbox."""
    most = max(len(shape.workers), 4 if shape.in_sandbox else 1)
    counts = sorted({min(2**power, most) for power in range(9)})
    methods = _standard_methods(shape, "Opt_FB", "FLX", "EAS", "min-cover")
    return _rows(shape, {"servers": counts}, methods, {})


def _links(shape: ClusterShape) -> RowSettings:
    rates = [parse_rate(rate) for rate in ("100mbit", "300mbit", "1gbit", "3gbit", "10gbit")]
    methods = _standard_methods(shape, "Opt_FB", "FLX", "CoB", "EAS", "min-cover")
    return _rows(shape, {"link": rates}, methods, {})


SHIPPED = {
    name: Experiment(name, title, rows, {"no_eval": True}, Epochs(100, 20, 12), COLUMNS)
    for name, title, rows in (
        ("scaling", "Scaling with Servers", _scaling),
        ("links", "Speedup against Link Rate", _links),
    )
}
SHIPPED["rivals"] = Experiment(
    "rivals",
    "Whole-Graph Methods",
    lambda shape: _rows(shape, {}, {name: {"method": name} for name in _RIVALS}, {}),
    {"log_every": 2},
    Epochs(500, 60, 40, {"amazon-computers": 200}),
    COLUMNS,
)
