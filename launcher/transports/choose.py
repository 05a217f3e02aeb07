"""Chooses the transport for a cluster's kind."""

import sys

from launcher.base.cluster import ClusterSpec
from launcher.base.errors import LaunchError
from launcher.transports.base import Transport
from launcher.transports.local import LocalTransport
from launcher.transports.sandbox import sandbox_or_loopback


def make_transport(cluster: ClusterSpec) -> Transport:
    if sys.platform != "linux":
        raise LaunchError("Halograph launches runs from Linux only. Use WSL 2 or a Linux VM.")
    if cluster.kind == "ssh":
        from launcher.transports.ssh import SshTransport  # paramiko is slow to import.

        return SshTransport(cluster)
    if cluster.kind == "sandbox":
        return sandbox_or_loopback(cluster)
    assert cluster.kind == "local"
    return LocalTransport()
