"""Reading `configs.py`. docs/clusters.md describes each key."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from ae.experiments.grids import MAX_WORKERS, UserExperiment, user_experiment
from ae.experiments.user_claims import UserClaim
from launcher.base.cluster import (
    DEFAULT_STALL_TIMEOUT,
    ClusterSpec,
    Host,
    SshClient,
    parse_login,
    parse_rate,
)
from launcher.base.errors import LaunchError
from runners.base.errors import UserError, suggest
from runners.base.places import expanded
from runners.datasets.named.names import anchored
from runners.settings.groups import Backend, Device
from runners.settings.named_files import FILE_SETTINGS, named_dataset, with_paths
from runners.settings.spec import needed_device
from runners.settings.user_functions import FUNCTION_SETTINGS
from runners.user_code.importing import run_source, user_errors
from runners.user_code.reading import read_source, split_reference

_REFERENCES = ("method", *FUNCTION_SETTINGS)

SSH_CONFIG_VARIABLE = "HALOGRAPH_SSH_CONFIG"

SANDBOX = "sandbox"
SANDBOX_LINK = "100mbit"
SANDBOX_WORKERS = 2
MIN_STALL_TIMEOUT = 2

_HOME = re.compile(r"^\$(HOME|\{HOME\})(?=/|$)")

_Text = Annotated[str, StringConstraints(min_length=1, pattern=r"^[^\x00]*$")]
_Name = Annotated[str, StringConstraints(pattern=r"^[^=\x00]+$")]
_Variables = dict[_Name, Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]]
_Count = Annotated[int, Field(ge=1, le=MAX_WORKERS)]
_Gpu = (
    Annotated[int, Field(ge=0)] | Annotated[str, StringConstraints(pattern=r"^(GPU|MIG)-[\w/-]+$")]
)


@dataclass(frozen=True)
class Config:
    cluster: ClusterSpec
    datasets: tuple[str, ...] | None = None
    data_loc: str | None = None
    workspace_loc: str | None = None
    experiments: dict[str, UserExperiment] = field(default_factory=dict)
    device: Device | None = None
    backend: Backend | None = None

    def overridden(self, device: Device | None, backend: Backend | None) -> "Config":
        """Return the config with `device` and `backend` in place of its own, where given."""
        config = replace(self, device=device or self.device, backend=backend or self.backend)
        needed_device(config.device, config.backend)
        return config


class _Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class _HostKeys(_Keys):
    host: _Text
    workers: _Count | None = None
    gpus: Annotated[list[_Gpu], Field(min_length=1)] | None = None
    python: _Text | None = None
    address: _Text | None = None
    interface: _Text | None = None
    env: _Variables = {}
    cache_loc: _Text | None = None
    transport: SshClient | None = None


class _GlobalKeys(_Keys):
    hosts: Annotated[list[_HostKeys], Field(min_length=1)]
    gpus_per_server: _Count | None = None
    device: Device | None = None
    backend: Backend | None = None
    num_runners: int | None = None
    env_loc: _Text | None = None
    workspace_loc: _Text | None = None
    data_loc: _Text | None = None
    runner_loc: Any = None
    our_runner_loc: Any = None
    datasets: Annotated[list[_Text], Field(min_length=1)] | None = None
    link: _Text | None = SANDBOX_LINK
    cache_loc: _Text | None = None
    ssh_config: _Text | None = None
    transport: SshClient = "auto"
    stall_timeout: Annotated[float, Field(ge=MIN_STALL_TIMEOUT)] = DEFAULT_STALL_TIMEOUT
    env: _Variables = {}
    forward_env: list[_Name] = []
    experiments: dict[str, UserExperiment] = {}


def default_config(servers: int | None = None, workers: int | None = None) -> Config:
    """Return the sandbox that the shipped `configs.py` describes."""
    return parse_config(
        {"hosts": [SANDBOX] * (servers or 2), "gpus_per_server": workers}, Path.cwd()
    )


def load_config(path: Path) -> Config:
    return config_of_file(read_values(path), path)


def config_of_file(values: dict[str, Any], path: Path) -> Config:
    """Parse the `values` that were read from `path`, which any error names."""
    try:
        return parse_config(values, path.absolute().parent)
    except (UserError, LaunchError) as error:
        raise UserError(f"{path}: {error}") from None


def parse_config(values: dict[str, Any], base: Path) -> Config:
    """Relative paths are taken from `base`; `~` and variables are left for each host to expand."""
    keys = _validate(values)
    if keys.num_runners not in (None, len(keys.hosts)):
        raise UserError(
            f"num_runners is {keys.num_runners}, but hosts has {len(keys.hosts)} entries. "
            "Make them agree, or remove num_runners."
        )
    in_sandbox = {entry.host.strip().lower() == SANDBOX for entry in keys.hosts}
    if len(in_sandbox) > 1:
        raise UserError(f"hosts mixes {SANDBOX!r} with real hosts. Use one kind or the other.")
    is_sandbox = in_sandbox.pop()
    link_is_set = "link" in keys.model_fields_set and bool(keys.link)
    if link_is_set and not is_sandbox:
        raise UserError("link shapes the sandbox's links only. Remove it to use real hosts.")
    ssh_config = _located(keys.ssh_config, base)
    if ssh_config is None:
        ssh_config = _located(os.environ.get(SSH_CONFIG_VARIABLE) or None, Path.cwd())
    cluster = ClusterSpec(
        kind="sandbox" if is_sandbox else "ssh",
        hosts=tuple(_host(index, keys, is_sandbox, base) for index in range(len(keys.hosts))),
        link=parse_rate(keys.link) if is_sandbox and keys.link else None,
        link_is_required=link_is_set,
        ssh_config=ssh_config and expanded(ssh_config),
        stall_timeout=keys.stall_timeout,
    )
    datasets = tuple(_dataset(name, base) for name in keys.datasets) if keys.datasets else None
    config = Config(
        cluster=cluster,
        datasets=datasets,
        data_loc=_located(keys.data_loc, base),
        workspace_loc=_located(keys.workspace_loc, base),
        experiments=_experiments(keys.experiments, base),
    )
    return config.overridden(keys.device, keys.backend)


def _experiments(entries: dict[str, UserExperiment], base: Path) -> dict[str, UserExperiment]:
    if len({name.lower() for name in entries}) < len(entries):
        raise UserError("Two experiments have names that differ only in case. Rename one.")
    for name, experiment in entries.items():
        try:
            _files_as_datasets(experiment)
        except UserError as error:
            raise UserError(f"Experiment {name}: {error}") from None
        _resolve_paths(experiment, base)
        user_experiment(name, experiment)  # Refuses a faulty one now, whether or not it is run.
    return entries


def _resolve_paths(experiment: UserExperiment, base: Path) -> None:
    settings, grid = experiment.settings, experiment.grid
    resolvers: dict[str, Callable[[Any], Any]] = {
        "dataset": lambda name: _dataset(str(name), base),
        "model": lambda name: _with_variables(str(name)),
        **dict.fromkeys(_REFERENCES, lambda name: _reference(name, base)),
    }
    for key, resolve in resolvers.items():
        if key in settings:
            settings[key] = resolve(settings[key])
        if key in grid:
            grid[key] = [resolve(value) for value in grid[key]]
    if settings.get("dataset_path"):
        settings["dataset_path"] = _located(str(settings["dataset_path"]), base)
    for row in experiment.methods.values():
        for key in row.keys() & _REFERENCES:
            row[key] = _reference(row[key], base)
    for row in (settings, *experiment.methods.values()):
        if isinstance(words := row.get("command"), list):
            row["command"] = [
                _beside(word, base) if isinstance(word, str) else word for word in words
            ]


def _files_as_datasets(experiment: UserExperiment) -> None:
    """Replace `nodes`, `edges` and `features` with a dataset for each of their combinations."""
    values = {key.lstrip("-"): [value] for key, value in experiment.settings.items()}
    axes = {key.lstrip("-"): each for key, each in experiment.grid.items()}
    keys = [key for key in ("dataset", *FILE_SETTINGS) if key in values | axes]
    if set(keys) <= {"dataset"}:
        return
    if twice := values.keys() & axes.keys() & set(keys):
        raise UserError(f"{min(twice)} is an axis of the grid, so set it nowhere else.")
    points = product(*((values | axes)[key] for key in keys))
    datasets = [named_dataset(dict(zip(keys, point, strict=True))) for point in points]
    experiment.settings = {
        k: value for k, value in experiment.settings.items() if k.lstrip("-") not in keys
    }
    experiment.grid = {k: each for k, each in experiment.grid.items() if k.lstrip("-") not in keys}
    experiment.grid["dataset"] = datasets


def _reference(name: Any, base: Path) -> Any:
    file, class_name = split_reference(str(name))
    return f"{_beside(_with_variables(file), base)}:{class_name}" if file else name


def _beside(name: str, base: Path) -> str:
    """If `name` is a file beside the config, return its path from here; else `name` itself."""
    is_beside = not os.path.isabs(name) and os.path.isfile(base / name)
    is_here = base.resolve() == Path.cwd().resolve()
    return os.path.relpath(base / name) if is_beside and not is_here else name


def _host(index: int, keys: _GlobalKeys, is_sandbox: bool, base: Path) -> Host:
    entry = keys.hosts[index]
    name = f"{SANDBOX}-{index}" if is_sandbox else entry.host.strip()
    parse_login(name)
    workers = entry.workers or len(entry.gpus or ()) or keys.gpus_per_server
    forwarded = {name: os.environ[name] for name in keys.forward_env if name in os.environ}
    python = entry.python or keys.env_loc
    return Host(
        name=name,
        workers=workers or (SANDBOX_WORKERS if is_sandbox else None),
        python=_located(python, base) if python and "/" in python else python,
        gpus=tuple(entry.gpus) if entry.gpus else None,
        address=entry.address,
        interface=entry.interface,
        env=forwarded | keys.env | entry.env,
        cache=_located(entry.cache_loc or keys.cache_loc, base),
        transport=entry.transport or keys.transport,
    )


def _located(path: str | None, base: Path) -> str | None:
    if path is None:
        return None
    path = _HOME.sub("~", path)
    return path if path.startswith(("~", "$")) else os.path.abspath(base / path)


def _dataset(name: str, base: Path) -> str:
    return anchored(with_paths(name, _with_variables), base)


def _with_variables(path: str) -> str:
    """Expand this machine's variables, for a file that it looks for first. Home stays `~`."""
    path = _HOME.sub("~", path)
    return expanded(path) if "$" in path else path


