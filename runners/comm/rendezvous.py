"""Joining a run: from torchrun's or Slurm's environment variables to a `Topology`."""

import os
import socket
import subprocess
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta

import torch
import torch.distributed as dist

from runners.base.errors import UserError
from runners.comm import nccl
from runners.comm.store import open_store
from runners.comm.threads import polite_threads
from runners.comm.topology import Topology, all_gather_json
from runners.machine.devices import choose_device, uses_mig
from runners.machine.disturbance import machine_name
from runners.settings.spec import needed_device

TIMEOUT_VARIABLE = "HALOGRAPH_COMM_TIMEOUT"

_TOKEN_KEY = "halograph/token"


@dataclass(frozen=True)
class WorkerInfo:
    """Where a worker runs."""

    server: int
    host: str
    machine: str
    """The same for all workers that share cores and memory, as sandbox servers do."""
    device: str
    gpu: str | None
    """The GPU's UUID; None on a CPU."""
    is_slice: bool = False
    """Whether the GPU is a MIG instance, which NCCL takes for the whole card."""
    has_nccl: bool = False


def join(
    token: str, device: str | None = None, backend: str | None = None, in_sandbox: bool = False
) -> tuple[Topology, list[WorkerInfo]]:
    """Meet the other ranks, which must hold the same `token`, on a `--device` and `--backend`."""
    _adopt_slurm_variables()
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    backend = backend or "auto"
    local_device, problem = torch.device("cpu"), None
    try:
        local_device = choose_device(needed_device(device, backend), in_sandbox)
    except UserError as error:  # Told to all ranks below, or the others would wait for this one.
        problem = f"On {socket.gethostname()}, {error}"
    timeout = timedelta(seconds=float(os.environ.get(TIMEOUT_VARIABLE, 1800)))
    if size > 1:
        run_id = os.environ.get("TORCHELASTIC_RUN_ID")
        _start_group(f"{run_id}/{token}/{backend}", rank, size, timeout)
    group = dist.group.WORLD if size > 1 else None
    reports = all_gather_json([problem, vars(describe_worker(local_device))], group)
    if problems := [text for text, _ in reports if text]:
        raise UserError(problems[0])
    workers = [WorkerInfo(**fields) for _, fields in reports]
    servers = [worker.server for worker in workers]
    if servers != sorted(servers):
        raise UserError("Ranks must be numbered server by server: use srun --distribution=block.")
    topology = Topology(rank, list(Counter(servers).values()), local_device, timeout, group)
    topology.processors = [worker.gpu or worker.machine for worker in workers]
    if settle_backend(backend, workers, rank, in_sandbox) == "nccl":
        topology.use_nccl()
    return topology, workers


def settle_backend(backend: str, workers: list[WorkerInfo], rank: int, in_sandbox: bool) -> str:
    """Return `nccl` or `gloo` for a `--backend`. For NCCL, also set its environment variables."""
    whole_gpus = {worker.gpu for worker in workers if worker.gpu and not worker.is_slice}
    has_gpu_each = len(whole_gpus) == len(workers)
    suits_nccl = has_gpu_each and all(worker.has_nccl for worker in workers)
    wants_nccl = backend == "nccl" or (backend == "auto" and suits_nccl)
    if len(workers) == 1 or not wants_nccl:
        return "gloo"
    if not has_gpu_each:  # NCCL refuses two ranks of one host on one GPU.
        nccl.configure(f"rank-{rank}")
    elif in_sandbox and workers[-1].server > 0:  # It would bypass the sandbox's network.
        nccl.configure(f"server-{workers[rank].server}")
    else:
        nccl.configure(None)
    return "nccl"


def leave() -> None:
    """Wait for all ranks, so that none closes its sockets on data still in flight."""
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


def _start_group(token: str, rank: int, size: int, timeout: timedelta) -> None:
    port = os.environ.get("MASTER_PORT")
    try:
        store = open_store(rank, size, timeout)
    except (dist.DistNetworkError, OSError, OverflowError, ValueError) as error:
        raise UserError(
            f"Cannot meet the other ranks at {os.environ.get('MASTER_ADDR')}:{port}: "
            f"{str(error).splitlines()[0]}. Check MASTER_ADDR, and that MASTER_PORT is free."
        ) from None
    if rank == 0:
        store.set(_TOKEN_KEY, token)
    elif store.get(_TOKEN_KEY).decode() != token:
        raise UserError(
            f"Port {port} is held by another run, or by one with other settings. "
            "Give every rank the same flags, and each run its own MASTER_PORT."
        )
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = dist.PrefixStore(f"halograph/{attempt}", store)
    with polite_threads():
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=timeout)


def describe_worker(device: torch.device) -> WorkerInfo:
    host, machine = socket.gethostname(), machine_name()
    server = int(os.environ.get("GROUP_RANK", 0))
    if device.type == "cpu":
        return WorkerInfo(server, host, machine, "cpu", None)
    properties = torch.get_device_module(device).get_device_properties(device)
    name, uuid = properties.name, str(properties.uuid)
    return WorkerInfo(server, host, machine, name, uuid, uses_mig(), dist.is_nccl_available())


def _adopt_slurm_variables() -> None:
    """Under `srun`, derive torchrun's variables. Those that are already set stay."""
    env = os.environ
    if "RANK" in env or "SLURM_STEP_NODELIST" not in env:
        return
    env["RANK"], env["WORLD_SIZE"] = env["SLURM_PROCID"], env["SLURM_STEP_NUM_TASKS"]
    env["LOCAL_RANK"], env["GROUP_RANK"] = env["SLURM_LOCALID"], env["SLURM_NODEID"]
    job, step = int(env["SLURM_JOB_ID"]), int(env["SLURM_STEP_ID"])
    env.setdefault("TORCHELASTIC_RUN_ID", f"slurm-{job}.{step}")
    env.setdefault("MASTER_PORT", str(20000 + (job * 37 + step) % 10000))
    if "MASTER_ADDR" not in env and int(env["WORLD_SIZE"]) > 1:
        env["MASTER_ADDR"] = _first_node(env["SLURM_STEP_NODELIST"])


def _first_node(nodes: str) -> str:
    try:
        names = subprocess.check_output(["scontrol", "show", "hostnames", nodes], text=True)
    except (OSError, subprocess.CalledProcessError):
        raise UserError(
            f"Slurm's scontrol, which names the first of the nodes {nodes}, is missing or fails "
            "here, as in many containers. Set MASTER_ADDR to that node before srun."
        ) from None
    return names.split()[0]
