"""Judging made-up counters, and reading real ones."""

import os
import subprocess
import sys
import time
from subprocess import PIPE

import pytest

from runners.machine import counters, disturbance
from runners.machine.disturbance import Watch, judge


def report(ours, other=0.0, *, cores=range(2), seconds=1.0, pid=1, threads=1, states=(), **more):
    """One worker's report. `own` and `other` are core-seconds, spread evenly over `cores`."""
    totals = {"busy": ours + other, "interrupts": 0, "steal": 0, "heat": 0} | dict(states)
    idle = len(cores) * seconds - totals["busy"] - totals["interrupts"] - totals["steal"]
    core = {state: value / len(cores) for state, value in ({"idle": idle} | totals).items()}
    return {
        "host": "node",
        "machine": "boot",
        "window": "epochs",
        "seconds": seconds,
        "cores": dict.fromkeys(map(str, cores), core),
        "processes": {pid: ours},
        "num_threads": threads,
        "groups": {},
        "gpus": {},
        "holds_gpus": True,
    } | more


def container(ours, other=0.0, **group):
    return [report(ours, other, cores=range(64), threads=2, groups={"/": {"quota": 2} | group})]


def four_workers(ours, other):
    """Each sees the others' time as busy time, and all see the one launcher."""
    each = {"states": {"busy": 4 * ours + 0.1 + other}}
    return [report(ours, **each, processes={pid: ours, "launcher": 0.1}) for pid in range(4)]


QUIET = {
    "workers that oversubscribe the cores": four_workers(0.47, 0.02),
    "the kernel's work for links": [report(1.2, states={"interrupts": 0.7})],
    "ticks that overcount": [report(0.5, states={"busy": 1.0, "idle": 1.5})],
    "a kernel that counts nothing": [report(0.5, states={"busy": 0, "idle": 0})],
    "a tick of error per core in a short run": [report(0.1, 0.03, seconds=0.1)],
    "load that leaves enough cores": [report(8, 50, cores=range(64), threads=8)],
    "steal from other work": [report(1, 30, cores=range(64), states={"steal": 2})],
    "using up the quota alone": container(2, throttled=1.9, used=2.01),
    "a full host that grants the quota": container(2, 62, throttled=0, used=2),
    "workers on cores of their own": [report(1, cores=[n], pid=n) for n in range(2)],
}
DISTURBED = {
    "other processes took 33%": four_workers(0.31, 0.66),
    "other processes took 50%": [report(0.1, 0.1, seconds=0.1)],
    "other processes took 11%": [report(80, 560, cores=range(64), threads=8, seconds=10)],
    "other processes took 95%": [report(0.1, 1.9)],
    "hypervisor took 20%": [report(1.6, states={"steal": 0.4})],
    "quota held back 50%": container(1, 1, throttled=3, used=2),
    "quota held back 40%": container(1.2, 0.8, throttled=3),
    "quota held back 25%": container(1.5, quota=1.5, throttled=0.5, used=1.5),
    "heat for 30%": [report(2, states={"heat": 0.6})],
}


@pytest.mark.parametrize("case", QUIET)
def test_what_is_no_disturbance(case):
    assert judge(QUIET[case])["reasons"] == []


@pytest.mark.parametrize("reason", DISTURBED)
def test_a_disturbance_is_named(reason):
    (found,) = judge(DISTURBED[reason])["reasons"]
    assert reason in found


def test_each_machine_is_judged_by_itself():
    evidence = judge([report(2), report(1, 1, host="busy", machine="another")])
    assert [reason.split(",")[0] for reason in evidence["reasons"]] == ["On busy"]
    assert [machine["core_seconds"]["other"] for machine in evidence["machines"]] == [0, 1]


def test_only_the_allowed_cores_are_read():
    last = counters.allowed_cores()[-1]
    assert list(counters.core_seconds([last])) == [str(last)]


@pytest.mark.parametrize(
    "files",
    [
        {"cpu.stat": "usage_usec {0}000000\nnr_throttled 9\nthrottled_usec {1}000000\n"},
        {
            "cpu.stat": "nr_throttled 9\nthrottled_time {1}000000000\n",
            "cpuacct.usage": "{0}" + "0" * 9,
        },
    ],
    ids=["v2", "v1"],
)
def test_a_cgroups_counters_are_read_in_seconds(tmp_path, monkeypatch, files):
    def write(*seconds):
        for name, text in files.items():
            (tmp_path / name).write_text(text.format(*seconds))

    monkeypatch.setattr(disturbance, "cpu_quotas", lambda: {tmp_path: 1.5})
    write(10, 1)
    watch = Watch()
    write(13, 3)
    assert watch.report()["groups"] == {str(tmp_path): {"used": 3, "throttled": 2, "quota": 1.5}}


def test_a_commands_process_tree_is_the_runs_own_work():
    spin = "import time\nwhile time.process_time() < 0.2: pass"
    watch = Watch()
    subprocess.run(["sh", "-c", '"$0" -S -c "$1" & "$0" -S -c "$1"; wait', sys.executable, spin])
    assert judge([watch.stop()])["machines"][0]["core_seconds"]["own"] > 0.35


def test_children_from_before_the_watch_are_not_its_own_work():
    spin = "import time; input()\nwhile time.process_time() < 0.2: pass\nprint(flush=True); input()"
    with subprocess.Popen([sys.executable, "-S", "-c", spin], stdin=PIPE, stdout=PIPE) as child:
        before, watch = time.process_time(), Watch()
        os.write(child.stdin.fileno(), b"\n")
        child.stdout.readline()
        ours, *_ = watch.report()["processes"].values()
        child.kill()
    assert ours < time.process_time() - before + 0.15


@pytest.fixture
def show_gpus(tmp_path, monkeypatch):
    """Sets what nvidia-smi says of GPU-a. GPU-b is hot, and someone else's."""
    script = tmp_path / "nvidia-smi"
    script.write_text(f"#!/bin/sh\ncat {tmp_path}/${{1%%=*}}\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def show(programs, brake="Not Active"):
        gpus = f"0, GPU-a, Not Active, [N/A], {brake}\n1, GPU-b, Active, Active, Active\n"
        (tmp_path / "--query-gpu").write_text(gpus)
        lines = ["GPU-b, 1, python", *(f"GPU-a, {program}" for program in programs)]
        (tmp_path / "--query-compute-apps").write_text("\n".join(lines))

    return show


OURS = ["7, python", "8, python"]


@pytest.mark.parametrize(
    ("holds", "before", "after", "brake", "expected"),
    [
        (True, OURS, [*OURS, "3, nvidia-cuda-mps-server"], "Not Active", []),
        (True, [], [], "Not Active", []),
        (True, OURS, [*OURS, "9, a, b"], "Not Active", ["1 other process used GPU-a"]),
        (True, OURS, OURS, "Active", ["GPU-a reported hw_power_brake_slowdown"]),
        (False, OURS[:1], [], "Not Active", []),
        (False, ["9, x"], ["9, x"], "Not Active", ["1 other process used GPU-a"]),
    ],
)
def test_two_workers_on_one_gpu(show_gpus, holds, before, after, brake, expected):
    show_gpus(before)
    watches = [Watch(1, [name], holds) for name in ("a", "0")]
    show_gpus(after, brake)
    reports = [report(2, gpus=watch.stop()["gpus"], holds_gpus=holds) for watch in watches]
    assert judge(reports)["reasons"] == [f"On node, {text}." for text in expected]
