"""Running a user's own `torch.distributed` program."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ae.console.display import Display
from ae.hosts.site import Site
from launcher.agent.files import hash_files
from launcher.base.errors import LaunchError
from launcher.jobs.failures import Failure
from launcher.jobs.plan import LaunchPlan, ServerPlan, can_fork
from launcher.jobs.supervisor import supervise
from launcher.sessions.copying import HostPath, copy_code, is_shared
from launcher.sessions.session import Server
from runners.base.errors import UserError

_MAX_SENT_FILES = 2000


def run_script(
    site: Site, argv: Sequence[str], logs: Path, may_fork: bool, display: Display
) -> Failure | None:
    servers = site.session.servers
    plans = []
    for index, server in enumerate(servers):
        # As under torchrun, workers that share a machine get one thread each unless told otherwise.
        env = {"OMP_NUM_THREADS": "1"} if server.workers > 1 or not site.is_remote else {}
        plans.append(ServerPlan(index, server.workers, _folder(site, server, argv, display), env))
    forks = may_fork and can_fork(argv) and max(site.session.workers) > 1
    plan = LaunchPlan(tuple(argv), tuple(plans), ("torch", "torch.distributed") if forks else ())

    def show(rank: int, line: str) -> str:
        display.say(f"[rank {rank}] {line}")
        return line

    return supervise(site.session, plan, logs, show)


def _folder(site: Site, server: Server, argv: Sequence[str], display: Display) -> str:
    """Return the host's folder with the program: the current one, its workspace, or a copy."""
    here = Path.cwd()
    if not site.is_remote:
        return str(here)
    names = _program_files(here, argv)
    agent, compared = server.agent, names[:_MAX_SENT_FILES]
    digest = hash_files(str(here), compared)
    if HostPath(agent, str(here)).hash_files(compared) == digest and _is_trusted(
        site, server, names
    ):
        return str(here)
    if site.config.workspace_loc:
        workspace = HostPath(agent, agent.call("expand", path=site.config.workspace_loc))
        if workspace.hash_files(compared) == digest:
            return workspace.path
    if len(names) > _MAX_SENT_FILES:
        raise UserError(
            f"{server.host.name} does not share {here}, which has over {_MAX_SENT_FILES} Python "
            "files. Start from a folder that holds only your program."
        )
    copy = copy_code(site.here(here), names, agent, server.cache, "programs")
    display.say(f"{server.host.name} does not share {here}: running a copy in {copy}")
    return copy


def _is_trusted(site: Site, server: Server, names: Sequence[str]) -> bool:
    """Whether the current folder's path on the host is this same folder, or a private one.

    Any other, as in /tmp, may be anyone's, and hold modules that the program would import.
    """
    here = Path.cwd()
    with suppress(LaunchError):  # The probe cannot be written in a read-only folder.
        if is_shared(site.here(here), server.agent):
            return True
    inside = sorted({Path(name).parts[0] for name in names})
    return not server.agent.call("exposure", path=str(here), inside=inside)


def _program_files(folder: Path, argv: Sequence[str]) -> list[str]:
    """List the Python files under `folder`, outside environments, and those that `argv` names."""
    names = {
        os.path.normpath(word)
        for word in argv
        if not os.path.isabs(word) and ".." not in Path(word).parts and os.path.isfile(word)
    }
    for parent, children, files in os.walk(folder):
        is_environment = "pyvenv.cfg" in files or "conda-meta" in children
        children[:] = [] if is_environment else sorted(c for c in children if c[0] != ".")
        relative = Path(parent).relative_to(folder)
        names |= {str(relative / name) for name in files if name.endswith(".py")}
        if len(names) > _MAX_SENT_FILES:
            break
    return sorted(names)
