"""Runs many small trainings in one process group, and saves what each step computed and sent."""

import copy
import functools
import json
import os
import sys
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from parity.cases import BASELINES, EVERY_PLAIN, HOST_WAITS
from parity.thresholds import OF_OFFLOADING, lower_thresholds
from parity.typed_cases import TYPED_PLAIN

from runners.base.cache import Cache
from runners.comm.rendezvous import join, leave
from runners.comm.threads import polite_threads
from runners.datasets.prepare import prepare
from runners.formats.job import Job, PreparedData
from runners.formats.records import RunFiles
from runners.kernels.gpu import trial
from runners.machine import counters, memory
from runners.models.split_check import Finding
from runners.settings.spec import make_spec
from runners.step.embeddings import table_view
from runners.tasks.links.pools import Pools
from runners.tasks.table import task_for
from runners.training import exactness, setup
from runners.training.finishing import finish
from runners.training.setup import set_up_trainer
from runners.worker import make_context


def run_case(context, files):
    topology, trainer = context.topology, set_up_trainer(context, files)
    program = record_transfers(topology)
    losses, trace = [], {"gradients": [], "owners": torch.tensor(context.dataset.train.owners)}
    trace["initial"] = {
        key: value.cpu().clone() for key, value in trainer.model.state_dict().items()
    }
    if trainer.table:
        trace["initial_table"] = whole_table(trainer, trainer.table.optimizer.weights)
    if links := context.dataset.links:
        epochs = range(context.spec.n_epochs)
        trace["links"] = copy.deepcopy(links)
        trace["pools"] = [Pools(links, context.spec).of_pairs(epoch) for epoch in epochs]
    is_sampled = context.spec.method == "bulk-sampling" and context.spec.fanout != -1
    samples = record_samples(trainer.method) if is_sampled else []
    topology.meter.collect()
    sent = dict.fromkeys(topology.ranks, 0)
    for epoch in range(context.spec.n_epochs):
        for loss in trainer.steps(epoch):
            sent = added(sent, topology.meter.collect()[1])
            losses.append(loss.item())
            trace["gradients"].append(whole_gradients(trainer))
            topology.meter.collect()
        sent = added(sent, topology.meter.collect()[1])  # What a sampling thread fetched.
    del topology.begin
    probe = PROBES.get(context.spec.method, lambda _: None)(trainer.method)
    of_ranks = gather_at_root(topology, [losses, program, list(sent.values()), samples, probe])
    trainer.validate()
    finish(trainer)
    if topology.rank != 0:
        return {}
    losses, trace["programs"], sent, samples, trace["probe"] = zip(*of_ranks, strict=True)
    trace["losses"] = [sum(step) for step in zip(*losses, strict=True)]
    trace["sent"] = torch.tensor(sent)
    trace["crossed"] = int(trace["sent"][topology.server_of[:, None] != topology.server_of].sum())
    trace["samples"] = {tuple(edge) for edges in samples for edge in edges}
    return trace | {
        "record": trainer.record.model_dump(),
        "kernels": context.kernels,
        "backend": topology.backend,
    }


def gather_at_root(topology, value):
    """Return every rank's `value` on rank 0. An all-gather would have each rank decode them all."""
    text = json.dumps(value).encode()
    sizes = topology.all_gather(len(text))
    if topology.rank != 0:
        return topology.transfer({0: torch.frombuffer(bytearray(text), dtype=torch.uint8)}, {})
    texts = {peer: torch.empty(sizes[peer], dtype=torch.uint8) for peer in topology.ranks[1:]}
    topology.transfer({}, texts)
    return [json.loads(text), *(json.loads(part.numpy().tobytes()) for part in texts.values())]


def host_waits(trainer):
    """Count how often any rank waits for its device, or uses gloo, in an epoch after the first."""
    from support.simulated_gpu.device import counting

    topology = trainer.method.context.topology
    trainer.run_epoch(0)
    with (
        mock.patch.object(topology, "_begin_gloo", wraps=topology._begin_gloo) as transfers,
        mock.patch.object(topology, "all_gather", wraps=topology.all_gather) as gathers,
        counting() as counts,
    ):
        trainer.run_epoch(1)
    found = counts.waits + Counter(gloo=transfers.call_count + gathers.call_count)
    trainer.record_epochs()
    return topology.all_gather(found), trainer.record.model_dump()


def record_transfers(topology):
    """From now on, each transfer as it is begun, and its number when it is waited for."""
    program, begin = [], topology.begin

    def recording(sends, receives, lane=0):
        sides = [
            [(peer, t.nbytes) for peer, t in side.items() if t.numel()]
            for side in (sends, receives)
        ]
        wait, number = begin(sends, receives, lane), len(program)
        if not any(sides):
            return wait
        program.append([lane, *sides])
        return lambda: (program.append(number), wait())

    topology.begin = recording
    return program


def added(totals, more):
    return {peer: total + more.get(peer, 0) for peer, total in totals.items()}


def whole_gradients(trainer):
    flat = trainer.optimizer.gradients.clone()
    trainer.method.complete(flat)
    weights = trainer.model.named_parameters()
    named = {name.removeprefix("net."): weight for name, weight in weights if weight.requires_grad}
    pieces = flat.cpu().split([parameter.numel() for parameter in named.values()])
    found = {name: piece.view_as(named[name]) for name, piece in zip(named, pieces, strict=True)}
    if trainer.table:
        found["table"] = whole_table(trainer, trainer.table.optimizer.gradients)
    return found


