"""What strangers can make of the agent's and the door's ports."""

import queue
import socket
import time
from contextlib import ExitStack

import psutil
import pytest
from support.shell import TAG, tagged_processes, wait_until

from launcher.agent.authentication import prove
from launcher.base.cluster import ClusterSpec
from launcher.jobs.daemons import open_doors
from launcher.sessions.connection import Connection
from launcher.sessions.session import Session
from launcher.transports.doors import DoorTransport

NUM_STRANGERS = 300


@pytest.fixture
def session(shell, monkeypatch):
    monkeypatch.setenv(TAG, shell.tag)
    with Session(ClusterSpec.local()) as session:
        session.connect()
        yield session


def crowd(stack, address):
    """Connections that send too little to be judged."""
    for _ in range(NUM_STRANGERS):
        stack.enter_context(socket.create_connection(address, 10)).sendall(b"?")


def test_strangers_cost_an_agent_no_thread_and_keep_no_peer_out(session):
    (server,), (route,) = session.servers, session.routes
    agent = psutil.Process(server.facts["agent_pid"])
    with ExitStack() as stack:
        crowd(stack, (route.address, route.port))
        assert server.agent.call("reach", peer=0, address=route.address, port=route.port)
        assert agent.num_threads() < 20
        assert agent.num_fds() < NUM_STRANGERS


def test_strangers_cost_a_door_no_process_and_keep_no_sweep_out(session, shell):
    doors = open_doors(session)
    with ExitStack() as stack:
        crowd(stack, doors.addresses[0])
        transport = DoorTransport(doors)
        stack.callback(transport.close)
        pipe = transport.start(0, "guard:main", {"timeout": 60, "token": ""})
        agent = Connection(0, "door", pipe, queue.Queue(), 60)
        assert agent.call("expand", path="/") == "/"
        assert len(tagged_processes(shell.tag)) < 20
        agent.hang_up()
        agent.close(time.monotonic() + 5)


def test_a_wrong_answer_is_hung_up_on(session):
    with socket.create_connection((session.routes[0].address, session.routes[0].port), 5) as client:
        prove(client, "wrong")
        assert client.recv(1) == b""


def test_agents_that_must_find_their_addresses_listen_at_those_alone(namespaces):
    with Session(ClusterSpec.sandbox(2, 1)) as session:
        network = session.transport.network
        decoy = ["link add name a type veth peer name b", "address add 10.78.0.1/24 dev a"]
        network.configure(0, "ip", decoy)
        session.log_in()
        session.servers[0].facts["login_address"] = "10.78.0.1"  # Tried first, and in vain.
        session.find_routes()
        for server, route in zip(session.servers, session.routes, strict=True):
            wait_until(lambda s=server, r=route: listening(s) == [entry(r.address, r.port)], 5)


def listening(server):
    with open(f"/proc/{server.facts['agent_pid']}/net/tcp") as table:
        return [row[1] for row in map(str.split, table) if row[3] == "0A"]


def entry(address, port):
    return f"{socket.inet_aton(address)[::-1].hex()}:{port:04x}".upper()
