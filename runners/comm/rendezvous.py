"""Joining a run: from torchrun's or Slurm's environment variables to a `Topology`."""

import os
import socket
import subprocess
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from runners.comm.threads import polite_threads
from runners.comm.topology import Topology, share
from runners.errors import UserError

TIMEOUT_VARIABLE = "HALOGRAPH_COMM_TIMEOUT"

_TOKEN_KEY = "halograph/token"


@dataclass(frozen=True)
class Seat:
    """Where a worker runs."""

    server: int
    host: str
    machine: str
    """The same for all workers that share cores and memory, as sandbox servers do."""
    device: str
    gpu: str | None
    """Tells physical GPUs apart."""


def join(token: str) -> tuple[Topology, list[Seat]]:
    """Meet the other ranks, which must hold the same `token`, and choose device and backend."""
    _adopt_slurm_variables()
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        device = torch.device("cuda", local_rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
    timeout = timedelta(seconds=float(os.environ.get(TIMEOUT_VARIABLE, 1800)))
    if size > 1:
        _start_group(f"{os.environ.get('TORCHELASTIC_RUN_ID')}/{token}", timeout)
    seats = [Seat(**seat) for seat in share(vars(_own_seat(device)))]
    servers = [seat.server for seat in seats]
    if servers != sorted(servers):
        raise UserError("Ranks must be numbered server by server: use srun --distribution=block.")
    nccl_group = None
    own_gpus = len({seat.gpu for seat in seats} - {None}) == size
    if size > 1 and own_gpus and all(share(dist.is_nccl_available())):
        nccl_group = dist.new_group(backend="nccl", timeout=timeout)
        # Every rank must take part in a group's first operation; later ones may be pairwise.
        dist.all_reduce(torch.zeros(1, device=device), group=nccl_group)
    topology = Topology(rank, list(Counter(servers).values()), device, timeout, nccl_group)
    topology.processors = [seat.gpu or seat.machine for seat in seats]
    return topology, seats


def leave() -> None:
    """Wait for all ranks, so that none closes its sockets on data still in flight."""
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


def _start_group(token: str, timeout: timedelta) -> None:
    port = os.environ.get("MASTER_PORT")
    try:
        store, rank, size = next(dist.rendezvous("env://", timeout=timeout))
    except (dist.DistNetworkError, ValueError) as error:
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


def _own_seat(device: torch.device) -> Seat:
    host, boot_id = socket.gethostname(), Path("/proc/sys/kernel/random/boot_id")
    machine = boot_id.read_text().strip() if boot_id.exists() else host
    server = int(os.environ.get("GROUP_RANK", 0))
    if device.type == "cpu":
        return Seat(server, host, machine, "cpu", None)
    properties = torch.cuda.get_device_properties(device)
    return Seat(server, host, machine, properties.name, str(properties.uuid))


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
    if "MASTER_ADDR" not in env:
        command = ["scontrol", "show", "hostnames", env["SLURM_STEP_NODELIST"]]
        env["MASTER_ADDR"] = subprocess.check_output(command, text=True).split()[0]