def whole_table(trainer, share):
    context = trainer.method.context
    shares = context.topology.all_gather(share.tolist())
    rows = torch.tensor([row for share in shares for row in share], dtype=torch.float64)
    places = np.argsort(np.argsort(table_view(context).owners, kind="stable"))
    return rows.view(len(places), -1)[places]


def record_samples(method):
    """From now on, each sampled edge as [minibatch's key, layer, target, source]."""
    samples, sample = [], method.minibatches.sampler.sample

    def recording(batches, keys):
        sampled = sample(batches, keys)
        for key, layers in zip(keys, sampled, strict=True):
            for depth, layer in enumerate(layers):
                ids, lengths = np.array(layer.ids.tolist()), np.diff(layer.indptr.tolist())
                ends = np.repeat(ids[: len(lengths)], lengths), ids[layer.columns.tolist()]
                samples.extend([key, depth, *edge] for edge in np.stack(ends, 1).tolist())
        return sampled

    method.minibatches.sampler.sample = recording
    return samples


def inner_products(method):
    """<gather(x), y> and <x, sum_to_owner(y)> for both phases of a vertex cut."""
    block, products = method.batch.blocks[0], []
    options = {"dtype": torch.float64, "device": method.context.topology.device}
    for plan in (block.broadcast, block.reduce):
        x, y = (torch.randn(n, 3, **options) for n in (len(block.inputs), plan.num_halo_rows))
        products.append(
            [(plan.gather(x) * y).sum().item(), (x * plan.sum_to_owner(y)).sum().item()]
        )
    return products


def distributed_product(method):
    """A random selection with repeats, and the rows of Q·A that the 1.5D product gives for it."""
    if method.context.spec.replicate_graph:
        return None
    members = np.flatnonzero(method.context.dataset.train.owners >= 0).astype(np.int32)
    vertices = np.random.default_rng(method.context.topology.rank).choice(members, 40)
    matrix, rows = method.minibatches.row_blocks.select_rows(vertices)
    method.minibatches.background.meter.collect()
    entries = [matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]].tolist() for row in rows]
    return [vertices.tolist(), entries]


PROBES = {"vertex-cut": inner_products, "bulk-sampling": distributed_product}


def open_cache_entries_once():
    """Entries never change, and opening them for every case takes a sixth of its time."""
    open_entry, cache = Cache.open, Cache()
    opened = functools.cache(lambda name: open_entry(cache, name))
    Cache.open = lambda _, name: dict(opened(name))


def look_at_the_machine_once():
    """Its processes and its free memory enter no result here, and are slow to list."""
    counters.descendants = functools.cache(counters.descendants)
    memory.free_memory = functools.cache(memory.free_memory)
    setup.RunWatch = lambda _: None  # Only `Trainer.train` looks for disturbance.


def prepared_job(settings, topology):
    """Return a job whose data one rank has prepared for all, as under the launcher."""
    spec, data = make_spec(**settings), None
    if topology.rank == 0:
        data = prepare(spec.fitted(topology.workers), topology.workers, Cache()).model_dump()
    return Job(spec=spec, data=PreparedData(**topology.all_gather(data)[0]))


def main(out, device, backend):
    """Run the cases in `out`/cases.json, and write a folder for each beside it."""
    if Path(out).name == "above-thresholds":
        lower_thresholds()
        os.environ["HALOGRAPH_CACHE"] = f"{out}/cache"  # Its partitions differ.
    lower_thresholds(OF_OFFLOADING)
    memory.keep_freed_memory()
    os.fsync = lambda _: None  # No test cuts the power.
    open_cache_entries_once()
    look_at_the_machine_once()
    check = exactness._check
    topology, seats = join("parity", device, backend, in_sandbox=True)
    if topology.rank != 0:  # Every rank's trial of the kernels would be the same.
        trial._check = lambda *_: None
    for name, settings in json.loads(Path(out, "cases.json").read_text()).items():
        os.environ["HALOGRAPH_KERNELS"] = settings.pop("kernels", "triton")
        # The split check ignores the cluster's shape, and on one worker each of these passes it.
        is_checked = len(topology.ranks) == 1 or name not in EVERY_PLAIN | TYPED_PLAIN
        exactness._check = check if is_checked else lambda *_: Finding()
        files = RunFiles(Path(out, name))
        files.folder.mkdir(parents=True, exist_ok=True)
        context = make_context(prepared_job(settings, topology), topology, seats)
        trace = run_case(context, files)
        if Path(out).name == "simulated-nccl" and name in HOST_WAITS:
            trace["host_waits"] = host_waits(set_up_trainer(context, files))
        if name in BASELINES:
            trace["baselines"] = task_for(context).baselines("roc-auc")
        if topology.rank == 0:
            torch.save(trace, files.folder / "trace.pt")
    leave()


if __name__ == "__main__":
    with polite_threads():  # There are more ranks than cores, so let none preempt another.
        main(*sys.argv[1:])
    os._exit(0)  # All is written, and unloading torch is slow.
