"""Whether other work, the hypervisor or throttling took processor time or a GPU from a run.

Each worker, or the wrapper around its command, keeps a `Watch`. `judge` takes all their reports:

    watch = Watch()
    subprocess.run(command)
    report = watch.stop()             # JSON data, to be sent to one place
    record.disturbance = judge(reports)
    record.disturbed = bool(record.disturbance["reasons"])

A run's own work is that of the watching processes, the descendants that they start meanwhile, and
their ancestors (agents, the launcher, a terminal), but not of the ancestors' other children.
Interrupts, in which the kernel runs the sandbox's links, are no one's work.
"""

import math
import os
import socket
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from runners.machine import counters
from runners.machine.limits import cpu_quotas

Usage = dict[str, Any]
"""One worker's report of what its machine's counters gained."""
Evidence = dict[str, Any]
"""A record's `disturbance`: the `reasons` why the run counts as disturbed, and its `machines`."""

MAX_LOST_SHARE = 0.1
"""A run may lose this share of the processor time that it needs."""
COUNTER_ERROR_SECONDS = 0.02
"""It may lose this much more per core, since the kernel reports a core's time in steps of 10 ms."""
MIN_SECONDS = 0.1
"""The shortest time that the counters can judge."""
WHOLE_RUN = "whole run"
WARNING_START = "The run was disturbed"

_CAUSES = {
    "other_work": "other processes took {:.0%} of the processor time that the run needs",
    "steal": "the hypervisor took {:.0%} of the processor time that the run needs",
    "quota": "the CPU quota held back {:.0%} of the processor time that the run needs",
    "heat": "the cores were slowed by heat for {:.0%} of the time",
}


class Watch:
    """Measures from its creation, or from a later `mark`, until `stop`.

    `num_threads` is how many cores this worker can keep busy; None stands for all. `gpus` are its
    GPUs' UUIDs or indices, and `holds_gpus` says that this very process computes on them.
    """

    def __init__(
        self, num_threads: int | None = None, gpus: Sequence[str] = (), holds_gpus: bool = False
    ) -> None:
        self._cores = counters.allowed_cores()
        self._quotas = cpu_quotas()
        self._num_threads = num_threads or len(self._cores)
        self._gpus = gpus
        self._holds_gpus = holds_gpus
        self._processes = [psutil.Process()]
        with suppress(psutil.Error):  # /proc may hide other users' processes.
            while parent := self._processes[-1].parent():
                self._processes.append(parent)
        # A shell that starts jobs and then becomes the worker, by `exec`, leaves it such children.
        self._inherited = counters.descendants()
        self._gpus_before = counters.gpu_states(gpus)
        self._marks: dict[str, dict[str, Any]] = {}
        self.mark(WHOLE_RUN)

    def mark(self, window: str) -> None:
        """Start a narrower window. All workers should do so at the same moment."""
        self._marks[window] = self._read() | self._read_descendants()

    def lengths(self) -> dict[str, float]:
        """Return the seconds since each window began, from the widest to the narrowest."""
        return {name: time.monotonic() - mark["seconds"] for name, mark in self._marks.items()}

    def stop(self, window: str = WHOLE_RUN) -> Usage:
        """Return the `report` once `window` is `MIN_SECONDS` long, with the GPUs' latest state."""
        time.sleep(max(MIN_SECONDS - self.lengths()[window], 0))
        report = self.report(window)
        for uuid, state in counters.gpu_states(self._gpus).items():
            report["gpus"].setdefault(uuid, []).append(state)
        return report

    def report(self, window: str = WHOLE_RUN) -> Usage:
        """Return what the counters have gained in `window`. All workers must name the same one."""
        # Looking for descendants is slow, so it is inside the window at both ends.
        now = self._read_descendants() | self._read()
        report = _gain(self._marks[window], now)
        report["processes"][_process_name(os.getpid())] += report.pop("descendants")
        for group, quota in self._quotas.items():
            report["groups"][str(group)]["quota"] = quota
        return report | {
            "host": socket.gethostname(),
            "machine": machine_name(),
            "window": window,
            "num_threads": self._num_threads,
            "gpus": {uuid: [state] for uuid, state in self._gpus_before.items()},
            "holds_gpus": self._holds_gpus,
        }

    def _read_descendants(self) -> dict[str, Any]:
        return {"descendants": counters.descendants_seconds(self._inherited)}

    def _read(self) -> dict[str, Any]:
        processes = counters.process_seconds(self._processes)
        return {
            "seconds": time.monotonic(),
            "cores": counters.core_seconds(self._cores),
            "processes": {_process_name(pid): seconds for pid, seconds in processes.items()},
            "groups": {str(group): counters.group_seconds(group) for group in self._quotas},
        }


def machine_name() -> str:
    """Return a name that all processes on one kernel share, whatever their containers."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return boot_id.read_text().strip() if boot_id.exists() else socket.gethostname()


def _process_name(pid: int) -> str:
    """Return a name that also tells apart the equal pids of two containers."""
    with suppress(OSError):
        return f"{os.readlink('/proc/self/ns/pid')}{pid}"
    return str(pid)


def _gain(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """Subtract nested counters."""
    return {
        key: _gain(before[key], value) if isinstance(value, dict) else max(value - before[key], 0)
        for key, value in after.items()
        if key in before
    }


def judge(reports: Iterable[Usage]) -> Evidence:
    """Return a record's `disturbance`. The run was disturbed if it has any `reasons`."""
    by_machine = defaultdict(list)
    for report in reports:
        by_machine[report["machine"]].append(report)
    machines = []
    reasons = []
    for of_machine in by_machine.values():
        machine = _processor_figures(of_machine) | {"gpus": _gpu_figures(of_machine)}
        machines.append(machine)
        reasons += [f"On {machine['host']}, {text}." for text in _reasons(machine)]
    return {"reasons": reasons, "machines": machines}


