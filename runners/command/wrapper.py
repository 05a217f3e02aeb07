"""One worker of a command row. It meets the others, runs the program, and writes the record."""

import multiprocessing
import os
import platform
import socket
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from runners import __version__
from runners.base import events
from runners.base.cache import Cache
from runners.base.events import JOB_VARIABLE
from runners.base.files import digest, write_json
from runners.comm.rendezvous import (
    TIMEOUT_VARIABLE,
    WorkerInfo,
    describe_worker,
    join,
    leave,
    settle_backend,
)
from runners.comm.topology import Topology
from runners.command.metrics_file import read_metrics
from runners.command.program import enter_program, run_program
from runners.command.row_file import describe_row
from runners.datasets.loaded import Dataset
from runners.formats.fingerprint import combined, fingerprint
from runners.formats.job import Job
from runners.formats.records import RunFiles, RunRecord
from runners.machine import disturbance
from runners.machine.cores import share_of_cores
from runners.machine.devices import choose_device
from runners.settings.spec import needed_device
from runners.training.measurement import LINK_VARIABLE, link_counter

_MONTH_SECONDS = 30 * 24 * 3600


def run_command(job: Job) -> None:
    assert job.program is not None and job.data is not None
    spec = job.spec
    dataset = Dataset(job.data, Cache(job.cache))
    argv = enter_program(spec, job.program)
    code = fingerprint(spec)
    device, local = _probe_device(job)
    # One rank's program may end long before another's. The launcher notices a hang.
    os.environ[TIMEOUT_VARIABLE] = str(_MONTH_SECONDS)
    topology, _ = join(digest(spec.computation()), "cpu", "gloo", job.in_sandbox)
    workers = [WorkerInfo(**fields) for fields in topology.all_gather(vars(local))]
    backend = settle_backend(spec.backend or "auto", workers, topology.rank, job.in_sandbox)
    num_on_machine = sum(worker.machine == local.machine for worker in workers)
    threads = spec.threads or share_of_cores(num_on_machine)
    row = describe_row(spec, dataset, list(topology.workers))
    row |= {"device": device, "backend": backend, "threads": threads}
    row_file = Path(job.program_out) / f"halograph-spec-{topology.rank}.json"
    row_file.parent.mkdir(parents=True, exist_ok=True)
    write_json(row_file, row)

    env = dict(os.environ)
    for name in (JOB_VARIABLE, TIMEOUT_VARIABLE):
        env.pop(name, None)
    env |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    env |= {"HALOGRAPH_SPEC": str(row_file), "HALOGRAPH_OUT": job.program_out, "PWD": os.getcwd()}
    with socket.socket() as reserved:
        env["MASTER_PORT"] = str(topology.all_gather(_reserve_port(reserved))[0])
        link_before = _link_total(topology)
        started = time.monotonic()
        watch = disturbance.Watch(threads, [local.gpu] if local.gpu else [])
        run_program(argv, env)
    print("[halograph] The command has ended on this rank.", flush=True)
    # After this collective every program has ended, so the links have carried all their bytes.
    seconds = max(topology.all_gather(time.monotonic() - started))
    link_after = _link_total(topology)
    reports, codes = zip(*topology.all_gather([watch.stop(), code]), strict=True)
    leave()
    if topology.rank == 0:
        record = _record(job, dataset, seconds, disturbance.judge(reports))
        record.spec["threads"] = threads
        record.code = combined(codes)
        record.environment = _environment(workers, backend) | job.environment
        record.link_bytes = [link_after - link_before] if LINK_VARIABLE in os.environ else None
        record.write(RunFiles(Path(job.out)).result)


def _probe_device(job: Job) -> tuple[str, WorkerInfo]:
    """Return the device that a method would get, and where it is. A child finds out, because
    that takes GPU memory until the process ends."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_describe, job).result()


def _describe(job: Job) -> tuple[str, WorkerInfo]:
    device = choose_device(needed_device(job.spec.device, job.spec.backend), job.in_sandbox)
    return str(device), describe_worker(device)


def _reserve_port(reserved: socket.socket) -> int:
    """Bind `reserved` to a free port without listening, and return that port. Only a program that
    sets SO_REUSEADDR, as torch does, can then take it."""
    reserved.bind(("", 0))
    reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return int(reserved.getsockname()[1])


def _link_total(topology: Topology) -> int:
    """Return the bytes that have arrived through all sandbox servers' links so far. Collective."""
    counts = topology.all_gather(link_counter())
    return sum(counts[leader] for leader in topology.leaders)


def _record(job: Job, dataset: Dataset, seconds: float, evidence: dict[str, Any]) -> RunRecord:
    metrics = read_metrics(Path(job.program_out))
    is_disturbed = bool(evidence["reasons"])
    metrics.check(job.spec.n_epochs, seconds)
    doubts = metrics.doubts()
    for doubt in doubts:
        events.note(f"Warning: {doubt}")
    if is_disturbed:
        events.note(f"Warning: {disturbance.warning(evidence)}")
    return RunRecord(
        status="ok",
        spec=job.spec.model_dump(),
        dataset=dataset.summary(),
        method_details={"command_seconds": seconds},
        warnings=dataset.warnings + doubts,
        epoch_seconds=metrics.epoch_seconds,
        test_accuracy=metrics.test_accuracy,
        val_accuracy=metrics.val_accuracy,
        disturbed=is_disturbed,
        disturbance=evidence,
    )


def _environment(workers: list[WorkerInfo], backend: str) -> dict[str, Any]:
    return {
        "halograph": __version__,
        "python": platform.python_version(),
        "backend": backend,
        "devices": [worker.device for worker in workers],
    }
