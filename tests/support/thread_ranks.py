"""A cluster whose ranks are threads of the test's process, joined by gloo over loopback."""

import ast
import os
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist

from runners.comm.threads import polite_threads
from runners.comm.topology import Topology

TIMEOUT = timedelta(seconds=60)
_PARSING = threading.RLock()


def _parse_alone(*arguments, parse=ast.parse, **options):
    """Early Pythons 3.11 fail if two threads parse at once, as `np.load` does for its header."""
    with _PARSING:
        return parse(*arguments, **options)


def on_ranks(workers, program):
    """Returns `program(topology)` of every rank. A transfer that hangs fails after `TIMEOUT`."""
    store, size = dist.HashStore(), sum(workers)

    def join(rank):
        with polite_threads():
            group = dist.ProcessGroupGloo(store, rank, size, TIMEOUT)
        return Topology(rank, workers, torch.device("cpu"), TIMEOUT, group)

    def run(topology):
        try:
            return program(topology)
        except Exception:
            traceback.print_exc()  # Else a peer's time-out may be all that is reported.
            raise

    with (
        mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"),
        mock.patch.object(ast, "parse", _parse_alone),
        ThreadPoolExecutor(size) as pool,
    ):
        topologies = list(pool.map(join, range(size)))
        return list(pool.map(run, topologies))


def bytes_across(topology):
    """Returns what this rank sent to other servers since the last call."""
    sent = topology.meter.collect()[1]
    return sum(size for peer, size in sent.items() if peer not in topology.server_ranks)
