"""Checks that torch can use the hosts' GPUs, and that the workers can exchange data."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

from ae.hosts.findings import CheckStatus, HostFinding
from ae.hosts.site import Site
from launcher.base.cluster import format_rate
from launcher.jobs.supervisor import supervise
from launcher.sessions.session import Server
from runners.base import events
from runners.machine.torch_builds import Gpu, advice, names_gpus
from runners.settings.spec import needed_device

Answer = dict[str, Any]

_VISIBLE, _MOST_GPUS = "CUDA_VISIBLE_DEVICES", 64


def examine_gpus(site: Site, torches: Sequence[str | None], thorough: bool) -> list[HostFinding]:
    """Return a finding per server. `torches` has each one's torch version, None if unusable."""
    servers = site.session.servers
    wanted = needed_device(site.config.device, site.config.backend)
    counts = [
        _num_to_try(site, server, wanted, torch, thorough)
        for server, torch in zip(servers, torches, strict=True)
    ]
    trials: dict[int, list[Answer]] = {}
    if any(counts):
        trials = _run_check(site, "operation", counts)
        answers = chain.from_iterable(trials.values())
        site.has_usable_gpus = any(not answer["error"] for answer in answers)
    findings = [
        _check_server(site, server, wanted, trials.get(index, []))
        for index, server in enumerate(servers)
    ]
    all_work = len(trials) == len(servers) and not any(map(_errors, trials.values()))
    if thorough and trials and all_work and sum(site.session.workers) > 1:
        findings.append(_check_exchange(site))
    return findings


def listed_gpus(server: Server) -> list[Gpu]:
    return [Gpu(gpu["name"], gpu["driver"], gpu["capability"]) for gpu in server.gpus]


def _num_to_try(site: Site, server: Server, wanted: str, torch: str | None, thorough: bool) -> int:
    if wanted == "cpu" or torch is None or not site.session.routes:
        return 0
    if server.gpus:
        in_use = server.workers if site.is_remote else sum(site.session.workers)
        return len(server.gpus) if thorough else min(len(server.gpus), in_use)
    # A container may have a GPU and no nvidia-smi.
    return int(wanted == "cuda" or (thorough and not torch.endswith("+cpu")))


def _run_check(site: Site, question: str, counts: Sequence[int]) -> dict[int, list[Answer]]:
    """Run `runners.gpu_check` on `counts[i]` ranks of host i, and return the answers by host.

    A crash becomes an answer with an `error`.
    """
    job = json.dumps({"backend": site.config.backend, "in_sandbox": not site.is_remote})
    plan = site.plan(["runners.gpu_check", question], [job] * len(counts), counts)
    answers: dict[int, Answer] = {}

    def listen(rank: int, line: str) -> str | None:
        event = events.parse(line)
        if event and event["kind"] == "answer":
            answers[rank] = event["answer"]
        return None if event else line

    if failure := supervise(site.session, plan, None, listen):
        answers.setdefault(failure.rank or 0, {"error": " ".join(str(failure).split())})
    by_host: dict[int, list[Answer]] = {}
    for rank in sorted(answers):
        by_host.setdefault(plan.host_of(rank), []).append(answers[rank])
    return by_host


def _errors(answers: Sequence[Answer]) -> dict[int, Answer]:
    return {answer.get("number", 0): answer for answer in answers if answer["error"]}


