"""A site is a cluster in use: its session, an agent on this machine, and our code on each host."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ae.hosts.config import Config
from launcher.agent.files import hash_files
from launcher.base.cluster import ClusterSpec
from launcher.jobs.orders import warm_up
from launcher.jobs.plan import LaunchPlan, ServerPlan
from launcher.sessions.copying import HostPath, copy_code
from launcher.sessions.session import Server, Session
from launcher.transports.base import Transport
from runners.base.events import JOB_VARIABLE
from runners.formats.job import THREAD_VARIABLES

CODE_ROOT = Path(__file__).resolve().parents[2]

CODE_PACKAGES = ("halograph", "ae", "launcher", "runners")
# All that `python -m runners` imports, so that no rank imports anything after it is forked.
# The fingerprint comes first, as it must read the source before the rest is imported.
_PRELOADED = (
    "runners.formats.fingerprint",
    "runners.artifact.flags",
    "runners.settings.flags",
    "runners.worker",
)


class Site:
    def __init__(self, config: Config, session: Session, local_session: Session) -> None:
        self.config, self.session, self.local_session = config, session, local_session
        self.is_remote = config.cluster.is_remote
        self.code_folders: dict[int, str] = {}
        self.has_usable_gpus: bool | None = None
        """None unless the checks have tried the GPUs."""

    @property
    def local(self) -> Server:
        """This machine outside the sandbox, which can download and keeps the results."""
        self.local_session.connect()
        return self.local_session.servers[0]

    def here(self, path: Path | str) -> HostPath:
        return HostPath(self.local.agent, str(path))

    def code(self, host: int) -> str:
        """Return a folder on the host with exactly this code, sending a copy if it has none."""
        if not self.is_remote:
            return str(CODE_ROOT)
        if host not in self.code_folders:
            self.code_folders[host] = self._find_or_send_code(self.session.servers[host])
        return self.code_folders[host]

    def plan(self, argv: Sequence[str], jobs: Sequence[str], workers: Sequence[int]) -> LaunchPlan:
        """Return a plan that runs `python -m *argv` with `jobs[i]` and `workers[i]` on host i.

        Hosts with no workers are left out. All such plans reuse the same imports.
        """
        servers = tuple(
            ServerPlan(host, count, self.code(host), THREAD_VARIABLES | {JOB_VARIABLE: job})
            for host, (job, count) in enumerate(zip(jobs, workers, strict=True))
            if count
        )
        return LaunchPlan(("python", "-m", *argv), servers, preload=_PRELOADED)

    def warm_up(self) -> None:
        """Start the ranks' imports on every host, ahead of the first run."""
        workers = self.session.workers
        warm_up(self.session, self.plan(["runners"], [""] * len(workers), workers))

    def conditions(self) -> dict[str, Any]:
        """Return what about the cluster affects times. Runs compare only if these are equal."""
        cluster, transport = self.config.cluster, self.session.transport
        shaped = transport.counted_interface is not None
        return {
            "cluster": cluster.kind if self.is_remote or shaped else "loopback",
            "hosts": [host.name for host in cluster.hosts],
            "workers": list(self.session.workers),
            "link_bits_per_second": transport.link,
        }

    @cached_property
    def commit(self) -> str | None:
        if (CODE_ROOT / ".git").exists():
            with suppress(OSError, subprocess.CalledProcessError):
                name = _git("describe", "--always", "--abbrev=12")
                # Users are told to edit configs.py, and records hold what it sets.
                edits = _git("status", "--porcelain", "--untracked-files=no", ":!configs.py")
                return f"{name}-dirty" if edits else name
        return None

    def _find_or_send_code(self, server: Server) -> str:
        files = [file for package in CODE_PACKAGES for file in (CODE_ROOT / package).rglob("*")]
        wanted = [file for file in files if file.suffix == ".py" or file.name == "SHA256SUMS"]
        names = sorted(str(file.relative_to(CODE_ROOT)) for file in wanted)
        digest = hash_files(str(CODE_ROOT), names)
        agent = server.agent
        for candidate in filter(None, (self.config.workspace_loc, str(CODE_ROOT))):
            there = HostPath(agent, agent.call("expand", path=candidate))
            is_same = there.hash_files(names) == digest
            if is_same and not agent.call("exposure", path=there.path, inside=CODE_PACKAGES):
                return there.path
        return copy_code(self.here(CODE_ROOT), names, agent, server.cache, "code")


def _git(*words: str) -> str:
    git = ["git", "--no-optional-locks", *words]
    output = subprocess.check_output(git, cwd=CODE_ROOT, stderr=subprocess.DEVNULL)
    return os.fsdecode(output).strip()


@contextmanager
def open_site(config: Config, transport: Transport | None = None) -> Iterator[Site]:
    """Yield the site of `config`. No host is contacted until its session connects."""
    cluster = config.cluster
    # The sandbox runs on this machine, so the local agent must use the same Python and cache.
    local = ClusterSpec.local(None if cluster.is_remote else cluster.hosts[0])
    with Session(cluster, transport) as session, Session(local) as local_session:
        yield Site(config, session, local_session)