def _validate(values: dict[str, Any]) -> _GlobalKeys:
    values = {key: _plain(value) for key, value in values.items()}
    if isinstance(values.get("hosts"), list):
        values["hosts"] = [{"host": h} if isinstance(h, str) else h for h in values["hosts"]]
    if isinstance(values.get("datasets"), list):
        values["datasets"] = [_listed_dataset(each) for each in values["datasets"]]
    try:
        return _GlobalKeys.model_validate(values)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(dict(item)) for item in error.errors())
        raise UserError(" ".join(problems)) from None


def _listed_dataset(entry: Any) -> Any:
    if isinstance(entry, dict) and not (entry and entry.keys() <= set(FILE_SETTINGS)):
        raise UserError(
            "A dict in `datasets` has the keys 'nodes', 'edges' and perhaps 'features'. "
            "Choose columns in an experiment's `settings`, or with flags."
        )
    return named_dataset(entry) if isinstance(entry, dict) else entry


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _explain(problem: dict[str, Any]) -> str:
    """Word one of pydantic's errors. Values are left out, since one under `env` may be secret."""
    first, *rest = problem["loc"]
    where = str(first) + "".join(f"[{part!r}]" for part in rest)
    keys: type[BaseModel] = _HostKeys if rest else _GlobalKeys
    if first == "experiments":
        is_in_claim = len(rest) > 2 and rest[1] == "claims"
        keys = UserClaim if is_in_claim else UserExperiment
    known = keys.model_fields
    if problem["type"] == "extra_forbidden":
        return f"There is no key {where}. {suggest(str(problem['loc'][-1]), known)}"
    if rest[1:2] == ["gpus"] and len(rest) > 3:  # A number and a name each fail; report one.
        return f"{where.rpartition('[')[0]} must be a GPU's number, or its GPU-... or MIG-... name."
    if problem["type"] == "missing":
        return f"The key {where} is missing."
    if problem["type"] == "model_type" and first == "experiments":
        return f"{where} must be a dict, with keys among {', '.join(known)}."
    if problem["type"] == "model_type":
        return f"{where} must be a host's name, or a dict with the key 'host'."
    return f"{where} is not valid: {problem['msg'][0].lower()}{problem['msg'][1:]}."


def read_values(path: Path) -> dict[str, Any]:
    source = read_source(path, "config")
    module = ModuleType("configs")
    with user_errors(str(path)):
        run_source(source, str(path.absolute()), module)
    values = vars(module).get("global_configs")
    if not isinstance(values, dict):
        raise UserError(
            f"{path} must define a dict, as in global_configs = {{'hosts': ['a', 'b']}}."
        )
    return values
