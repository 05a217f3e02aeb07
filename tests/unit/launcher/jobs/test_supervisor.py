"""Jobs that do nothing, and jobs that never end."""

import os
import socket
from dataclasses import replace

import pytest

from launcher.agent import activity, processes
from launcher.base.cluster import ClusterSpec
from launcher.jobs.plan import LaunchPlan, ServerPlan
from launcher.jobs.supervisor import supervise
from launcher.sessions.session import Session


def test_a_time_limit_ends_a_job_that_looks_busy():
    argv = ("sh", "-c", "while echo busy; do sleep 0.2; done")
    plan = LaunchPlan(argv, (ServerPlan(0, 2, os.getcwd()),), may_hang=True, time_limit=0.1)
    with Session(replace(ClusterSpec.local(None), stall_timeout=20)) as session:
        failure = str(supervise(session, plan, None, lambda _, line: line))
    assert "passed its `timeout` of 0.1 s" in failure and "Rank 1 on " in failure


@pytest.fixture
def check(monkeypatch):
    """Return a function that looks at this process ten seconds later, in a made-up state."""
    watch = activity.ActivityWatch(timeout=60)

    def check(ticks, state="S"):
        tree = {os.getpid(): processes.Process(state, 1, ticks, 0)}
        monkeypatch.setattr(processes, "descendants", lambda: tree)
        monkeypatch.setattr(activity.time, "monotonic", lambda now=watch._last_check: now + 10)
        return watch.check()

    return check


def test_polling_is_idle_but_computing_and_waiting_for_a_core_are_not(check):
    assert [check(0), check(10), check(500), check(500, "R")] == [True, False, True, True]


def test_a_transfer_is_active_only_while_it_moves(check):
    check(0)
    server = socket.create_server(("127.0.0.1", 0))
    with server, socket.create_connection(server.getsockname()) as one, server.accept()[0] as other:
        one.sendall(b"rows")
        other.recv(1)
        assert check(0) is True
        assert any(check(0) is False for _ in range(10_000))  # Once it has been acknowledged.
        other.recv(1)
        assert check(0) is True
