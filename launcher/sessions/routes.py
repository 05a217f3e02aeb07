"""Finds each host's address on the data network, which need not be the one that SSH uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from launcher.base.cluster import Host
from launcher.base.errors import LaunchError
from launcher.sessions.connection import Connection

Reached = tuple[Host, Connection, dict[str, Any]]
"""A host, its agent, and the agent's description of it."""

_LOOPBACK = "127.0.0.1"
_ADVICE = (
    "Give each host the `address` or `interface` of a network that they share, and let the "
    "firewall pass TCP between them on all ports."
)


@dataclass(frozen=True)
class HostRoute:
    address: str
    interface: str
    port: int
    """The port on which the host's agent listens for the other agents."""


def find_routes(hosts: Sequence[Reached]) -> list[HostRoute]:
    """Pick addresses, check that every pair of hosts can connect, and watch those links."""
    chosen = [_configured_address(host, facts) for host, _, facts in hosts]
    if len({facts["network"] for _, _, facts in hosts}) == 1:
        chosen = [address or _LOOPBACK for address in chosen]
    found = chosen if all(chosen) else _discover(hosts, chosen[0])
    addresses = [
        configured or discovered for configured, discovered in zip(chosen, found, strict=True)
    ]
    listening = [
        agent.submit("listen", index=index, address=addresses[index])
        for index, (_, agent, _) in enumerate(hosts)
    ]
    routes = [
        HostRoute(address, host.interface or _interface_of(address, host, facts), port.result())
        for (host, _, facts), address, port in zip(hosts, addresses, listening, strict=True)
    ]
    links = [
        (host, peer, agent.submit("watch", peer=peer, address=route.address, port=route.port))
        for index, (host, agent, _) in enumerate(hosts)
        for peer, route in enumerate(routes[:index])
    ]
    for host, peer, link in links:
        if error := link.exception():
            raise LaunchError(
                f"{host.name} has no route to {hosts[peer][0].name} at {routes[peer].address}. "
                f"{error} {_ADVICE}"
            )
    return routes


def _configured_address(host: Host, facts: dict[str, Any]) -> str:
    """Return the address that the user gave for the host, or "" if it must be discovered."""
    interfaces: dict[str, str] = facts["interfaces"]
    if host.interface is not None and host.interface not in interfaces:
        raise LaunchError(
            f"{host.name} has no interface {host.interface!r} with an IPv4 address. "
            f"Choose from: {', '.join(interfaces)}."
        )
    if host.interface is None and host.address is not None:
        _interface_of(host.address, host, facts)
    return host.address or interfaces.get(host.interface or "", "")


def _discover(hosts: Sequence[Reached], configured: str) -> list[str]:
    """Return an address of the first host that all others reach, then each other host's own end."""
    first, first_agent, facts = hosts[0]
    interfaces = facts["interfaces"].values()
    candidates = [address for address in interfaces if not address.startswith("127.")]
    candidates.sort(key=lambda address: address != facts["login_address"])
    errors = []
    for address in [configured] if configured else candidates:
        port = first_agent.call("listen", index=0, address=address)
        tries = [
            agent.submit("reach", peer=0, address=address, port=port) for _, agent, _ in hosts[1:]
        ]
        failures = [error for attempt in tries if (error := attempt.exception())]
        if not failures:
            return [address, *(attempt.result() for attempt in tries)]
        errors.append(f"{address}: {failures[0]}")
    tried = " ".join(errors) or "It has only a loopback address."
    raise LaunchError(f"There is no route from the other hosts to {first.name}. {tried} {_ADVICE}")


def _interface_of(address: str, host: Host, facts: dict[str, Any]) -> str:
    interfaces: dict[str, str] = facts["interfaces"]
    for name, assigned in interfaces.items():
        if assigned == address or (assigned.startswith("127.") and address.startswith("127.")):
            return name
    raise LaunchError(
        f"No interface of {host.name} has the address {address}. Choose one of "
        f"{', '.join(interfaces.values())}, or give the host's `interface` as well."
    )
