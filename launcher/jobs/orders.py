"""Turns a plan into orders, which tell each agent the ranks to start, and sends them."""

import secrets
from typing import Any

from launcher.jobs.plan import PYTHON_NAMES, LaunchPlan
from launcher.sessions.session import Session
from launcher.transports.bootstrap import agent_source

LINK_VARIABLE = "HALOGRAPH_SANDBOX_INTERFACE"
JOB_PREFIX = "HALOGRAPH_"


def send_orders(session: Session, plan: LaunchPlan, port: int) -> None:
    replies = [
        session.servers[host].agent.submit("start", **order)
        for host, order in _orders(session, plan, port).items()
    ]
    for reply in replies:
        reply.result()


def warm_up(session: Session, plan: LaunchPlan) -> None:
    """Start `plan`'s imports on the hosts. An import that fails is reported when the plan runs."""
    session.connect()
    for host, order in _orders(session, plan, port=0).items():
        order["ranks"] = []
        session.servers[host].agent.submit("start", **order)


def _orders(session: Session, plan: LaunchPlan, port: int) -> dict[int, dict[str, Any]]:
    """Return the order for each host. Sandbox servers with equal recipes share one spawner."""
    may_share = bool(plan.preload) and not session.cluster.is_remote
    master = session.routes[plan.servers[0].host].address
    run_id = secrets.token_hex(8)
    orders: dict[int, dict[str, Any]] = {}
    for number, planned in enumerate(plan.servers):
        of_job = {name: text for name, text in planned.env.items() if name.startswith(JOB_PREFIX)}
        recipe = _recipe(session, plan, number)
        alike = [host for host, order in orders.items() if may_share and order["recipe"] == recipe]
        program = recipe["python"] if plan.argv[0] in PYTHON_NAMES else plan.argv[0]
        argv = [program, *plan.argv[1:]]
        fresh = {"source": agent_source("spawner"), "recipe": recipe, "argv": argv, "ranks": []}
        order = orders[alike[0]] if alike else orders.setdefault(planned.host, fresh)
        order["reports_activity"] = plan.is_watched
        network = session.transport.network_file(planned.host) if alike else None
        shared = of_job | plan.shared_variables(number, master, port, run_id)
        order["ranks"] += [
            {"rank": rank, "env": shared | env, "network": network}
            for rank, env in plan.rank_variables(number).items()
        ]
    return orders


def nccl_network(session: Session, host: int) -> dict[str, str]:
    """Return the variables that keep NCCL's data on the network that the user named, if any.

    `NCCL_SOCKET_IFNAME` binds only its sockets. It would still take any InfiniBand or RoCE port.
    """
    hosts = session.cluster.hosts
    is_named = any(named.interface or named.address for named in hosts)
    if not is_named or any(named.env.keys() & {"NCCL_NET", "NCCL_IB_HCA"} for named in hosts):
        return {}
    ports = [
        server.facts["rdma_ports"].get(route.interface)
        for server, route in zip(session.servers, session.routes, strict=True)
    ]
    return {"NCCL_IB_HCA": f"={ports[host]}"} if all(ports) else {"NCCL_NET": "Socket"}


def _recipe(session: Session, plan: LaunchPlan, number: int) -> dict[str, Any]:
    """Return the settings of a server's spawner: everything that can affect its imports."""
    planned = plan.servers[number]
    server, route = session.servers[planned.host], session.routes[planned.host]
    env = {"GLOO_SOCKET_IFNAME": route.interface, "NCCL_SOCKET_IFNAME": f"={route.interface}"}
    env |= nccl_network(session, planned.host)
    env["PYTHONUNBUFFERED"] = "1"
    if interface := session.transport.counted_interface:
        env[LINK_VARIABLE] = interface
    env |= {name: text for name, text in planned.env.items() if not name.startswith(JOB_PREFIX)}
    return {
        "python": server.python,
        "cwd": planned.cwd,
        "env": env | server.host.environment(),
        "preload": plan.preload,
        "script": plan.argv[1] if plan.preload and plan.argv[1] != "-m" else None,
    }
