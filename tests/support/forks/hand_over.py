"""Runs on a host before the agent's program, and asks the fork server to run that in its place.

The fork gets this process's streams, folder, environment and namespaces. This process stays, to
pass on signals and to end when the fork does. The launcher appends a call of `main`.
"""

import os
import signal
import socket
from contextlib import suppress


def conditions():
    """Return what a process inherits, and a fork of the server would not get from this one."""
    names = ("Uid", "Umask", "Cpus_allowed", "CapEff")
    with open("/proc/self/status") as status:
        found = [line for line in status if line.startswith(names)]
    for name in ("limits", "cgroup", "uid_map"):
        with open(f"/proc/self/{name}") as file:
            found.append(file.read())
    return "".join(found)


def _is_like(server):
    """Only root may enter another process's namespaces."""
    with suppress(OSError), open(f"{server}.conditions") as file:
        return os.geteuid() == 0 and file.read() == conditions()
    return False


def _start_fork(server, loader):
    """Return the file in which the server reports the fork's pid, and then its exit code."""
    here = f"/proc/{os.getpid()}/ns"
    order = {
        "argv": ["-c", loader],
        "folder": os.getcwd(),
        "env": dict(os.environ),
        "namespaces": [f"{here}/net", f"{here}/mnt"],
    }
    ours, theirs = os.pipe()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as orders:
        orders.connect(server)
        socket.send_fds(orders, [repr(order).encode()], [0, 1, 2, theirs])
    os.close(theirs)
    return os.fdopen(ours, "rb")


def main(server, loader):
    if not _is_like(server):
        return exec(loader, {"__name__": "__main__"})
    reports = _start_fork(server, loader)
    pid = int(reports.readline())

    def pass_on(number, _frame):
        with suppress(ProcessLookupError):
            os.kill(pid, number)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, pass_on)
    os._exit(int(reports.readline()))
