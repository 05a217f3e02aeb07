"""The named network carries NCCL's data, and the record says what did. All on made-up hosts."""

from types import SimpleNamespace

import pytest

from launcher.agent import facts
from launcher.base.cluster import ClusterSpec, Host
from launcher.jobs.orders import nccl_network
from runners.machine import transport

PORTS = {"ib0": "mlx5_0:1"}


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


def test_an_interface_leads_to_its_rdma_port(tmp_path, monkeypatch):
    monkeypatch.setattr(facts, "_DEVICES", tmp_path)
    infiniband = {"type": 32, "dev_port": 1, "device/infiniband/mlx4_0/node_type": 1}
    lay_out(tmp_path / "net/ib1", infiniband)
    lay_out(tmp_path / "net/eth0", {"type": 1, "dev_port": 0})
    lay_out(tmp_path, {"infiniband/mlx5_2/ports/1/gid_attrs/ndevs/3": "bond0.7"})
    assert facts.rdma_ports() == {"ib1": "mlx4_0:2", "bond0.7": "mlx5_2:1"}


@pytest.mark.parametrize(
    ("keys", "route", "second_ports", "expected"),
    [
        ({}, "eth0", PORTS, {}),
        ({"interface": "eth0"}, "eth0", PORTS, {"NCCL_NET": "Socket"}),
        ({"address": "192.0.2.1"}, "eth0", PORTS, {"NCCL_NET": "Socket"}),
        ({"interface": "ib0"}, "ib0", {"ib0": "mlx5_3:1"}, {"NCCL_IB_HCA": "=mlx5_3:1"}),
        ({"interface": "ib0"}, "ib0", {}, {"NCCL_NET": "Socket"}),
        ({"interface": "eth0", "env": {"NCCL_IB_HCA": "mlx5"}}, "eth0", PORTS, {}),
    ],
)
def test_nccl_keeps_to_the_network_that_a_host_names(keys, route, second_ports, expected):
    session = SimpleNamespace(
        cluster=ClusterSpec("ssh", (Host("a", **keys), Host("b"))),
        servers=[SimpleNamespace(facts={"rdma_ports": ports}) for ports in (PORTS, second_ports)],
        routes=[SimpleNamespace(interface=route)] * 2,
    )
    assert nccl_network(session, 1) == expected


def test_the_transport_is_named_by_the_cards_that_are_open(tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "_OPEN_FILES", tmp_path / "fd")
    monkeypatch.setattr(transport, "_VERBS", tmp_path)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "=eth0")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "eth0")
    monkeypatch.delenv("NCCL_NET", raising=False)
    lay_out(tmp_path, {"uverbs2/ibdev": "mlx5_2", "fd/0": "no link"})
    assert transport.describe_transport("nccl") == "TCP on eth0"
    (tmp_path / "fd/9").symlink_to("/dev/infiniband/uverbs2")
    assert transport.describe_transport("nccl") == "RDMA on mlx5_2"
    assert transport.describe_transport("gloo") == "TCP on eth0"


@pytest.mark.parametrize("keys", [{}, {"gpus": (1,)}, {"env": {"CUDA_VISIBLE_DEVICES": "1"}}])
def test_cuda_always_counts_gpus_as_nvidia_smi_does(keys):
    assert Host("a", **keys).environment()["CUDA_DEVICE_ORDER"] == "PCI_BUS_ID"
