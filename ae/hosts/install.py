"""Builds the Python environment on hosts that lack it."""

import posixpath
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata

from ae.console.display import Display
from ae.hosts.doctor import python_versions
from ae.hosts.gpu_checks import listed_gpus
from ae.hosts.requirements import OLDEST_PYTHON, is_older, suits
from ae.hosts.site import Site
from launcher.agent.facts import ENVIRONMENT_NAME
from launcher.base.errors import LaunchError
from launcher.sessions.copying import HostPath, is_shared
from launcher.sessions.session import Server, in_parallel
from runners.machine.torch_builds import Gpu, pip_arguments, version_for

# This machine's Python version comes first, since its packages may not exist for another.
_BASE_PYTHONS = [f"python3.{minor}" for minor in (sys.version_info.minor, *range(11, 16))]


def pinned(packages: Sequence[str]) -> dict[str, str]:
    """Return this machine's version of each package. Only torch keeps a suffix like `+cu126`."""
    versions = {}
    for name in packages:
        version = metadata.version(name)
        versions[name] = version if name == "torch" else version.partition("+")[0]
    return versions


def install(site: Site, versions: dict[str, str], display: Display) -> None:
    """Install `versions` on the hosts that lack them.

    A host that is unreachable, or whose `env_loc` is too old, is left for the checks to report.
    """
    site.session.log_in()
    if "torch" in versions and site.config.device != "cpu":
        gpus = [gpu for server in site.session.servers for gpu in listed_gpus(server)]
        versions = versions | {"torch": common_torch(versions["torch"], gpus)}
    groups: list[list[Server]] = []
    for server in site.session.servers:
        if not _missing(server, versions):
            continue
        if group := next((others for others in groups if _same_target(server, others[0])), None):
            group.append(server)
        else:
            display.say(f"Installing into {_target(server)} on {server.host.name}")
            groups.append([server])

    def build(group: list[Server]) -> None:
        """One environment must suit the GPUs of all hosts that share it."""
        gpus = [gpu for server in group for gpu in listed_gpus(server)]
        _build(group[0], versions, [] if site.config.device == "cpu" else gpus)

    with display.activity("Installing"):
        outcomes = in_parallel(build, groups)
    for outcome in outcomes:
        if isinstance(outcome, LaunchError):
            display.complain(f"Error: {outcome}")


def common_torch(version: str, gpus: Sequence[Gpu]) -> str:
    """Return `version`, or an earlier release if one of `gpus` needs a build that has ended.

    All hosts need the same release, though each may have its own build.
    """
    releases = {version_for(version, [gpu]).partition("+")[0] for gpu in gpus}
    return min(releases - {version.partition("+")[0]}, default=version)


def _missing(server: Server, versions: dict[str, str]) -> list[str]:
    """Return the packages to install. In an environment that the user named, none is replaced."""
    if server.facts["python"] is None:
        return list(versions)
    found = python_versions(server, list(versions))
    is_named = server.host.python is not None
    if _is_too_old(found):
        return [] if is_named else list(versions)
    if is_named:
        return [name for name in versions if not found[name]]
    return [name for name in versions if not suits(name, found[name])]


def _is_too_old(found: dict[str, str | None]) -> bool:
    return is_older(str(found["python"]), OLDEST_PYTHON)


def _target(server: Server) -> str:
    """Return the Python to install into: the user's, or else ours in a private folder."""
    agent, host = server.agent, server.host
    if host.python is None:
        return f"{agent.call('private_path', cache=server.cache, name=ENVIRONMENT_NAME)}/bin/python"
    return str(server.facts["python"] or agent.call("fill_in", path=host.python, env=host.env))


def _same_target(server: Server, other: Server) -> bool:
    """Return whether two hosts share one environment, which they must not build at once."""
    folder = posixpath.dirname(posixpath.dirname(_target(server)))
    if _target(server) != _target(other):
        return False
    if other.host.python is None:  # Otherwise `is_shared` creates it with the umask's mode.
        other.agent.call("make_private", path=folder)
    return is_shared(HostPath(other.agent, folder), server.agent)


def _base_python(server: Server) -> str:
    """Return a Python on the host that is new enough to create the environment."""
    agent, env = server.agent, server.host.env
    for name in (*_BASE_PYTHONS, "python3", "python"):
        with suppress(LaunchError):  # It may be missing, or one of pyenv's stubs.
            if not _is_too_old(agent.call("describe_python", python=name, packages=[], env=env)):
                return name
    raise LaunchError(
        f"{server.host.name} has no Python {OLDEST_PYTHON} or later on its PATH. Install one, or "
        "give the host a PATH that has one, under `env`."
    )


def _build(server: Server, versions: dict[str, str], gpus: Sequence[Gpu]) -> None:
    agent = server.agent
    env = server.host.env
    python = _target(server)
    wanted = list(versions)
    if python == server.facts["python"] and not _is_too_old(python_versions(server, [])):
        wanted = _missing(server, versions)
    elif posixpath.basename(posixpath.dirname(python)) == "bin":
        folder = posixpath.dirname(posixpath.dirname(python))
        venv = [_base_python(server), "-m", "venv", folder]
        if server.host.python is None:
            agent.call("make_private", path=folder)
            venv.append("--clear")
        agent.call("run_command", argv=venv, env=env)
    else:
        raise LaunchError(f"Cannot create {python}: give `env_loc` in the form FOLDER/bin/python.")
    pip = [python, "-m", "pip", "install"]
    pip += [f"{name}=={versions[name]}" for name in wanted if name != "torch"]
    torch = version_for(versions["torch"], gpus) if "torch" in wanted else None
    try:
        agent.call("run_command", argv=pip + (pip_arguments(torch) if torch else []), env=env)
    except LaunchError:
        if gpus or not torch or "+" not in torch:
            raise
        # Any build serves a host without GPUs, which may not reach PyTorch's own index.
        agent.call("run_command", argv=pip + pip_arguments(torch.partition("+")[0]), env=env)
