"""Running a user's own `torch.distributed` program."""

import os
from collections.abc import Sequence
from pathlib import Path

from ae.display import Display
from ae.site import Site
from launcher.agent.files import hash_files
from launcher.copying import Place, copy_folder
from launcher.failures import Failure
from launcher.plan import LaunchPlan, ServerPlan, can_fork
from launcher.session import Server
from launcher.supervisor import supervise
from runners.errors import UserError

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
    """The current folder if the host has the same program there; else a copy of the program."""
    here = Path.cwd()
    if not site.is_remote:
        return str(here)
    names = _program_files(here, argv)
    digest = hash_files(str(here), names[:_MAX_SENT_FILES])
    for candidate in filter(None, (str(here), site.config.workspace_loc)):
        folder = server.agent.call("expand", path=candidate)
        if server.agent.call("hash_files", folder=folder, names=names[:_MAX_SENT_FILES]) == digest:
            return str(folder)
    if len(names) > _MAX_SENT_FILES:
        raise UserError(
            f"{server.host.name} does not share {here}, which has over {_MAX_SENT_FILES} Python "
            "files. Start from a folder that holds only your program."
        )
    copy = Place(server.agent, f"{server.cache}/programs/{digest}")
    copy.agent.call("write", b"", path=(copy / ".sent").path, offset=0)
    copy_folder(site.here(here), copy, names)
    display.say(f"{server.host.name} does not share {here}: running a copy in {copy.path}")
    return copy.path


def _program_files(folder: Path, argv: Sequence[str]) -> list[str]:
    """The Python files under `folder`, outside environments, and those that `argv` names."""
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
