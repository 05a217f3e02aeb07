"""The key-value store of the rendezvous. torch's own would listen on every address."""

import errno
import os
import socket
from datetime import timedelta
from ipaddress import ip_address

import torch.distributed as dist

from runners.base.errors import UserError


def open_store(rank: int, size: int, timeout: timedelta) -> dist.Store:
    """Serve the store at `MASTER_ADDR` alone as rank 0, or connect. torchrun serves its own."""
    env = os.environ
    address, port = env.get("MASTER_ADDR"), env.get("MASTER_PORT")
    if rank == 0 and address and port and env.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        if listener := _listen(address, int(port)):
            return dist.TCPStore(
                address, int(port), size, True, timeout, master_listen_fd=listener.detach()
            )
        raise UserError(
            f"Other servers cannot reach rank 0 at what {address} means on its server. Set "
            "MASTER_ADDR, on all of them, to that server's IP address on the data network."
        )
    store: dist.Store = next(dist.rendezvous("env://", timeout=timeout))[0]
    return store


def _listen(address: str, port: int) -> socket.socket | None:
    """Listen at `address`. Return None if it is not local, or is loopback while the data is not.

    Debian resolves a machine's own name to 127.0.1.1, which is not what its peers are told.
    """
    leaves_loopback = os.environ.get("GLOO_SOCKET_IFNAME", "lo") != "lo"
    found = socket.getaddrinfo(address, None, type=socket.SOCK_STREAM)
    ipv4_first = sorted(found, key=lambda info: info[0] != socket.AF_INET)
    for family, _, _, _, socket_address in ipv4_first:
        ip, _, *scope = socket_address
        if leaves_loopback and ip_address(ip).is_loopback:
            continue
        try:
            return socket.create_server((ip, port, *scope), family=family)
        except OSError as error:
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                raise
    return None
