"""Follows and stops a registered run, on this machine or on its first host."""

import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ae.hosts.config import Config
from ae.hosts.site import Site, open_site
from ae.tracking.registry import Journal
from launcher.agent.processes import signal_process
from launcher.sessions.copying import HostPath, copy_file
from runners.base.errors import UserError
from runners.base.locks import building
from runners.formats.records import RunFiles
from runners.formats.run_folder import put_back

_STOP_SECONDS = 40


class Handle:
    """Controls one run. `site` reaches its first host, and is None if nothing is left there."""

    def __init__(self, journal: Journal, site: Site | None) -> None:
        self.journal = journal
        self.entry = journal.entry()
        self._site = site

    def state(self) -> str:
        """Return `running`, `ok`, `failed`, `stopped`, `died` or `started on MACHINE`.

        A run has died if it ended without recording an outcome. For a remote run this also fetches
        the journal and the finished results.
        """
        if self._site is None:
            return self._state()
        # The first process to see the end removes the host's copy, so they fetch under a lock.
        with building(self.journal.folder):
            self.entry = self.journal.entry()
            if self.entry.remote is None:
                self._site = None
            return self._state()

    def _state(self) -> str:
        if self._site is None and (outcome := self.journal.outcome()):
            return outcome
        if self._site is None and self.entry.machine != socket.gethostname():
            return f"started on {self.entry.machine}"
        is_running = self._signal(0)
        self._fetch(is_running)
        if not is_running and self.journal.outcome() is None:
            self.journal.end("died")
        return "running" if is_running else self.journal.outcome() or "died"

    def stop(self) -> str:
        """Stop the run on all hosts, wait until that is confirmed, and return its state."""
        if self.state().startswith("started on"):
            raise UserError(
                f"Run {self.entry.id} was started on {self.entry.machine}: stop it there."
            )
        if self.state() == "running":
            self._signal(signal.SIGTERM)
            self._signal(signal.SIGCONT)
            deadline = time.monotonic() + _STOP_SECONDS
            while self._signal(0):
                if time.monotonic() > deadline:
                    self._signal(signal.SIGKILL)  # Its agents then clean up by themselves.
                time.sleep(0.1)
        return self.state()

    def _signal(self, number: int) -> bool:
        pid, started = self.entry.pid, self.entry.started
        if self._site is None:
            return signal_process(pid, started, number)
        agent = self._site.session.servers[0].agent
        return bool(agent.call("signal_process", pid=pid, started=started, number=number))

    def _fetch(self, is_running: bool) -> None:
        site, remote = self._site, self.entry.remote
        if site is None or remote is None:
            return
        agent = site.session.servers[0].agent
        if remote.results is not None:
            _fetch_results(site, HostPath(agent, remote.results), self.entry.folder, is_running)
        journal = HostPath(agent, remote.journal)
        for name, size in journal.sizes().items():
            if not name.startswith("."):
                copy_file(journal / name, site.here(self.journal.folder / name), size)
        if not is_running:
            for earlier in remote.set_aside:
                files = RunFiles(earlier.parent)
                if self.journal.outcome() == "failed" and not files.result.exists():
                    put_back(RunFiles(earlier), files)
            self.entry = self.entry.model_copy(update={"remote": None})
            self.journal.save(self.entry)
            (journal / "..").remove()
            self._site = None


def _fetch_results(site: Site, source: HostPath, folder: Path, only_finished: bool) -> None:
    """Copy the runs' files, the records last, so that no reader finds a run half copied."""
    sizes = {Path(name): size for name, size in source.sizes().items()}
    record = RunFiles(Path()).result.name
    ended = {name.parent for name in sizes if name.name == record}
    for name in sorted(sizes, key=lambda name: name.name == record):
        is_ready = not only_finished or not ended.isdisjoint(name.parents)
        if is_ready and not name.name.startswith(".") and not (folder / name).exists():
            copy_file(source / str(name), site.here(folder / name), sizes[name])


@contextmanager
def attach(journal: Journal) -> Iterator[Handle]:
    remote = journal.entry().remote
    if remote is None:
        yield Handle(journal, None)
        return
    with open_site(Config(remote.cluster)) as site:
        site.session.connect()
        yield Handle(journal, site)
