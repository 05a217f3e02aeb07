"""Hands prepared runs to a coordinator that outlives this process and this machine.

For the sandbox the coordinator is a background process here. For real hosts it runs on the first
host and reaches the others through their doors, so it needs no SSH login between hosts.
"""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from ae.hosts.config import Config
from ae.hosts.site import Site
from ae.running.execution import QueuedRun, copy_new_files
from ae.running.queues import QueueOptions
from ae.tracking.registry import Journal, RemoteFiles
from launcher.jobs.daemons import open_doors, start_daemon
from launcher.sessions.copying import HostPath, is_shared, private_folder
from launcher.transports.doors import Doors
from runners.formats.records import RunFiles
from runners.formats.run_folder import claim_folder


class Order(BaseModel):
    """The coordinator's input. It goes over stdin only, as it holds secrets and user variables."""

    config: Config
    doors: Doors | None
    code_folders: dict[int, str]
    commit: str | None
    queue: list[QueuedRun]
    options: QueueOptions
    num_failed: int
    journal: Path


def detach(
    site: Site, queue: list[QueuedRun], options: QueueOptions, num_failed: int, journal: Journal
) -> None:
    session = site.session
    entry = journal.entry()
    session.connect()
    first = session.servers[0]
    config = site.config
    remote = None
    coordinator_journal = journal
    if site.is_remote:
        home = private_folder(first.agent, first.cache, f"detached/{entry.id}").path
        results = None if is_shared(site.here(entry.folder), first.agent) else f"{home}/results"
        if results is not None:
            queue = [_relocated(site, queued, entry.folder, Path(results)) for queued in queue]
        first_only = replace(config.cluster, hosts=(replace(first.host, env={}),))
        set_aside = [queued.set_aside for queued in queue if queued.set_aside]
        remote = RemoteFiles(
            cluster=first_only, journal=f"{home}/journal", results=results, set_aside=set_aside
        )
        # The coordinator must find the same interpreters and caches without a login of its own.
        hosts = [
            replace(s.host, python=s.python, cache=s.cache, workers=s.workers)
            for s in session.servers
        ]
        config = replace(config, cluster=replace(config.cluster, hosts=tuple(hosts)))
        coordinator_journal = Journal(Path(remote.journal))
        earlier = journal.console.read_bytes()
        first.agent.call("write", earlier, path=str(coordinator_journal.console), offset=0)
    order = Order(
        config=config,
        doors=open_doors(session) if remote else None,
        code_folders={index: site.code(index) for index in range(len(session.servers))},
        commit=site.commit,
        queue=queue,
        options=options,
        num_failed=num_failed,
        journal=coordinator_journal.folder,
    )
    pid, started = start_daemon(
        session if remote else site.local_session,
        ["-m", "ae.coordinator"],
        cwd=site.code(0),
        log=str(coordinator_journal.console),
        text=order.model_dump_json(),
    )
    journal.save(entry.model_copy(update={"pid": pid, "started": started, "remote": remote}))


def _relocated(site: Site, queued: QueuedRun, folder: Path, results: Path) -> QueuedRun:
    """Return `queued` with its output under `results` on the first host; send its checkpoints."""
    out = results / queued.out.relative_to(folder)
    with claim_folder(RunFiles(queued.out), queued.resume) as finished:  # Moves old files aside.
        there = HostPath(site.session.servers[0].agent, str(RunFiles(out).checkpoints))
        copy_new_files(site.here(RunFiles(queued.out).checkpoints), there)
    return queued.model_copy(update={"out": out, "set_aside": finished})
