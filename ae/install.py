"""Building the Python environment on hosts that lack it."""

import posixpath
from collections.abc import Sequence
from importlib import metadata

from ae.display import Display
from ae.doctor import OLDEST_PYTHON, python_versions
from ae.site import Site
from launcher.copying import Place, is_shared
from launcher.errors import LaunchError
from launcher.session import INSTALLED_ENVIRONMENT, Server, in_parallel

_BASE_PYTHONS = [f"python3.{minor}" for minor in range(OLDEST_PYTHON[1], 15)] + ["python3"]


def pinned(packages: Sequence[str]) -> dict[str, str]:
    """This machine's version of each package, without a build tag such as `+cpu`."""
    return {name: metadata.version(name).partition("+")[0] for name in packages}


def install(site: Site, versions: dict[str, str], display: Display) -> None:
    """Hosts that cannot be reached are left for the checks to report."""
    site.session.log_in()
    builders: list[Server] = []
    for server in site.session.servers:
        if _missing(server, versions) and not any(_same_target(server, b) for b in builders):
            display.say(f"Installing into {_target(server)} on {server.host.name}")
            builders.append(server)
    with display.activity("Installing"):
        outcomes = in_parallel(lambda server: _build(server, versions), builders)
    for outcome in outcomes:
        if isinstance(outcome, LaunchError):
            display.complain(f"Error: {outcome}")


def _missing(server: Server, versions: dict[str, str]) -> list[str]:
    if server.facts["python"] is None:
        return list(versions)
    return [name for name, found in python_versions(server, list(versions)).items() if not found]


def _target(server: Server) -> str:
    """The interpreter that the user configured, or else one of our own in the host's cache."""
    if server.host.python is None:
        return INSTALLED_ENVIRONMENT.replace("<cache>", server.cache) + "/bin/python"
    return str(server.facts["python"] or server.agent.call("expand", path=server.host.python))


def _same_target(server: Server, other: Server) -> bool:
    """Two hosts must not build one environment on a shared folder at once."""
    folder = posixpath.dirname(posixpath.dirname(_target(server)))
    return _target(server) == _target(other) and is_shared(Place(other.agent, folder), server.agent)


def _build(server: Server, versions: dict[str, str]) -> None:
    agent, env, python = server.agent, server.host.env, _target(server)
    wanted = list(versions)
    if python == server.facts["python"]:
        wanted = _missing(server, versions)  # What an existing environment has is left alone.
    elif posixpath.basename(posixpath.dirname(python)) == "bin":
        base = agent.call("find_program", names=_BASE_PYTHONS, env=env)
        folder = posixpath.dirname(posixpath.dirname(python))
        agent.call("run_command", argv=[base or "python3", "-m", "venv", folder], env=env)
    else:
        raise LaunchError(f"Cannot create {python}: give `env_loc` in the form FOLDER/bin/python.")
    requirements = [f"{name}=={versions[name]}" for name in wanted]
    agent.call("run_command", argv=[python, "-m", "pip", "install", *requirements], env=env)
