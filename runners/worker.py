"""One rank, from joining the run to writing its record."""

import gc
import platform
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runners import __version__
from runners.base import events
from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.base.exits import advising_on_memory
from runners.base.files import digest
from runners.comm.rendezvous import WorkerInfo, join, leave
from runners.comm.topology import Topology
from runners.context import Context
from runners.datasets.loaded import Dataset
from runners.formats.checkpoint_file import Inherited, inherited_from
from runners.formats.encoding import Encoding
from runners.formats.fingerprint import changed_parts, check_imports, combined, fingerprint
from runners.formats.job import Job
from runners.formats.records import RECORD_VERSION, RunFiles, RunRecord
from runners.formats.run_folder import RefusedError, claim_folder
from runners.formats.trained_run import initial_encoding
from runners.machine.cores import share_of_cores
from runners.machine.memory import keep_freed_memory, keep_within, memory_budget, peak_memory
from runners.machine.transport import describe_transport
from runners.settings.rules.base import OFFLOADING_METHODS, flag
from runners.settings.spec import RunSpec
from runners.training.device_setup import with_device_set_up
from runners.training.finishing import finish
from runners.training.predicting import predict
from runners.training.setup import set_up_trainer
from runners.training.summary import summary_lines
from runners.training.trainer import Trainer

check_imports()  # Before workers are forked, after which an edit no longer reaches these modules.


def run_job(job: Job, show: Callable[[RunRecord], None] | None = None) -> RunRecord:
    topology, workers = join_job(job, digest(job.spec.computation()))
    files = RunFiles(Path(job.out))
    with ExitStack() as stack:
        if topology.rank == 0 and job.data is None:  # Our launcher has claimed it already.
            stack.enter_context(claim_folder(files, job.resume))
        if job.for_training:
            record = _train(job, topology, workers, show)
        else:
            with _refusing(), advising_on_memory("loading the graph", "Use more servers."):
                _require_same_code(job, topology)
                context = make_context(job, topology, workers)
            keep_within(topology.device, context.memory_budget)
            record = predict(context, files, job)
            _write_record(record, job, context, workers)
    leave()
    return record


def _train(
    job: Job,
    topology: Topology,
    workers: list[WorkerInfo],
    show: Callable[[RunRecord], None] | None,
) -> RunRecord:
    files, started = RunFiles(Path(job.out)), time.perf_counter()
    with _refusing(), advising_on_memory("setting up", _memory_advice(job.spec)):
        _require_same_code(job, topology)
        context = make_context(job, topology, workers)
        keep_within(topology.device, context.memory_budget)
        trainer = set_up_trainer(context, files)
        setup_seconds = max(topology.all_gather(time.perf_counter() - started))
        _begin(trainer, job, topology)
    with advising_on_memory("training", _memory_advice(job.spec)):
        trainer.train(show, job.has_callback)
    with advising_on_memory("testing the model", "Use more servers."):
        finish(trainer)
    record, task = trainer.record, trainer.method.task
    record.setup_seconds = job.prepare_seconds + setup_seconds
    # The run is complete, even if stopped from here on.
    _write_record(record, job, context, workers)
    if show is None and not job.spec.no_eval:  # The artifact's output has no summary.
        if not job.spec.no_baselines:
            del trainer  # The baselines get its memory.
            gc.collect()
            with advising_on_memory("scoring the baselines", "Give --no-baselines."):
                assert record.metric is not None
                record.baselines = task.baselines(record.metric)
            record.peak_memory_bytes = topology.all_gather(peak_memory(topology.device))
            if topology.rank == 0:
                record.write(files.result)
        for line in summary_lines(record) if topology.rank == 0 else ():
            events.note(line)
    return record


@contextmanager
def _refusing() -> Iterator[None]:
    """Mark an error as one that came before any training."""
    try:
        yield
    except UserError as error:
        raise RefusedError(str(error)) from None


def _memory_advice(spec: RunSpec) -> str:
    """Name only what this run's method and model take, and the user has not yet given."""
    remedies = ["more servers"]
    if "recompute" in spec.rules.defaults() and not (
        spec.recompute or spec.model_source or spec.offload
    ):
        remedies.append("--recompute")
    if spec.method in OFFLOADING_METHODS and not (spec.offload == "disk" or spec.model_source):
        remedies.append("--offload disk")
    sizes = [name for name in ("flexible_hop", "batch_size", "n_hidden") if getattr(spec, name)]
    return f"Use {', '.join(remedies)}, or a smaller {' or '.join(map(flag, sizes))}."


