"""Runs a plan over any transport, and ends its processes on every host whatever happens."""

import queue
import time
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from launcher.base.errors import LaunchError
from launcher.jobs.failures import Certainty, Failure, describe_exit
from launcher.jobs.orders import send_orders
from launcher.jobs.plan import LaunchPlan
from launcher.jobs.rank_logs import LineHandler, RankLogs
from launcher.sessions.connection import AgentEvent
from launcher.sessions.session import Session

# After a failure that may follow from another, wait this long for the real cause to be reported.
_GRACE_SECONDS = 2.0
_STOP_SECONDS = 10
_RANKS_SHOWN, _LINES_SHOWN = 16, 3


def supervise(
    session: Session, plan: LaunchPlan, logs: Path | None, on_line: LineHandler
) -> Failure | None:
    """Run `plan` to its end. When this returns or raises, no rank is left, nor any child of one."""
    session.connect()
    supervisor = _Supervisor(session, plan, RankLogs(logs, on_line))
    try:
        port = session.servers[plan.servers[0].host].agent.call("reserve_port")
        send_orders(session, plan, port)
        supervisor.watch()
    except LaunchError as error:
        supervisor.failures.append(Failure(str(error)))
    finally:
        supervisor.stop()
    return supervisor.first_cause()


class _Supervisor:
    def __init__(self, session: Session, plan: LaunchPlan, logs: RankLogs) -> None:
        self._session, self._plan, self._logs = session, plan, logs
        self._agents = [session.servers[server.host].agent for server in plan.servers]
        self._running = set(range(plan.world_size))
        self._warnings: list[str] = []
        self._started = self._last_active = time.monotonic()
        self.failures: list[Failure] = []

    def watch(self) -> None:
        """Handle events until all ranks have ended, or the cause of a failure is known."""
        while self._running and not self.failures:
            self._handle(self._session.events.get())
        deadline = time.monotonic() + _GRACE_SECONDS
        while self._running and all(f.certainty != Certainty.CAUSE for f in self.failures):
            if (timeout := deadline - time.monotonic()) <= 0:
                return
            with suppress(queue.Empty):
                self._handle(self._session.events.get(timeout=timeout))

    def stop(self) -> None:
        stops = [agent.submit("stop") for agent in self._agents]
        wait(stops, _STOP_SECONDS)
        for agent, stop in zip(self._agents, stops, strict=True):
            if not stop.done() or stop.exception():
                self._session.is_damaged = True
            elif survivors := stop.result():
                self._session.is_damaged = True
                self._warnings.append(f"Processes {survivors} on {agent.name} survived SIGKILL.")
        while not self._session.events.empty():
            event = self._session.events.get()
            if event.message["type"] == "output":
                with suppress(OSError):
                    self._logs.add(event.message["rank"], event.data)
            self._session.is_damaged |= event.message["type"] == "cut"

    def first_cause(self) -> Failure | None:
        failures = self.failures or [Failure(warning) for warning in self._warnings]
        if not failures:
            return None
        cause = max(failures, key=lambda failure: failure.certainty)
        others = [warning for warning in self._warnings if warning != cause.what]
        return replace(cause, what=" ".join([cause.what, *others]))

    def _handle(self, event: AgentEvent) -> None:
        try:
            self._dispatch(event)
        except OSError as error:
            where = f"the log {error.filename}" if error.filename else "the output"
            self.failures.append(Failure(f"Cannot write {where}: {error.strerror}."))

    def _dispatch(self, event: AgentEvent) -> None:
        message, hosts = event.message, self._session.cluster.hosts
        # In the sandbox, one server's agent may run the ranks of other servers too.
        host = self._plan.host_of(message["rank"]) if "rank" in message else event.host
        kind, name = message["type"], hosts[host].name
        timeout = f"{self._session.cluster.stall_timeout:g} s (see --stall-timeout)"
        if kind != "idle":
            self._last_active = time.monotonic()
        if kind in ("active", "idle"):
            self._check_progress()
        elif kind == "output":
            self._logs.add(message["rank"], event.data)
        elif kind == "started":
            self._logs.remark(message["rank"], f"started on {name} as pid {message['pid']}")
        elif kind == "exit":
            rank = message["rank"]
            self._running.discard(rank)
            self._logs.add(rank, b"", is_last=True)
            if message["code"] != 0:
                self._blame(name, rank, *describe_exit(message["code"], self._logs.tail(rank)))
        elif kind == "stall":
            what = f"has stalled: it has been {message['how']} for {timeout}"
            self._blame(name, message["rank"], what, Certainty.CAUSE)
        elif kind == "lost":
            self.failures.append(Failure(f"Lost {name}: {message['reason']}.", host=name))
        elif kind == "cut":
            self._session.is_damaged = True
            peer = hosts[message["peer"]].name
            what = f"The link between {name} and {peer} is cut: nothing has crossed for {timeout}."
            self.failures.append(Failure(what, Certainty.SYMPTOM))

    def _check_progress(self) -> None:
        """Fail a job that hangs, or has passed its time limit."""
        now = time.monotonic()
        timeout = self._session.cluster.stall_timeout
        limit = self._plan.time_limit
        # A stalled rank, a cut link and a rank's own watchdog are reported shortly after the
        # time-out, and say more, so they get the time to come first.
        if self._plan.may_hang and now - self._last_active > 1.1 * timeout + _GRACE_SECONDS:
            self._blame_all(
                f"The run hangs: for over {timeout:g} s no process has computed, sent data or "
                "printed a line. Check that all ranks make the same collective calls. If it needs "
                "to wait that long, raise --stall-timeout."
            )
        elif limit is not None and now - self._started > limit:
            self._blame_all(
                f"The run hangs or is too slow: it has passed its `timeout` of {limit:g} s."
            )

    def _blame_all(self, what: str) -> None:
        """Report a failure that no single rank is known to have caused, with each one's output."""
        ranks = sorted(self._running)[:_RANKS_SHOWN]
        tail = []
        for rank in ranks:
            host = self._session.cluster.hosts[self._plan.host_of(rank)].name
            lines = self._logs.tail(rank)[-_LINES_SHOWN:] or ["(nothing)"]
            tail += [f"Rank {rank} on {host}: {line}" for line in lines]
        log = self._logs.path(0)
        if ranks:
            self.failures.append(Failure(what, log=log and log.parent, tail=tail))

    def _blame(self, host: str, rank: int, what: str, certainty: Certainty) -> None:
        log = self._logs.path(rank)
        tail = self._logs.tail(rank)
        sentence = f"Rank {rank} on {host} {what}."
        self.failures.append(Failure(sentence, certainty, host, rank, log, tail))
