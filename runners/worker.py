"""One rank, from joining the run to writing its record."""

import platform
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from runners import __version__
from runners.base import events
from runners.base.cache import Cache
from runners.base.errors import UserError
from runners.base.files import digest
from runners.comm.rendezvous import Seat, join, leave
from runners.comm.topology import Topology
from runners.datasets.base.raw import TRAIN
from runners.datasets.loaded import Dataset
from runners.formats.fingerprint import changed_parts, check_imports, combined, fingerprint
from runners.formats.job import Job
from runners.formats.records import RunFiles, RunRecord
from runners.formats.run_folder import RefusedError, claim_folder
from runners.machine.cores import share_of_cores
from runners.machine.memory import keep_freed_memory, memory_budget
from runners.methods.context import Context
from runners.tasks.table import task_for
from runners.training.baselines.scoring import score_baselines
from runners.training.device_setup import with_device_set_up
from runners.training.predicting import predict
from runners.training.summary import summary_lines
from runners.training.trainer import Trainer

check_imports()  # Before workers are forked, after which an edit no longer reaches these modules.


def run_job(job: Job, show: Callable[[RunRecord], None] | None = None) -> RunRecord:
    topology, seats = join_job(job, digest(job.spec.computation()))
    files = RunFiles(Path(job.out))
    with ExitStack() as stack:
        if topology.rank == 0 and job.data is None:  # Our launcher has claimed it already.
            stack.enter_context(claim_folder(files, job.resume))
        started = time.perf_counter()
        try:
            context = make_context(job, topology, seats)
            trainer = Trainer(context, files) if job.for_training else None
            setup_seconds = max(topology.all_gather(time.perf_counter() - started))
            if trainer:
                _begin(trainer, job, topology)
        except UserError as error:
            raise RefusedError(str(error)) from None
        if trainer:
            trainer.train(show)
            trainer.finish()
            record = trainer.record
            record.setup_seconds = job.prepare_seconds + setup_seconds
            if show is None and not job.spec.no_eval:  # The artifact's output has no summary.
                if not job.spec.no_baselines:
                    record.baselines = score_baselines(context, record.metric)
                for line in summary_lines(record) if topology.rank == 0 else ():
                    events.note(line)
        else:
            record = predict(context, files, job)
        kernels = topology.all_gather(context.kernels)
        if topology.rank == 0:
            record.code = record.code or fingerprint(job.spec)
            record.kernels = kernels if any(kernels) else []
            record.spec["threads"] = torch.get_num_threads()
            record.environment = _environment(topology, seats) | job.environment
            record.checksums = files.checksums()
            record.write(files.result)
    leave()
    return record


def _begin(trainer: Trainer, job: Job, topology: Topology) -> None:
    """Resume if asked to, and put the code's fingerprint in the record, which checkpoints hold."""
    if job.resume:
        trainer.resume()
    record, codes = trainer.record, topology.all_gather(fingerprint(job.spec))
    code, warnings = combined(codes), []
    if parts := changed_parts(codes[0], code):
        warnings.append(f"The servers run different code (in: {', '.join(parts)}).")
    if parts := changed_parts(record.code, code):
        warnings.append(
            f"The results are mixed: the code changed (in: {', '.join(parts)}) before the run "
            f"was resumed after epoch {len(record.loss)}."
        )
    record.code = combined([record.code or code, code])
    record.warnings += warnings
    for warning in warnings if topology.rank == 0 else ():
        events.note(f"Warning: {warning}")


def join_job(job: Job, token: str) -> tuple[Topology, list[Seat]]:
    keep_freed_memory()
    topology, seats = join(token, job.spec.device, job.spec.backend, job.in_sandbox)
    if topology.rank == 0:
        devices = " and ".join(sorted({seat.device for seat in seats}))
        events.note(f"Device: {devices}. Backend: {topology.backend}.")
    return topology, seats


def make_context(job: Job, topology: Topology, seats: list[Seat]) -> Context:
    spec, own = job.spec.fitted(topology.workers), seats[topology.rank]
    neighbours = [seat for seat in seats if seat.machine == own.machine]
    torch.set_num_threads(job.spec.threads or share_of_cores(len(neighbours)))
    num_sharers = sum(seat.gpu == own.gpu for seat in neighbours)
    budget = spec.device_memory or memory_budget(topology.device, num_sharers)
    cache, data = Cache(job.cache), job.data
    if data is None:
        from runners.datasets.prepare import prepare  # Launched ranks skip its slow imports.

        data = prepare(spec, topology.workers, cache)
    dataset = Dataset(data, cache)
    views = [dataset.train, *([] if job.spec.no_eval else dataset.evaluation_views[:1])]
    sums = [zlib.crc32(array.data) for array in (dataset.labels, *(view.owners for view in views))]
    if any(other != sums for other in topology.all_gather(sums)):
        raise UserError(
            "The servers hold different data or partitions. Give them the same files and "
            f"library versions, and delete {cache.root / 'prepared'} on each."
        )
    context = Context(
        spec,
        dataset,
        task_for(dataset.summary(), spec.n_hidden),
        topology,
        budget,
        stall_timeout=job.stall_timeout,
    )
    if spec.class_weights:
        training = dataset.labels[dataset.split == TRAIN]
        context.vertex_task.weigh_classes(spec.class_weights, training)
    return with_device_set_up(context, job.for_training)


def _environment(topology: Topology, seats: list[Seat]) -> dict[str, Any]:
    return {
        "halograph": __version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "backend": topology.backend,
        "hosts": [seats[leader].host for leader in topology.leaders],
        "workers": list(topology.workers),
        "devices": [seat.device for seat in seats],
        "link_bits_per_second": None,
    }
