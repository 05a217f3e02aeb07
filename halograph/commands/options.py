"""Flags that several commands share."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ae.experiments.catalog import REAL_DATASETS, STAND_INS
from ae.hosts.config import MAX_WORKERS, MIN_STALL_TIMEOUT, Config, default_config, load_config
from ae.hosts.finding_config import find_config
from launcher.base.cluster import (
    DEFAULT_STALL_TIMEOUT,
    MAX_SANDBOX_SERVERS,
    ClusterSpec,
    parse_rate,
)
from runners.base.errors import UserError
from runners.datasets.named.names import anchored
from runners.settings.flags import GroupedOption, setting_flag
from runners.settings.groups import HardwareSettings, OutputSettings
from runners.settings.named_files import FILE_SETTINGS
from runners.settings.spec import settings_that_affect
from runners.settings.tags import Affects

_Callback = Callable[..., Any]

output_flag = functools.partial(click.option, cls=GroupedOption, heading=OutputSettings.heading)
_cluster_flag = functools.partial(click.option, cls=GroupedOption, heading=HardwareSettings.heading)

detach_flag = output_flag(
    "--detach", is_flag=True, help="Prepare the data, then go on in the background."
)
retries_flag = output_flag(
    "--retries",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    help="Resume up to N times if a worker, a host or the network fails.",
)


def ignoring_train_flags(command: _Callback) -> _Callback:
    """Accept and ignore the flags of `train` alone, so that its command lines work here too."""
    for name in ("--out", "--retries", "--resume", "--detach"):
        is_flag = name in ("--resume", "--detach")
        command = click.option(name, is_flag=is_flag, hidden=True, expose_value=False)(command)
    return command


def file_flags(command: _Callback) -> _Callback:
    """Add --nodes, --edges and --features."""
    for name in reversed(FILE_SETTINGS):
        command = setting_flag(name)(command)
    return command


def column_flags(default: str) -> Callable[[_Callback], _Callback]:
    """Add the flags that say how tables are read. `default` says what holds without each."""

    def decorate(command: _Callback) -> _Callback:
        for name in reversed(settings_that_affect(Affects.COLUMNS)):
            command = setting_flag(name, shown_default=default)(command)
        return command

    return decorate


def cluster_flags(finds_config: bool) -> Callable[[_Callback], _Callback]:
    """Replace the flags that choose a cluster with one `config` argument.

    With none of them, a command that `finds_config` reads ./configs.py, or else uses the default
    sandbox; any other runs one worker.
    """
    default = "./configs.py, or else a 2 x 2 sandbox" if finds_config else "one worker here"
    flags = [
        _cluster_flag(
            "--config",
            type=Path,
            metavar="FILE",
            help=f"A configs.py that describes the cluster.  [default: {default}]",
        ),
        _cluster_flag(
            "--servers",
            type=click.IntRange(1, MAX_SANDBOX_SERVERS),
            metavar="N",
            help="Simulate N servers on this machine, as a sandbox.",
        ),
        _cluster_flag(
            "--workers",
            type=click.IntRange(1, MAX_WORKERS),
            metavar="N",
            help="Workers on each of the sandbox's servers.",
        ),
        _cluster_flag(
            "--link",
            metavar="RATE",
            help="Limit the network of each of the sandbox's servers, such as to 100mbit.",
        ),
        _cluster_flag(
            "--stall-timeout",
            type=click.FloatRange(MIN_STALL_TIMEOUT, 10**6),
            metavar="SECONDS",
            help="End the run if a worker or the network is silent for this long.  "
            f"[default: {DEFAULT_STALL_TIMEOUT:g}]",
        ),
    ]

    def decorate(command: _Callback) -> _Callback:
        @functools.wraps(command)
        def with_config(
            config: Path | None,
            servers: int | None,
            workers: int | None,
            link: str | None,
            stall_timeout: float | None,
            **others: Any,
        ) -> Any:
            chosen = _choose(config, servers, workers, finds_config)
            return command(config=_adjust(chosen, link, stall_timeout), **others)

        for add_flag in reversed(flags):
            with_config = add_flag(with_config)
        return with_config

    return decorate


def device_flags(command: _Callback) -> _Callback:
    """Add --device and --backend, which override the keys of `config`."""

    @functools.wraps(command)
    def amended(config: Config, device: Any, backend: Any, **others: Any) -> Any:
        return command(config=config.overridden(device, backend), **others)

    return setting_flag("device")(setting_flag("backend")(amended))


def _choose(path: Path | None, servers: int | None, workers: int | None, finds: bool) -> Config:
    if path is not None:
        if servers or workers:
            raise UserError("--config names the cluster, so leave out --servers and --workers.")
        return load_config(path)
    if not finds:
        return Config(ClusterSpec.sandbox(servers or 1, workers or 1))
    if servers or workers:
        return default_config(servers, workers)
    return find_config()


def _adjust(config: Config, link: str | None, stall_timeout: float | None) -> Config:
    cluster = config.cluster
    if link is not None:
        if cluster.is_remote:
            raise UserError("--link shapes the sandbox's links only. Leave it out for real hosts.")
        cluster = replace(cluster, link=parse_rate(link), link_is_required=True)
    cluster = replace(cluster, stall_timeout=stall_timeout or cluster.stall_timeout)
    return replace(config, cluster=cluster)


def split_list(text: str, flag: str) -> list[str]:
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items:
        raise UserError(f"{flag} is empty. Give names with commas between them.")
    return items


def chosen_datasets(config: Config, text: str | None) -> list[str]:
    if text is not None:
        return [anchored(name, Path.cwd()) for name in split_list(text, "--datasets")]
    return list(config.datasets or (REAL_DATASETS if config.cluster.is_remote else STAND_INS))
