"""Checks a cluster. The quick checks also run before every sweep."""

import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from ae.console.display import Display
from ae.hosts import requirements
from ae.hosts.findings import CheckStatus, HostFinding
from ae.hosts.gpu_checks import examine_gpus
from ae.hosts.requirements import LAUNCHING_PACKAGES, REQUIREMENTS, TRAINING_PACKAGES
from ae.hosts.site import Site
from ae.hosts.staging import locate
from launcher.base.cluster import format_rate
from launcher.base.errors import LaunchError
from launcher.sessions.copying import is_shared
from launcher.sessions.session import Server, in_parallel
from runners.base.errors import UserError
from runners.datasets.named.names import is_name, is_synthetic

_LOW_DISK_BYTES, _FULL_DISK_BYTES = 10**9, 10**6
_MEASURE_SECONDS = 0.5
_INSTALL = "Run `halograph doctor --install`, or point `env_loc` at an environment that has it."
_DISTRUSTED = "Run `halograph doctor --install`, or name it in `env_loc` if you trust them."


def examine(
    site: Site, packages: Sequence[str] = TRAINING_PACKAGES, thorough: bool = False
) -> list[HostFinding]:
    """Log in to every host and run the quick checks. The session stays connected if it can.

    `thorough` also tries the GPUs that no worker uses, an exchange between the workers, and this
    machine's packages.
    """
    session, findings = site.session, []
    for host, outcome in zip(session.cluster.hosts, session.log_in(), strict=True):
        if isinstance(outcome, LaunchError):
            findings.append(HostFinding(host.name, "login", "problem", str(outcome)))
        else:
            findings.append(HostFinding(host.name, "login", "ok", outcome.facts["hostname"]))
    versions = in_parallel(lambda server: python_versions(server, packages), session.servers)
    pythons = [
        _check_python(server, packages, found, versions[0])
        for server, found in zip(session.servers, versions, strict=True)
    ]
    routes = _check_routes(site) if len(session.servers) == len(session.cluster.hosts) else []
    torches = [
        found.get("torch") if isinstance(found, dict) and python.status == "ok" else None
        for found, python in zip(versions, pythons, strict=True)
    ]
    gpus = examine_gpus(site, torches, thorough)
    findings += [*pythons, *gpus, *map(_check_disk, session.servers), *routes]
    findings += [
        HostFinding(server.host.name, "python", "warning", server.facts["distrust"], _DISTRUSTED)
        for server in session.servers
        if server.facts["distrust"]
    ]
    if thorough:
        installed = {name: metadata.version(name) for name in LAUNCHING_PACKAGES}
        if mismatch := _check_versions("this machine", sys.executable, installed):
            findings.append(mismatch)
    if note := session.transport.note:
        findings.append(HostFinding("sandbox", "link", "warning", note))
    return findings


def examine_files(
    site: Site, folder: Path, datasets: Sequence[str], dataset_path: str | None
) -> Iterator[HostFinding]:
    """Report which hosts share `folder`, and where each dataset will come from."""
    for server in site.session.servers if site.is_remote else []:
        try:
            shared = is_shared(site.here(folder), server.agent)
        except LaunchError as error:
            yield HostFinding(
                "this machine", "folder", "warning", str(error), "Use a writable folder."
            )
            break
        detail = f"shares {folder}" if shared else "no shared folder: files are sent and fetched"
        yield HostFinding(server.host.name, "folder", "ok", detail)
    for dataset in datasets:
        reader, places = locate(site, dataset, dataset_path)
        if places or is_name(dataset):
            source = "generated" if is_synthetic(dataset) else "will be downloaded"
            detail = f"{dataset}: {', '.join(place.path for place in places) or source}"
            yield HostFinding(reader.host.name, "data", "ok", detail)
        else:
            fix = (
                "Correct its name, `data_loc` or --dataset-path. In a config, a relative path "
                "starts at that file's folder."
            )
            yield HostFinding(reader.host.name, "data", "problem", f"{dataset} was not found", fix)


