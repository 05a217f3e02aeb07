"""`started.json`: how a sweep was started, so that someone else can start it again."""

import os
import platform
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ae.experiments.run_specs import PlannedRun
from ae.hosts.config import SANDBOX, Config
from ae.hosts.finding_config import default_config_path
from ae.hosts.requirements import REQUIREMENTS
from ae.results.manifest import STARTED_NAME, STARTED_VERSION
from ae.results.run import describe_damage
from ae.sharing.withholding import map_texts, secrets_of, withheld
from launcher.base.cluster import rate_text
from runners.base.errors import UserError
from runners.base.files import write_json
from runners.formats.records import read_versioned
from runners.user_code.program_files import file_hash

_LIBRARIES = (*REQUIREMENTS, "torch_geometric", "dgl")
_MAX_COMMAND_FILE_BYTES = 10**6


class Origin(BaseModel):
    """Where a sweep was started. It is left out of a bundle."""

    sweep: str
    directory: str
    """The working directory, from which the paths of users' files count."""
    config: str | None = None


class PortableConfig(BaseModel):
    """The keys of `global_configs` that shape a sweep.

    The file's text is not kept, since a secret may stand anywhere in it. `env`, and the keys that
    only say where things lie on the hosts or how to reach them, are left out too.
    """

    model_config = ConfigDict(extra="allow")

    hosts: list[dict[str, Any]] = Field(min_length=1)
    experiments: dict[str, dict[str, Any]] = {}


class SweepStart(BaseModel):
    format_version: int = STARTED_VERSION
    flags: dict[str, list[str]]
    """The words of each flag that `halograph run` was given, by the parameter's name."""
    config: PortableConfig
    variables: list[str] = []
    """The names of the variables that the config gave the hosts. Their values are not stored."""
    versions: dict[str, str] = {}
    """The versions of Python and of the libraries on the launching machine."""
    command_texts: dict[str, str] = {}
    """The text of the commands' files, by the hash that their records give."""
    place: Origin | None = None


def remember_start(folder: Path, config: Config, runs: Sequence[PlannedRun]) -> None:
    """Write `started.json` for the running `halograph run`, whose sweep is in `folder`."""
    context = click.get_current_context()
    file = Path(context.params["config"] or default_config_path())
    has_file = file.exists() and not (context.params["servers"] or context.params["workers"])
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    secrets = secrets_of(config)
    start = SweepStart(
        flags=withheld(_given_flags(context), secrets),
        config=_portable(config, {run.experiment for run in runs}),
        variables=sorted({name for host in config.cluster.hosts for name in host.env}),
        versions=versions,
        command_texts=withheld(_command_texts(runs, file), secrets),
        place=Origin(
            sweep=str(folder.resolve()),
            directory=os.getcwd(),
            config=os.path.abspath(file) if has_file else None,
        ),
    )
    write_json(folder / STARTED_NAME, start.model_dump())


def read_start(folder: Path) -> SweepStart | None:
    """Return None for a sweep of a release that did not write the file."""
    path = folder / STARTED_NAME
    try:
        return SweepStart(**read_versioned(path, STARTED_VERSION)) if path.exists() else None
    except ValidationError as error:
        raise UserError(describe_damage(path, error)) from None


def _portable(config: Config, names: Collection[str]) -> PortableConfig:
    cluster = config.cluster
    experiments = {
        name: experiment.model_dump(mode="json", exclude_defaults=True)
        for name, experiment in config.experiments.items()
        if name in names
    }
    experiments = map_texts(experiments, lambda text: "python" if text == sys.executable else text)
    hosts = [{"host": host.name if cluster.is_remote else SANDBOX} for host in cluster.hosts]
    keys: dict[str, Any] = {
        "hosts": hosts,
        "device": config.device,
        "backend": config.backend,
        "datasets": config.datasets and list(config.datasets),
        "stall_timeout": cluster.stall_timeout,
        "experiments": withheld(experiments, secrets_of(config)),
    }
    for entry, host in zip(keys["hosts"], cluster.hosts, strict=True):
        if host.gpus:
            entry["gpus"] = list(host.gpus)
    keys = {key: value for key, value in keys.items() if value}
    if not cluster.is_remote and (cluster.link_is_required or cluster.link is None):
        keys["link"] = cluster.link and rate_text(cluster.link)
    return PortableConfig(**keys)


def _command_texts(runs: Sequence[PlannedRun], config_file: Path) -> dict[str, str]:
    """Read the commands' files, except those that may be data or hold secrets."""
    texts = {}
    for path in {Path(name) for run in runs for name in run.spec.command_files or ()}:
        is_private = path.name.startswith(".") or path.resolve() == config_file.resolve()
        with suppress(OSError, UnicodeDecodeError):
            if not is_private and path.stat().st_size <= _MAX_COMMAND_FILE_BYTES:
                texts[file_hash(path)] = path.read_bytes().decode()
    return texts


def _given_flags(context: click.Context) -> dict[str, list[str]]:
    flags = {}
    for option in context.command.params:
        name = str(option.name)
        if context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            flags[name] = _words(option, context.params[name])
    return flags


def _words(option: click.Parameter, value: Any) -> list[str]:
    if isinstance(value, bool):
        return option.opts[:1] if value else option.secondary_opts[:1]
    values: Sequence[Any] = value if option.multiple else [value]
    return [word for item in values for word in (option.opts[0], str(item))]