def joined(earlier: Evidence, later: Evidence) -> Evidence:
    """Return the evidence of a run that was made in two parts. Either may be empty."""
    return {key: [*earlier.get(key, []), *later.get(key, [])] for key in ("reasons", "machines")}


def warning(evidence: Evidence) -> str:
    return f"{WARNING_START}, so its times may be too long. {' '.join(evidence['reasons'])}"


def _processor_figures(reports: Sequence[Usage]) -> dict[str, Any]:
    """Return the core-seconds of one machine by use, and the shares that the run lost."""
    reports = sorted(reports, key=lambda report: report["seconds"])
    # Workers share cores and ancestors. The longest window's figure counts, once.
    cores = {core: times for report in reports for core, times in report["cores"].items()}
    processes = {name: used for report in reports for name, used in report["processes"].items()}
    seconds = reports[-1]["seconds"]
    by_run = sum(processes.values())
    busy, idle, interrupts, steal, heat = (
        sum(core[state] for core in cores.values())
        for state in ("busy", "idle", "interrupts", "steal", "heat")
    )
    # Linux times idleness exactly, but only samples the other states. The lower estimate counts.
    not_idle = len(cores) * seconds - idle - interrupts - steal
    other = max(min(busy, not_idle) - by_run, 0)

    groups = [group for report in reports for group in report["groups"].values()]
    quota = min((group["quota"] for group in groups), default=None)
    # One more core serves the threads that communicate, and the launcher.
    wanted = sum(report["num_threads"] for report in reports) + 1
    needed = max(min(wanted, len(cores), math.ceil(quota or wanted)), 1)
    spare_seconds = max(len(cores) - needed, 0) * seconds
    to_quotas = [_lost_to_quota(group, by_run, other, needed, seconds) for group in groups]
    lost = {
        "other_work": max(other - spare_seconds, 0),
        "steal": steal * by_run / (by_run + other) if by_run else 0,
        "quota": max(to_quotas, default=0),
        "heat": heat * needed / max(len(cores), 1),
    }
    throttled = max((group.get("throttled", 0) for group in groups), default=0)
    used = {"own": by_run, "other": other, "busy": busy, "idle": idle, "interrupts": interrupts}
    used |= {"steal": steal, "throttled": throttled}
    return {
        "host": reports[-1]["host"],
        "window": reports[-1]["window"],
        "seconds": round(seconds, 4),
        "num_cores": len(cores),
        "num_cores_needed": needed,
        "quota": quota,
        "core_seconds": {name: round(value, 4) for name, value in used.items()},
        "lost": {cause: round(value / (needed * seconds), 4) for cause, value in lost.items()},
        "threshold": round(MAX_LOST_SHARE + COUNTER_ERROR_SECONDS / seconds, 4),
    }


def _lost_to_quota(
    group: Mapping[str, float], by_run: float, other: float, needed: int, seconds: float
) -> float:
    """Return the throttled core-seconds that are due to others in the cgroup, or to a quota below
    the needed cores. Workers that use up a quota by themselves only share it, as they do cores."""
    by_others = max(group["used"] - by_run, 0) if "used" in group else other
    shortfall = max(needed - group["quota"], 0) * seconds
    return min(group.get("throttled", 0), by_others + shortfall, needed * seconds)


def _gpu_figures(reports: Sequence[Usage]) -> dict[str, dict[str, Any]]:
    """Return each GPU's other processes and slowdowns. Processes are counted, not identified,
    since nvidia-smi's pids mean nothing in a container."""
    figures = {}
    for uuid in sorted({uuid for report in reports for uuid in report["gpus"]}):
        users = [report for report in reports if uuid in report["gpus"]]
        states = [state for report in users for state in report["gpus"][uuid]]
        if num_workers := sum(report["holds_gpus"] for report in users):
            num_others = max(max(len(state["pids"]) for state in states) - num_workers, 0)
        else:  # A worker's command is not running when its wrapper reads the state.
            num_others = len(set.intersection(*(set(state["pids"]) for state in states)))
        slowdowns = sorted({name for state in states for name in state["slowdowns"]})
        figures[uuid] = {"num_other_processes": num_others, "slowdowns": slowdowns}
    return figures


def _reasons(machine: Mapping[str, Any]) -> list[str]:
    lost = machine["lost"]
    reasons = []
    if sum(lost.values()) > machine["threshold"]:
        causes = [cause for cause in lost if lost[cause] >= machine["threshold"] / len(lost)]
        reasons = [_CAUSES[cause].format(lost[cause]) for cause in causes]
    for uuid, gpu in machine["gpus"].items():
        if count := gpu["num_other_processes"]:
            processes = "process" if count == 1 else "processes"
            reasons.append(f"{count} other {processes} used {uuid}")
        reasons += [f"{uuid} reported {name}" for name in gpu["slowdowns"]]
    return reasons
