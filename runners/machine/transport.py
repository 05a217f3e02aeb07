"""Naming what carries a worker's rows to other servers, for the record."""

import os
from contextlib import suppress
from pathlib import Path

_OPEN_FILES, _VERBS = Path("/proc/self/fd"), Path("/sys/class/infiniband_verbs")


def describe_transport(backend: str) -> str:
    """Return, say, `TCP on eth0` or `RDMA on mlx5_0`. Call it once the workers are connected."""
    if backend == "nccl" and os.environ.get("NCCL_NET") != "Socket" and (cards := _rdma_cards()):
        return f"RDMA on {', '.join(cards)}"
    interface = os.environ.get(f"{backend.upper()}_SOCKET_IFNAME", "").removeprefix("=")
    return f"TCP on {interface}" if interface else "TCP"


def _rdma_cards() -> list[str]:
    """Return the cards that this process holds open. NCCL closes those that it does not use."""
    cards = set()
    for descriptor in _OPEN_FILES.glob("*"):
        with suppress(OSError):  # It may have been closed since.
            if (device := descriptor.readlink()).match("/dev/infiniband/uverbs*"):
                cards.add((_VERBS / device.name / "ibdev").read_text().strip())
    return sorted(cards)
