"""A cluster with an agent on every host. One session serves a whole sweep."""

import queue
import secrets
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Thread
from typing import Any, Self, TypeVar

from launcher.agent.facts import INSTALLED
from launcher.base.cluster import ClusterSpec, Host
from launcher.base.errors import LaunchError
from launcher.sessions.connection import AgentEvent, Connection
from launcher.sessions.routes import HostRoute, find_routes
from launcher.transports.base import Transport
from launcher.transports.choose import make_transport

WORKERS_WITHOUT_GPU = 2
_CLOSE_SECONDS = 8
_REMOTE_PYTHONS = [INSTALLED, sys.executable, "python3"]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Server:
    """A host that has been reached, and what was found there."""

    host: Host
    agent: Connection
    facts: dict[str, Any]
    gpus: list[dict[str, Any]]

    @property
    def cache(self) -> str:
        return str(self.facts["cache"])

    @property
    def workers(self) -> int:
        return self.host.workers or len(self.host.gpus or self.gpus) or WORKERS_WITHOUT_GPU

    @property
    def python(self) -> str:
        if self.facts["python"] is None:
            raise LaunchError(
                f"{self.host.name} has no Python at {self.host.python or 'any usual place'}. "
                "Correct `env_loc` or the host's `python`, or run `halograph doctor --install`."
            )
        return str(self.facts["python"])


class Session:
    def __init__(self, cluster: ClusterSpec, transport: Transport | None = None) -> None:
        self.cluster = cluster
        self.transport = transport or make_transport(cluster)
        self.events: queue.Queue[AgentEvent] = queue.Queue()
        self.servers: list[Server] = []
        self.routes: list[HostRoute] = []
        self.is_damaged = False
        """Whether a host or a link was lost, so that `connect` must log in again."""
        self.workers: tuple[int, ...] = ()
        """The number of workers on each server, as of the last time that all were reached."""
        self._agents: list[Connection] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._disconnect()
        self.transport.close()

    def connect(self) -> None:
        """Reach every host, and check the routes between them, before anything starts on any."""
        if self.routes and not self.is_damaged and not any(a.loss for a in self._agents):
            return
        problems = [str(outcome) for outcome in self.log_in() if isinstance(outcome, LaunchError)]
        if problems:
            raise LaunchError("\n".join(problems))
        self.find_routes()

    def log_in(self) -> list[Server | LaunchError]:
        """Start an agent on every host at once, and return each host's outcome."""
        self._disconnect()
        self.events = queue.Queue()
        self.is_damaged = False
        settings = {"timeout": self.cluster.stall_timeout, "token": secrets.token_hex(16)}
        outcomes = in_parallel(lambda i: self._log_in(i, settings), range(len(self.cluster.hosts)))
        self.servers = [outcome for outcome in outcomes if isinstance(outcome, Server)]
        return outcomes

    def find_routes(self) -> None:
        self.routes = find_routes([(s.host, s.agent, s.facts) for s in self.servers])
        self.workers = tuple(server.workers for server in self.servers)

    def _log_in(self, index: int, settings: dict[str, Any]) -> Server:
        host, agent = self.cluster.hosts[index], None
        usual = _REMOTE_PYTHONS if self.cluster.is_remote else [sys.executable]
        try:
            pipe = self.transport.start(index, "guard:main", settings)
            agent = Connection(index, host.name, pipe, self.events, settings["timeout"])
            self._agents.append(agent)
            pythons = [host.python] if host.python else usual
            gpus = agent.submit("list_gpus", env=host.environment())
            facts = agent.call("describe_host", pythons=pythons, cache=host.cache, env=host.env)
            return Server(host, agent, facts, gpus.result())
        except LaunchError as error:
            reason = str(error)
            if agent is not None and not agent.has_answered:
                reason = self.transport.explain(index, agent.pipe.stderr())
            raise LaunchError(f"Cannot reach {host.name}: {reason.rstrip('.')}.") from None

    def _disconnect(self) -> None:
        agents = self._agents
        self._agents, self.servers, self.routes = [], [], []
        for agent in agents:
            agent.hang_up()
        deadline = time.monotonic() + _CLOSE_SECONDS
        in_parallel(lambda agent: agent.close(deadline), agents)


def in_parallel(
    function: Callable[[_Item], _Result], items: Iterable[_Item]
) -> list[_Result | LaunchError]:
    """Call `function` on every item at once, and return each result or `LaunchError`.

    Unlike a thread pool's, these threads are daemons, so Ctrl-C does not wait for a time-out.
    """

    def work(item: _Item, future: Future[_Result | LaunchError]) -> None:
        try:
            future.set_result(function(item))
        except LaunchError as error:
            future.set_result(error)
        except BaseException as error:
            future.set_exception(error)

    futures: list[Future[_Result | LaunchError]] = []
    for item in items:
        futures.append(Future())
        Thread(target=work, args=(item, futures[-1]), daemon=True).start()
    return [future.result() for future in futures]
