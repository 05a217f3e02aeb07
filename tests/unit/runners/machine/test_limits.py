"""Limits as the kernel's cgroup files and Slurm's variables state them."""

import os
from types import SimpleNamespace

import psutil
import pytest
import torch

from ae.reporting.forks import map_in_forks
from runners.machine import limits
from runners.machine.cores import share_of_cores
from runners.machine.memory import USABLE_SHARE, memory_budget

GB = 1 << 30
UNLIMITED_IN_V1 = "9223372036854771712"


@pytest.fixture(autouse=True)
def _large_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    memory = SimpleNamespace(total=512 * GB, available=500 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


def lay_out(folder, memberships, mounts, files):
    (folder / "cgroup").write_text(memberships)
    (folder / "mountinfo").write_text(
        "".join(
            f"36 27 0:32 {root} {folder}/c\\040g/{place} rw shared:9 - {kind} none {options}\n"
            for root, place, kind, options in mounts
        )
    )
    for name, text in files.items():
        (folder / "c g" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "c g" / name).write_text(f"{text}\n")


V2 = [("/", "", "cgroup2", "rw")]
V1 = [("/", "cpu", "cgroup", "rw,cpu,cpuacct"), ("/", "memory", "cgroup", "rw,memory")]
LAYOUTS = {
    "a container": ("0::/", V2, {"cpu.max": "350000 100000", "memory.max": 2 * GB}),
    "an ancestor": (
        "0::/job/step/task",
        V2,
        {
            "job/cpu.max": "400000 100000",
            "job/memory.max": 3 * GB,
            "job/step/memory.high": 2 * GB,
            "job/step/task/cpu.max": "max 100000",
            "job/step/task/memory.max": "max",
            "other/memory.max": GB,
        },
    ),
    "version 1": (
        "5:cpuset:/other\n4:memory:/job/step\n2:cpu,cpuacct:/job/step\n0::/",
        V1,
        {
            "cpu/job/cpu.cfs_quota_us": 200000,
            "cpu/job/cpu.cfs_period_us": 50000,
            "cpu/job/step/cpu.cfs_quota_us": -1,
            "cpu/job/step/cpu.cfs_period_us": 100000,
            "memory/job/memory.limit_in_bytes": 2 * GB,
            "memory/job/step/memory.limit_in_bytes": UNLIMITED_IN_V1,
            "memory/other/memory.limit_in_bytes": GB,
        },
    ),
    "a container in version 1": (
        "4:memory:/docker/1f\n2:cpu,cpuacct:/docker/1f",
        [("/docker/1f", *rest) for _, *rest in V1],
        {
            "cpu/cpu.cfs_quota_us": 400000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 2 * GB,
        },
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_workers_share_the_tightest_limit_of_their_cgroups(tmp_path, layout):
    lay_out(tmp_path, *LAYOUTS[layout])
    assert share_of_cores(2) == 2
    assert memory_budget(torch.device("cpu"), 2) == int(USABLE_SHARE * GB)


@pytest.mark.parametrize(
    ("layout", "group", "usage", "prefix"),
    [
        ("a container", ".", "memory.current", ""),
        ("version 1", "memory/job", "memory.usage_in_bytes", "total_"),
    ],
)
def test_what_a_cgroup_uses_is_not_free_except_cached_files(tmp_path, layout, group, usage, prefix):
    memberships, mounts, files = LAYOUTS[layout]
    stat = f"shmem 5\n{prefix}active_file {GB // 4}\n{prefix}inactive_file {GB // 4}"
    in_use = {f"{group}/{usage}": 2 * GB, f"{group}/memory.stat": stat}
    lay_out(tmp_path, memberships, mounts, files | in_use)
    assert memory_budget(torch.device("cpu"), 1) == int(USABLE_SHARE * GB / 2)


def test_without_limits_the_machine_is_ours():
    assert (share_of_cores(2), limits.usable_memory()) == (32, 512 * GB)


@pytest.mark.parametrize(
    ("variables", "bound", "share"),
    [
        ("CPUS_PER_TASK=3 STEP_TASKS_PER_NODE=4", 64, 3),  # srun, which binds nothing.
        ("CPUS_PER_TASK=3 STEP_TASKS_PER_NODE=1(x2),4 NODEID=2", 3, 3),
        ("CPUS_PER_TASK=8 STEP_TASKS_PER_NODE=1(x2) NODEID=1", 8, 2),  # srun torchrun
        ("CPUS_PER_TASK=8", 64, 2),  # sbatch halograph train
        ("CPUS_PER_TASK=8 CPUS_ON_NODE=32", 32, 8),  # The same, in a job of four tasks.
        ("CPUS_ON_NODE=4 STEP_TASKS_PER_NODE=4", 64, 1),
    ],
)
def test_four_workers_share_the_cores_that_slurm_grants(monkeypatch, variables, bound, share):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(bound))
    for name, value in (word.split("=") for word in variables.split()):
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert share_of_cores(4) == share


@pytest.mark.parametrize(
    ("name", "megabytes", "limit"),
    [("MEM_PER_NODE", 2048, 2 * GB), ("MEM_PER_CPU", 1024, 4 * GB), ("MEM_PER_NODE", 0, 512 * GB)],
)
def test_the_memory_that_slurm_grants(monkeypatch, name, megabytes, limit):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv(f"SLURM_{name}", str(megabytes))
    assert limits.usable_memory() == limit


def test_a_report_forks_nothing_under_a_quota_of_one_core(tmp_path):
    lay_out(tmp_path, "0::/job", V2, {"job/cpu.max": "1 9"})
    assert set(map_in_forks(lambda _: os.getpid(), range(9), 1)) == {os.getpid()}
