"""Spawners that serve several jobs and several servers, with a module that stands for torch."""

import json
import os
import signal
from dataclasses import replace

import psutil
import pytest
from support.shell import wait_until

from launcher.base.cluster import ClusterSpec
from launcher.jobs.orders import warm_up
from launcher.jobs.plan import LaunchPlan, ServerPlan
from launcher.jobs.supervisor import supervise
from launcher.sessions.session import Session

LIBRARY = """
import os
IMPORTER, SETTING, USES = os.getpid(), os.environ.get("SETTING"), []
open(f"imported-{IMPORTER}", "w").close()
print("imported")
"""
PROGRAM = """
import json, os, resource, sys, library
library.USES.append(1)
exec(sys.argv[1])
print(json.dumps({
    **{name: getattr(library, name) for name in ("IMPORTER", "SETTING", "USES")},
    "env": dict(os.environ),
    "network": os.readlink("/proc/self/ns/net"),
    "files": len(os.listdir("/proc/self/fd")),
    "input": sys.stdin.read(),
    "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
}))
"""


@pytest.fixture
def session(tmp_path, monkeypatch):
    (tmp_path / "library.py").write_text(LIBRARY)
    (tmp_path / "program.py").write_text(PROGRAM)
    monkeypatch.chdir(tmp_path)
    with Session(replace(ClusterSpec.sandbox(2, 2), stall_timeout=3)) as session:
        yield session


def plan(code="", envs=({}, {})):
    servers = tuple(ServerPlan(host, 2, os.getcwd(), env) for host, env in enumerate(envs))
    return LaunchPlan(("python", "-m", "program", code), servers, preload=("library",))


def run(session, *arguments, **options):
    """What each rank saw."""
    lines = {}
    failure = supervise(session, plan(*arguments, **options), None, lines.__setitem__)
    assert failure is None
    return [json.loads(lines[rank]) for rank in range(4)]


def importers(ranks):
    return {rank["IMPORTER"] for rank in ranks}


def test_jobs_share_one_import_and_nothing_else(session, tmp_path):
    warm_up(session, plan())
    wait_until(lambda: list(tmp_path.glob("imported-*")))
    jobs = [{"HALOGRAPH_JOB": "a", "HALOGRAPH_ONCE": "1"}, {"HALOGRAPH_JOB": "b" * 100_000}]
    first = run(session, "if os.environ['RANK'] == '0': b'x' * 60_000_000", jobs)
    second = run(session)
    assert len(list(tmp_path.glob("imported-*"))) == 1
    assert [rank["env"]["HALOGRAPH_JOB"][0] for rank in first] == list("aabb")
    for rank in second:
        assert not {"HALOGRAPH_JOB", "HALOGRAPH_ONCE"} & rank["env"].keys()
        assert (rank["USES"], rank["input"], rank["files"]) == ([1], "", first[0]["files"])
    assert second[0]["env"]["TORCHELASTIC_RUN_ID"] != first[0]["env"]["TORCHELASTIC_RUN_ID"]
    assert second[0]["peak"] < first[0]["peak"] - 40_000
    session.__exit__(None, None, None)
    assert not psutil.pid_exists(first[0]["IMPORTER"])


def test_each_rank_is_in_the_network_of_its_server(namespaces, session):
    seen = [rank["network"] for rank in run(session)]
    assert seen[0] == seen[1] != seen[2] == seen[3]
    assert all(session.servers[r // 2].facts["network"].endswith(seen[r]) for r in range(4))


def test_other_variables_get_an_import_of_their_own(session):
    (old,) = importers(run(session))
    ranks = run(session, envs=[{"SETTING": "a"}, {"SETTING": "b"}])
    assert [rank["SETTING"] for rank in ranks] == list("aabb")
    assert not psutil.pid_exists(old)


def test_what_a_job_leaves_behind_ends_with_it(session):
    leave = "os.environ['CHILD'] = str(os.spawnlp(os.P_NOWAIT, 'setsid', '-', 'sleep', '300'))"
    ranks = run(session, leave)
    assert not any(psutil.pid_exists(int(rank["env"]["CHILD"])) for rank in ranks)
    assert importers(run(session)) == importers(ranks)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_spawner_that_died_or_froze_between_jobs_is_replaced(session, fault):
    (old,) = importers(run(session))
    os.kill(old, fault)
    wait_until(lambda: psutil.Process(old).status() in ("zombie", "stopped"))
    assert old not in importers(run(session))
    assert not psutil.pid_exists(old)


@pytest.mark.parametrize(
    ("fault", "blamed"),
    [
        ("os._exit(7)", "Rank 3 on sandbox-1 exited with code 7"),
        ("os.kill(os.getpid(), 19)", "Rank 3 on sandbox-1 has stalled"),
        ("os.kill(os.getppid(), 9)", "Rank 0 on sandbox-0 was killed by SIGKILL"),
    ],
)
def test_a_fault_is_blamed_on_its_server_and_the_next_job_runs(session, fault, blamed):
    run(session)
    code = f"import time\nif os.environ['RANK'] == '3': {fault}\ntime.sleep(300)"
    assert supervise(session, plan(code), None, lambda *_: None).what.startswith(blamed)
    agent = psutil.Process(session.servers[0].facts["agent_pid"])
    assert not agent.children(recursive=True)
    assert len(importers(run(session))) == 1


def test_an_import_that_fails_is_shown(session, tmp_path):
    (tmp_path / "library.py").write_text("raise OSError('no such library')")
    warm_up(session, plan())
    assert "no such library" in str(supervise(session, plan(), None, lambda _, line: line))
