"""Where rank 0 listens for the others."""

import os
import socket
from datetime import timedelta

import psutil
import pytest

from runners.base.errors import UserError
from runners.comm.rendezvous import join
from runners.comm.store import open_store


@pytest.fixture
def port(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for name, value in {"MASTER_PORT": port, "RANK": 0, "WORLD_SIZE": 1}.items():
        monkeypatch.setenv(name, str(value))
    return port


def addresses_of_a_store(port):
    store = open_store(0, 1, timedelta(seconds=20))
    store.set("key", "value")
    assert store.get("key") == b"value"
    connections = psutil.Process().net_connections()
    return {
        each.laddr.ip for each in connections if each.status == "LISTEN" and each.laddr.port == port
    }


@pytest.mark.parametrize(("name", "address"), [("127.0.0.2",) * 2, ("localhost", "127.0.0.1")])
def test_it_listens_at_the_master_s_address_alone(port, monkeypatch, name, address):
    monkeypatch.setenv("MASTER_ADDR", name)
    assert addresses_of_a_store(port) == {address}


def test_a_name_that_is_loopback_only_here_is_refused_and_no_port_is_opened(port, monkeypatch):
    monkeypatch.setenv("MASTER_ADDR", "127.0.1.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "eth0")
    with pytest.raises(UserError, match=r"Set MASTER_ADDR, on all of them, to that server's IP"):
        addresses_of_a_store(port)
    assert all(each.laddr.port != port for each in psutil.Process().net_connections())


@pytest.mark.parametrize("num_tasks", [1, 2])
def test_several_tasks_of_srun_without_scontrol_ask_for_the_address(monkeypatch, num_tasks):
    numbers = ("PROCID", "LOCALID", "NODEID", "JOB_ID", "STEP_ID")
    slurm = dict.fromkeys(numbers, "0") | {"STEP_NODELIST": "n1", "STEP_NUM_TASKS": str(num_tasks)}
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": text for name, text in slurm.items()})
    monkeypatch.setitem(os.environ, "PATH", "/nowhere")
    if num_tasks == 1:
        assert join("token", "cpu")[0].rank == 0
    else:
        with pytest.raises(UserError, match=r"scontrol.* is missing.* Set MASTER_ADDR"):
            join("token", "cpu")