def _check_server(
    site: Site, server: Server, wanted: str, answers: Sequence[Answer]
) -> HostFinding:
    def row(status: CheckStatus, detail: str, fix: str = "") -> HostFinding:
        return HostFinding(server.host.name, "gpus", status, detail, fix)

    gpus = server.gpus
    on_cpu = f"{server.workers} workers on the CPU"
    if wanted == "cpu":
        return row("ok", f"{on_cpu}, as chosen")
    severity: CheckStatus = "problem" if wanted == "cuda" or site.is_remote else "warning"
    errors = _errors(answers)
    if server.host.gpus and len(gpus) < len(set(server.host.gpus)):
        detail = f"of the GPUs {list(server.host.gpus)}, {server.host.gpus[len(gpus)]!r} is unknown"
        return row("problem", f"{detail} or named twice", f"Correct `gpus`. {_gpu_list(server)}")
    if not gpus and (errors or not answers):
        if fault := server.agent.call("gpu_driver_fault", env=server.host.environment()):
            fix = "Mend the NVIDIA driver, often by a restart, or give --device cpu."
            if severity == "problem":
                return row("problem", f"nvidia-smi fails: {fault}", fix)
            return row("warning", f"{on_cpu}, since nvidia-smi fails: {fault}", fix)
        visible = ({} if site.is_remote else dict(os.environ)) | server.host.environment()
        named = visible.get(_VISIBLE, "")
        if names_gpus(named) and _all_gpus(server):
            detail = f"{_VISIBLE} is {named!r}, which names none of its GPUs"
            return row(severity, detail, f"Correct it, or give --device cpu. {_gpu_list(server)}")
        if wanted != "cuda":
            return row("ok", f"none: {on_cpu}")
    if errors:
        detail, fix = _explain_errors(server, errors)
        fallback = ", so the sandbox trains on the CPU" if severity == "warning" else ""
        return row(severity, detail + fallback, fix)
    if busy := [gpu for gpu in gpus[: server.workers] if gpu["users"]]:
        uses = [
            f"GPU {g['index']} ({g['memory']}) is used by {', '.join(g['users'])}" for g in busy
        ]
        return row("warning", "; ".join(uses), "Choose free ones with `gpus`.")
    names = Counter(gpu["name"] for gpu in gpus or answers)
    listing = ", ".join(f"{count} x {name}" for name, count in names.items())
    if gpus and server.workers > len(gpus):
        slow = "NCCL uses sockets" if site.config.backend == "nccl" else "gloo replaces NCCL"
        detail = f"{server.workers} workers share {listing}, so {slow}"
        return row("warning", detail, "For full speed, set `gpus_per_server` to one per GPU.")
    tried = f"torch computed on {len(answers)}" if answers else "torch was not tried on them"
    return row("ok", f"{listing}{', all free' if gpus else ''}; {tried}")


def _all_gpus(server: Server) -> list[dict[str, Any]]:
    """Return all GPUs of the server, ignoring `CUDA_VISIBLE_DEVICES`."""
    env = server.host.env | {_VISIBLE: ",".join(map(str, range(_MOST_GPUS)))}
    return list(server.agent.call("list_gpus", env=env))


def _gpu_list(server: Server) -> str:
    gpus = [f"{gpu['index']} ({gpu['uuid']})" for gpu in _all_gpus(server)]
    return f"nvidia-smi lists {', '.join(gpus) or 'none'}."


def _explain_errors(server: Server, errors: dict[int, Answer]) -> tuple[str, str]:
    """Return why torch could not use the GPUs, and the fix."""
    first = next(iter(errors.values()))
    gpus = [server.gpus[n] for n in errors if server.gpus]
    which = ", ".join(f"GPU {gpu['index']} ({gpu['name']})" for gpu in gpus) or "a GPU"
    if "torch" not in first:
        return f"torch crashed on {which}: {first['error']}", "Reinstall it, or give --device cpu."
    fix = advice(first["torch"], first["cuda"], listed_gpus(server), server.python)
    return f"torch {first['torch']} cannot use {which}: {first['error']}", fix


def _check_exchange(site: Site) -> HostFinding:
    """Exchange values among all workers, on the backend that a run would use."""
    by_host = _run_check(site, "exchange", site.session.workers)
    answers = list(chain.from_iterable(by_host.values()))
    if errors := [answer["error"] for answer in answers if answer["error"]]:
        fix = "Check `interface` and the firewall, or try --backend gloo."
        if "gloo" in errors[0]:
            fix = ""
        return HostFinding("cluster", "exchange", "problem", errors[0], fix)
    emulated = "" if site.is_remote else " (emulated)"
    links = zip(answers[0]["rates"], ("inside a server", f"between servers{emulated}"), strict=True)
    rates = [f"{format_rate(rate)} {where}" for rate, where in links if rate]
    backend = "NCCL" if answers[0]["backend"] == "nccl" else "gloo"
    detail = f"{backend} carried the right values among {len(answers)} workers: {', '.join(rates)}"
    return HostFinding("cluster", "exchange", "ok", detail)
