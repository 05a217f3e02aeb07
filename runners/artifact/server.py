"""One server's part of a run that was started by hand."""

import ctypes
import multiprocessing
import os
import secrets
import signal
import socket
import sys
import time
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.context import ForkProcess
from pathlib import Path

import psutil

from runners.artifact.flags import CommandLine
from runners.artifact.outputs import progress_line, write_summary
from runners.base import events
from runners.base.errors import UserError
from runners.base.exits import reporting_errors
from runners.formats.job import Job
from runners.formats.records import RunRecord
from runners.worker import run_job

_PR_SET_PDEATHSIG = 1


def run_server(line: CommandLine) -> None:
    """Fork this server's workers, and end them all if one fails."""
    first = sum(line.workers[: line.server])
    address, port = line.master
    os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port), GROUP_RANK=str(line.server))
    os.environ["WORLD_SIZE"] = str(sum(line.workers))
    if sum(line.workers) > 1 and "GLOO_SOCKET_IFNAME" not in os.environ:
        os.environ["GLOO_SOCKET_IFNAME"] = interface = _interface_towards(address, port)
        os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")
    events.note(
        f"Server {line.server} of {len(line.workers)}: {line.workers[line.server]} workers, "
        f"--method {line.spec.method}. The servers meet at {address}:{port}. These are the "
        f"artifact's flags, with its defaults: {line.spec.n_layers} layers of width "
        f"{line.spec.n_hidden}."
    )
    fork = multiprocessing.get_context("fork")
    workers = [
        fork.Process(target=_work, args=(line, first + local, local))
        for local in range(line.workers[line.server])
    ]
    for worker in workers:
        worker.start()
    try:
        _await({first + local: worker for local, worker in enumerate(workers)})
    finally:
        for worker in workers:
            worker.kill()


def _await(running: dict[int, ForkProcess]) -> None:
    while running:
        ended = wait([worker.sentinel for worker in running.values()])
        for rank in [rank for rank, worker in running.items() if worker.sentinel in ended]:
            running[rank].join()
            if code := running.pop(rank).exitcode:
                how = f"exited with code {code}" if code > 0 else f"got signal {-code}"
                raise UserError(f"Rank {rank} {how}. See above, and the other servers' output.")


def _work(line: CommandLine, rank: int, local_rank: int) -> None:
    with suppress(AttributeError):  # Linux only.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(local_rank))
    name = f"artifact-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    out = Path(line.out or Path("Logs", name)).absolute()
    with reporting_errors():
        record = run_job(Job(spec=line.spec, out=str(out)), _show)
        if rank == 0:
            events.note(f"Results: {out}")
            if line.summary_prefix is not None:
                events.note(f"Summary: {write_summary(record, line.summary_prefix, out)}")
    sys.stdout.flush()


def _show(record: RunRecord) -> None:
    events.note(progress_line(record))
    if record.val_epochs[-1:] == [len(record.loss)]:
        events.note(f"Epoch {len(record.loss) - 1:05d} | Accuracy {record.val_accuracies[-1]:.2%}")


def _interface_towards(address: str, port: int) -> str:
    """Return the network interface that leads to `address`, without sending anything.

    By itself gloo would take the host name's address, which is often 127.0.1.1.
    """
    try:
        family, kind, _, _, target = socket.getaddrinfo(address, port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            local = probe.getsockname()[0]
    except (OSError, OverflowError) as error:
        raise UserError(
            f"There is no way to {address}:{port}: {error}. Check --master-addr and --port."
        ) from None
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.address.partition("%")[0] == local for entry in addresses):
            return str(name)
    raise UserError(f"No interface has the address {local}. Set GLOO_SOCKET_IFNAME.")
