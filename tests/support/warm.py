"""Commands in the test's own process, on a sandbox whose agents and imports outlive each of them.

This is for tests whose subject is not the launcher. The workers are real processes, as ever.
"""

import sys
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from ae.hosts import site
from halograph import cli
from launcher.base.cluster import ClusterSpec
from launcher.sessions.session import Session
from launcher.transports import bootstrap
from support.forking import server_of
from support.forks.forked_agents import program_for
from support.shell import Running

_NUM_SERVERS = 3


class _Borrowed(Session):
    """The first servers of another session, which stays open."""

    def __init__(self, cluster, lender):
        super().__init__(cluster, lender.transport)
        self._lender = lender

    def __exit__(self, *_):
        self._lender.is_damaged |= self.is_damaged

    def log_in(self):
        self._lender.is_damaged |= self.is_damaged
        self._lender.connect()
        self.events, self.is_damaged = self._lender.events, False
        pairs = zip(self._lender.servers, self.cluster.hosts, strict=False)
        self.servers = [replace(server, host=host) for server, host in pairs]
        return self.servers

    def find_routes(self):
        self.routes = self._lender.routes[: len(self.servers)]
        self.workers = tuple(server.workers for server in self.servers)


class WarmSandboxes(ExitStack):
    """One sandbox for each rate of link that a command asks for."""

    def __init__(self):
        super().__init__()
        self._by_link = {}

    def session_for(self, cluster, transport=None):
        if cluster.kind == "local":
            return Session(cluster, transport)
        usual = ClusterSpec.sandbox(len(cluster.hosts), cluster.hosts[0].workers, cluster.link)
        is_usual = replace(cluster, link_is_required=usual.link_is_required) == usual
        assert is_usual and len(cluster.hosts) <= _NUM_SERVERS, f"Use `shell` for {cluster}"
        if cluster.link not in self._by_link:
            lender = Session(replace(cluster, hosts=ClusterSpec.sandbox(_NUM_SERVERS, 1).hosts))
            self._by_link[cluster.link] = self.enter_context(lender)
        return _Borrowed(cluster, self._by_link[cluster.link])


class WarmShell:
    def __init__(self, folder, sandboxes):
        self.folder, self._sandboxes, self._num_commands = folder, sandboxes, 0

    def halograph(self, words, *more):
        """Like `Shell.halograph`, but it returns only when the command has ended."""
        self._num_commands += 1
        log = self.folder / f".warm-output-{self._num_commands}"
        with (
            log.open("w", encoding="utf-8") as file,
            redirect_stdout(file),
            redirect_stderr(file),
            chdir(self.folder),
            mock.patch.object(sys, "argv", ["halograph", *words.split(), *map(str, more)]),
            mock.patch.object(cli, "interrupt_on_signals"),
            mock.patch.object(site, "Session", self._sandboxes.session_for),
            mock.patch.object(bootstrap, "program", program_for(server_of("runners"))),
        ):
            code = _exit_code()
        return Running(SimpleNamespace(wait=lambda _: code, poll=lambda: code), log)


def _exit_code():
    """Run the command, and treat what it exits with as Python does."""
    try:
        cli.main()
    except SystemExit as ending:
        if isinstance(ending.code, str):
            print(ending.code, file=sys.stderr)
            return 1
        return ending.code or 0