def measure_links(site: Site) -> Iterator[HostFinding]:
    """Measure one TCP stream at a time: inside each server, and from each to the next."""
    servers, routes = site.session.servers, site.session.routes
    for index, server in enumerate(servers):
        for peer in dict.fromkeys((index, (index + 1) % len(servers))):
            address, port = routes[peer].address, routes[peer].port
            speed = server.agent.call(
                "measure", peer=peer, address=address, port=port, seconds=_MEASURE_SECONDS
            )
            where = "inside" if peer == index else f"to {servers[peer].host.name}"
            emulated = " (emulated)" if peer != index and not site.is_remote else ""
            rate = format_rate(speed["rate"])
            milliseconds = 1000 * speed["round_trip"]
            detail = f"{where}: {rate}, round trip {milliseconds:.2f} ms{emulated}"
            yield HostFinding(server.host.name, "speed", "ok", detail)


def require_health(
    site: Site, display: Display, packages: Sequence[str] = TRAINING_PACKAGES
) -> None:
    """Connect, raise for any problem, and show the warnings."""
    findings = examine(site, packages)
    if problems := [str(finding) for finding in findings if finding.status == "problem"]:
        raise UserError("\n".join(problems))
    for finding in findings:
        if finding.status == "warning":
            display.complain(f"Warning: {finding}")


def python_versions(server: Server, packages: Sequence[str]) -> dict[str, str | None]:
    python, env = server.python, server.host.env
    return dict(server.agent.call("describe_python", python=python, packages=packages, env=env))


def _check_python(
    server: Server,
    packages: Sequence[str],
    found: dict[str, str | None] | LaunchError,
    on_first_host: dict[str, str | None] | LaunchError,
) -> HostFinding:
    def problem(detail: str, fix: str = "") -> HostFinding:
        return HostFinding(server.host.name, "python", "problem", detail, fix)

    if isinstance(found, LaunchError):
        return problem(str(found))
    oldest = requirements.OLDEST_PYTHON if packages else requirements.OLDEST_PYTHON_FOR_SCRIPTS
    if requirements.is_older(str(found["python"]), oldest):
        fix = "Run `halograph doctor --install`, or point `env_loc` at a newer one."
        if server.host.python:
            fix = "Correct `env_loc`, or remove it and run `halograph doctor --install`."
        return problem(f"{server.python} is Python {found['python']}; {oldest} is the oldest", fix)
    if missing := [name for name, version in found.items() if version is None]:
        return problem(f"{server.python} lacks {', '.join(missing)}", _INSTALL)
    if mismatch := _check_versions(server.host.name, server.python, found):
        return mismatch
    if "torch" not in found:
        return HostFinding(server.host.name, "python", "ok", server.python)
    first_torch = None if isinstance(on_first_host, LaunchError) else on_first_host["torch"]
    if first_torch and first_torch.split(".")[:2] != str(found["torch"]).split(".")[:2]:
        detail = f"it has torch {found['torch']}, but the first host has {first_torch}"
        return problem(detail, "Install the same version on all hosts.")
    detail = f"{server.python}: Python {found['python']}, torch {found['torch']}"
    return HostFinding(server.host.name, "python", "ok", detail)


def _check_versions(host: str, python: str, found: Mapping[str, str | None]) -> HostFinding | None:
    """Return a problem if Halograph does not work with the version of an installed package."""
    wrong = {
        name: version
        for name, version in found.items()
        if version and not requirements.suits(name, version)
    }
    if not wrong:
        return None
    details = "; ".join(requirements.describe_mismatch(*pair) for pair in wrong.items())
    pip = shlex.join([python, "-m", "pip", "install", *(str(REQUIREMENTS[name]) for name in wrong)])
    return HostFinding(host, "python", "problem", f"{python} has {details}", f"Run `{pip}` there.")


def _check_disk(server: Server) -> HostFinding:
    free = server.agent.call("free_bytes", path=server.cache)
    detail = f"{free / 1e9:.3g} GB free for {server.cache}"
    if free >= _LOW_DISK_BYTES:
        return HostFinding(server.host.name, "disk", "ok", detail)
    status: CheckStatus = "problem" if free < _FULL_DISK_BYTES else "warning"
    return HostFinding(server.host.name, "disk", status, detail, "Free some, or set `cache_loc`.")


def _check_routes(site: Site) -> list[HostFinding]:
    session = site.session
    try:
        session.find_routes()
    except LaunchError as error:
        return [HostFinding("cluster", "route", "problem", str(error))]
    return [
        HostFinding(host.name, "route", "ok", f"{route.address} on {route.interface}, ports open")
        for host, route in zip(session.cluster.hosts, session.routes, strict=True)
    ]
