"""The sandbox: each server is a network namespace, on a bridge, behind a rate-limited link.

The namespaces have no names. Each is held by a process that waits on a pipe from the launcher, so
they vanish however it ends, and nothing about the machine's own network changes.
"""

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from launcher.base.cluster import MAX_SANDBOX_SERVERS, ClusterSpec
from launcher.base.errors import LaunchError
from launcher.transports.base import Pipe, ProcessPipe, Transport
from launcher.transports.local import LOCAL_PYTHON, LocalTransport

INTERFACE = "eth0"

# Jumbo frames, as on most cluster networks: headers then add 1% to the payload, not 5 to 7%.
_MTU = 9000
_QUEUE_SECONDS = 0.1
_APPARMOR_SETTING = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")


class NamespacesUnavailableError(LaunchError):
    """This machine does not let us build the sandbox's network."""


class Network:
    """A hub namespace with a bridge, and one namespace per server."""

    def __init__(self, num_servers: int, link: int | None) -> None:
        self._holders: list[subprocess.Popen[bytes]] = []
        self._user_flags: list[str] = []
        try:
            self._hub = self._hold_hub()
            new_namespace = [*self.enter(None), _tool("unshare"), "--net"]
            self.pids = [self._hold(new_namespace) for _ in range(num_servers)]
            self._connect(link)
        except BaseException as error:
            self.close()
            if isinstance(error, NamespacesUnavailableError) and self._apparmor_applies():
                raise NamespacesUnavailableError(
                    f"{error}; AppArmor denies a user's namespaces their rights, until "
                    f"`sudo sysctl kernel.{_APPARMOR_SETTING.name}=0`"
                ) from None
            raise

    @staticmethod
    def address(server: int | None) -> str:
        return f"10.77.0.{254 if server is None else server + 1}"

    def enter(self, server: int | None) -> list[str]:
        """Return the argv prefix that runs a command in a server's namespace (None: the hub's)."""
        pid = self._hub if server is None else self.pids[server]
        return [_tool("nsenter"), f"--target={pid}", *self._user_flags, "--net"]

    def configure(self, server: int | None, tool: str, lines: Sequence[str]) -> None:
        """Run `ip` or `tc` commands in a namespace."""
        argv = [*self.enter(server), _tool(tool), "-batch", "-"]
        done = subprocess.run(argv, input="\n".join(lines) + "\n", capture_output=True, text=True)
        if done.returncode != 0:
            raise NamespacesUnavailableError(f"{tool}: {' '.join(done.stderr.split())}")

    def close(self) -> None:
        for holder in self._holders:
            holder.kill()
        for holder in self._holders:
            holder.communicate()
        self._holders.clear()

    def _apparmor_applies(self) -> bool:
        """Return whether AppArmor may be the cause. On Ubuntu 24.04 it can fail any step."""
        with suppress(OSError):
            return bool(self._user_flags) and _APPARMOR_SETTING.read_text().strip() == "1"
        return False

    def _hold_hub(self) -> int:
        try:
            return self._hold([_tool("unshare"), "--net"])
        except NamespacesUnavailableError:
            self._user_flags = ["--user", "--preserve-credentials"]
            return self._hold([_tool("unshare"), "--map-root-user", "--net"])

    def _hold(self, prefix: list[str]) -> int:
        """Start a process that keeps a new namespace alive, and return its pid."""
        holder = subprocess.Popen(
            [*prefix, "sh", "-c", "echo ready; read _", "halograph-namespace"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self._holders.append(holder)
        assert holder.stdout is not None
        answer = holder.stdout.readline().decode(errors="replace").strip()
        if answer != "ready":
            raise NamespacesUnavailableError(answer)
        return holder.pid

    def _connect(self, link: int | None) -> None:
        hub = ["link add name switch type bridge", *_bring_up("switch", self.address(None))]
        for server, pid in enumerate(self.pids):
            peer = f"peer name {INTERFACE} mtu {_MTU} netns {pid}"
            hub.append(f"link add name port{server} mtu {_MTU} type veth {peer}")
            hub.append(f"link set port{server} master switch up")
        self.configure(None, "ip", hub)
        servers = range(len(self.pids))
        for server in servers:
            self.configure(server, "ip", _bring_up(INTERFACE, self.address(server)))
        if link is not None:
            self.configure(None, "tc", [_rate_limit(f"port{server}", link) for server in servers])
            for server in servers:
                self.configure(server, "tc", [_rate_limit(INTERFACE, link)])


def _bring_up(name: str, address: str) -> list[str]:
    return ["link set lo up", f"address add {address}/24 dev {name}", f"link set {name} up"]


def _rate_limit(interface: str, rate: int) -> str:
    """Return the `tc` command. Its burst is 1 ms, so an idle link saves up almost no credit."""
    burst = max(rate // 8000, 2 * _MTU + 100)
    limit = min(max(int(rate / 8 * _QUEUE_SECONDS), 1 << 18), 1 << 30)
    return f"qdisc add dev {interface} root tbf rate {rate}bit burst {burst} limit {limit}"


def _tool(name: str) -> str:
    found = shutil.which(name, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin")
    if found is None:
        package = "iproute2" if name in ("ip", "tc") else "util-linux"
        raise NamespacesUnavailableError(f"`{name}` is missing; install {package}")
    return found


class SandboxTransport(Transport):
    counted_interface = INTERFACE

    def __init__(self, num_servers: int, link: int | None) -> None:
        self.network = Network(num_servers, link)
        self.link = link

    def open(self, index: int) -> Pipe:
        return ProcessPipe([*self.network.enter(index), *LOCAL_PYTHON])

    def network_file(self, index: int) -> str:
        return f"/proc/{self.network.pids[index]}/ns/net"

    def close(self) -> None:
        self.network.close()


def sandbox_or_loopback(cluster: ClusterSpec) -> Transport:
    if len(cluster.hosts) > MAX_SANDBOX_SERVERS:
        raise LaunchError(f"The sandbox holds at most {MAX_SANDBOX_SERVERS} servers.")
    try:
        return SandboxTransport(len(cluster.hosts), cluster.link)
    except NamespacesUnavailableError as error:
        if cluster.link_is_required:
            raise LaunchError(
                f"The link cannot be shaped, because network namespaces are not available here "
                f"({error}). Allow user namespaces, run as root, or leave out the link rate."
            ) from None
        return LocalTransport(
            f"Network namespaces are not available here ({error}), so the sandbox uses plain "
            "loopback with no rate limit."
        )
