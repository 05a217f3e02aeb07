"""The artifact's command lines, started by hand on two servers."""

import json
import os
import re
import signal
import sys

import psutil
import pytest
from support.shell import Shell, record

from launcher.transports.sandbox import Network

MODEL = "--n-layers 4 --n-linear 1 --n-hidden 16 --n-epochs 10 --seed 7524 --inductive --no-eval"
SCRIPTS = "--sampler sage --port 7524 --fix-seed --backend nccl --debug --time-calc --remove-tmp"
AWARE = "--bandwidth-aware --use-mask --epoch-iter 1 --n-partitions 2"
KINDS = {
    "opt_baseline": ("--n-partitions 4 --parts-per-node 2", {"method": "full-batch"}),
    "flx": (f"{AWARE} --subgraph-hop 3 --fanout -1", {"method": "flx"}),
    "cob": (
        f"{AWARE} --subgraph-hop 3 --fanout 2",
        {"method": "cob", "fanout": 2, "resample_every": 0},
    ),
    "eas": (f"{AWARE} --subgraph_hop 1 --fanout 1", {"method": "eas", "fanout": 1}),
}


@pytest.fixture(scope="module")
def our_losses(tmp_path_factory, small_graph):
    """Each kind's losses under our own launcher, from one sweep."""
    settings = {"n_layers": 4, "n_linear": 1, "n_hidden": 16, "n_epochs": 10, "seed": 7524}
    settings |= {"dataset": str(small_graph), "inductive": True, "no_eval": True}
    kinds = {"settings": settings, "methods": {kind: ours for kind, (_, ours) in KINDS.items()}}
    with Shell(tmp_path_factory.mktemp("ours")) as shell:
        shell.config(hosts=["sandbox"] * 2, link=None, experiments={"kinds": kinds})
        shell.halograph("run --experiments kinds").succeeds()
    return {kind: record(*shell.folder.glob(f"Logs/*/kinds/*/{kind}-0"))["loss"] for kind in KINDS}


@pytest.fixture
def network(namespaces):
    network = Network(2, None)
    yield network
    network.close()


def start_servers(shell, network, flags):
    flags += f" --master-addr {Network.address(0)} --total-nodes 2 --node-rank"
    return [
        shell.start(*network.enter(rank), sys.executable, "-m", "runners", *flags.split(), rank)
        for rank in range(2)
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_the_losses_of_our_launcher(shell, network, small_graph, our_losses, kind):
    theirs, losses = KINDS[kind][0], our_losses[kind]
    logs = f"--create-json 1 --exp-id 1 --json-path Logs/granndis_{kind} --project granndis_ae"
    common = f"--dataset {small_graph} {MODEL}"
    first, second = start_servers(shell, network, f"{common} {SCRIPTS} {theirs} {logs}")
    first.succeeds()
    second.succeeds()

    (path,) = shell.folder.glob(f"Logs/granndis_{kind}/exp_id_1_????-??-??-??-??-??_summary")
    summary = json.loads(path.read_text())
    assert record(summary["halograph_run"])["loss"] == losses
    assert summary["loss_aggregated"] == losses[-1]
    assert summary["train_dur_aggregated"] > summary["reduce_dur_aggregated"] > 0
    fields = r"Process 000 \| Epoch 00009 \| Time\(s\) \S+ \| Comm\(s\) \S+ \| "
    fields += r"Reduce\(s\) \S+ \| Loss (\S+)"
    assert re.search(fields, first.output)[1] == f"{losses[-1]:.4f}"


def test_on_one_server_a_dead_worker_ends_the_others_and_is_named(shell, small_graph):
    argv = [sys.executable, "-m", "runners", "--dataset", small_graph, "--n-partitions", "2"]
    shell.start(*argv, "--use-pp").fails("--use-pp is not supported")
    running = shell.start(*argv, "--n-epochs", "100000", "--port", 20000 + os.getpid() % 10000)
    running.wait_for(r"Epoch 00009 \| Accuracy")
    first, second = sorted(
        psutil.Process(running.process.pid).children(), key=lambda process: process.pid
    )
    first.suspend()  # Or it would fail on its own, which this is not about.
    second.send_signal(signal.SIGKILL)
    running.fails("Rank 1 got signal 9")
    shell.assert_nothing_left()