def _write_record(record: RunRecord, job: Job, context: Context, workers: list[WorkerInfo]) -> None:
    """Add where and with what the run was made, and let rank 0 write it. Collective."""
    topology, files = context.topology, RunFiles(Path(job.out))
    report = [context.kernels, describe_transport(topology.backend)]
    kernels, transports = map(list, zip(*topology.all_gather(report), strict=True))
    if topology.rank == 0:
        record.code = record.code or fingerprint(job.spec)
        record.kernels = kernels if any(kernels) else []
        record.spec["threads"] = torch.get_num_threads()
        record.environment = _environment(topology, workers) | job.environment
        if len(topology.leaders) > 1:
            record.environment["transports"] = [transports[rank] for rank in topology.leaders]
        record.checksums = files.checksums()
        record.write(files.result)


def _begin(trainer: Trainer, job: Job, topology: Topology) -> None:
    """Resume if asked to, and put the code's fingerprint in the record, which checkpoints hold."""
    if job.resume:
        trainer.resume()
    record, code = trainer.record, fingerprint(job.spec)
    if parts := changed_parts(record.code, code):
        record.timed_after_epoch = len(record.loss)
        record.warnings.append(
            f"The code changed (in: {', '.join(parts)}) before the run was resumed after epoch "
            f"{len(record.loss)}. Mean times and traffic leave out the epochs before that."
        )
        if topology.rank == 0:
            events.note(f"Warning: {record.warnings[-1]}")
    record.code = combined([record.code or code, code])
    record.format_version = RECORD_VERSION


def _require_same_code(job: Job, topology: Topology) -> None:
    codes = topology.all_gather(fingerprint(job.spec))
    if parts := changed_parts(codes[0], combined(codes)):
        raise UserError(
            f"The servers run different code (in: {', '.join(parts)}). Install the same version "
            "of Halograph on each, and edit none of it while a run starts."
        )


def _initial_encoding(spec: RunSpec, topology: Topology) -> Encoding | None:
    """Only rank 0 may have the run's files. Collective."""
    if spec.init_from is None:
        return None
    found = initial_encoding(spec) if topology.rank == 0 else None
    content = topology.broadcast_bytes(found.model_dump_json().encode() if found else b"")
    return Encoding.model_validate_json(content) if content else None


def _inherited(job: Job, topology: Topology) -> Inherited:
    """Return what rank 0 finds in the checkpoint that is to be resumed. Collective."""
    found, problem = Inherited(), None
    try:
        if topology.rank == 0:
            found = inherited_from(RunFiles(Path(job.out)))
    except UserError as error:  # Told to all ranks, or the others would wait for this one.
        problem = str(error)
    problem, stored = topology.all_gather([problem, found.model_dump_json()])[0]
    if problem:
        raise UserError(problem)
    return Inherited.model_validate_json(stored)


def join_job(job: Job, token: str) -> tuple[Topology, list[WorkerInfo]]:
    keep_freed_memory()
    topology, workers = join(token, job.spec.device, job.spec.backend, job.in_sandbox)
    peak_memory(topology.device)  # From here on, it is watched.
    if topology.rank == 0:
        devices = " and ".join(sorted({worker.device for worker in workers}))
        events.note(f"Device: {devices}. Backend: {topology.backend}.")
    return topology, workers


def make_context(job: Job, topology: Topology, workers: list[WorkerInfo]) -> Context:
    spec, here = job.spec.fitted(topology.workers), workers[topology.rank]
    neighbours = [worker for worker in workers if worker.machine == here.machine]
    torch.set_num_threads(job.spec.threads or share_of_cores(len(neighbours)))
    num_sharers = sum(worker.gpu == here.gpu for worker in neighbours)
    budget = spec.device_memory or memory_budget(topology.device, num_sharers)
    cache, data = Cache(job.cache), job.data
    if data is None:
        from runners.datasets.prepare import prepare  # Launched ranks skip its slow imports.

        inherited = _inherited(job, topology) if job.resume else Inherited()
        spec = inherited.applied_to(spec)
        encoding = inherited.encoding or _initial_encoding(spec, topology)
        data = prepare(spec, topology.workers, cache, encoding=encoding)
    spec, dataset = spec.settled(data.settled, topology.workers), Dataset(data, cache)
    views = [dataset.train, *([] if job.spec.no_eval else dataset.evaluation_views[:1])]
    sums = [zlib.crc32(array.data) for array in (dataset.labels, *(view.owners for view in views))]
    # These are hashes of all the files, so they stand for the features and the edges too.
    facts = [data.source, data.graph, data.split, *sums]
    if any(other != facts for other in topology.all_gather(facts)):
        raise UserError(
            "The servers hold different data or partitions. Give them the same files and "
            f"library versions, and delete {cache.root / 'prepared'} on each."
        )
    context = Context(spec, dataset, topology, budget, stall_timeout=job.stall_timeout)
    return with_device_set_up(context, job.for_training)


def _environment(topology: Topology, workers: list[WorkerInfo]) -> dict[str, Any]:
    return {
        "halograph": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "backend": topology.backend,
        "hosts": [workers[leader].host for leader in topology.leaders],
        "workers": list(topology.workers),
        "devices": [worker.device for worker in workers],
        "link_bits_per_second": None,
    }
