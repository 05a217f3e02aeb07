"""Our ranks under torchrun and Slurm, users' scripts under our launcher, and life without root."""

import os
import secrets
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest
from support.shell import ROOT, Shell, record, require, wait_until

from launcher.transports.sandbox import Network
from runners.compiling.kernel_cache import kernel_folders

FLAGS = (
    "--method flx --flexible-hop 1 --dtype float64 --n-epochs 4 --no-baselines --out out --dataset"
)


@pytest.fixture(scope="module")
def expected_loss(tmp_path_factory, small_graph):
    with Shell(tmp_path_factory.mktemp("alone")) as shell:
        shell.start(sys.executable, "-m", "runners", *FLAGS.split(), small_graph).succeeds()
    return pytest.approx(record(shell.folder / "out")["loss"], abs=1e-8)


@pytest.fixture
def network(namespaces):
    network = Network(2, None)
    yield network
    network.close()


def test_torchrun_on_two_servers(shell, network, small_graph, expected_loss):
    def torchrun(node):
        grid = f"--nnodes 2 --nproc-per-node {2 - node} --node-rank {node}"
        grid += f" --master-addr {Network.address(0)}"
        argv = [sys.executable, "-m", "torch.distributed.run", *grid.split(), "-m", "runners"]
        return shell.start(
            *network.enter(node),
            *argv,
            *FLAGS.split(),
            small_graph,
            env={"GLOO_SOCKET_IFNAME": "eth0"},
        )

    for running in [torchrun(0), torchrun(1)]:
        running.succeeds()
    result = record(shell.folder / "out")
    assert (result["loss"], result["environment"]["workers"]) == (expected_loss, [2, 1])


def test_two_runs_on_one_port_do_not_merge(shell, network, small_graph):
    def rank(number, seed):
        env = {
            "RANK": str(number),
            "WORLD_SIZE": "2",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": "29500",
        }
        argv = [sys.executable, "-m", "runners", *FLAGS.split(), small_graph, "--seed", seed]
        return shell.start(*network.enter(0), *argv, env=env)

    rank(0, seed=1)
    rank(1, seed=2).fails("Port 29500 is held by another run")
    assert not (shell.folder / "out/result.json").exists()


def test_srun(shell, network, small_graph, expected_loss):
    tools = ["munged", "slurmctld", "slurmd", "srun"]
    require(os.geteuid() == 0 and all(map(shutil.which, tools)), "needs root and Slurm")
    folder, host = shell.folder, socket.gethostname().split(".")[0]
    (folder / "munge.key").write_bytes(secrets.token_bytes(64))
    (folder / "slurm.conf").write_text(
        f"ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmUser=root\nMpiDefault=none\n"
        f"AuthInfo=socket={folder}/munge\nStateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/spool\n"
        f"SlurmctldPidFile={folder}/ctld.pid\nSlurmdPidFile={folder}/d.pid\nMailProg=/bin/true\n"
        "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nSlurmdParameters=config_overrides\n"
        f"NodeName={host} NodeAddr=127.0.0.1 CPUs=2\nPartitionName=all Nodes=ALL Default=YES\n"
    )
    shell.prefix = network.enter(0)
    shell.env |= {"SLURM_CONF": str(folder / "slurm.conf"), "GLOO_SOCKET_IFNAME": "lo"}
    files = [
        f"--{name}={folder}/{file}"
        for name, file in [
            ("socket", "munge"),
            ("key-file", "munge.key"),
            ("pid-file", "m.pid"),
            ("seed-file", "m.seed"),
        ]
    ]
    shell.start("munged", "--foreground", "--force", *files)
    wait_until((folder / "munge").exists)
    shell.start("slurmctld", "-D").wait_for("Running as primary")
    shell.start("slurmd", "-D")
    shell.start(
        "srun", "-n", "2", sys.executable, "-m", "runners", *FLAGS.split(), small_graph
    ).succeeds()
    result = record(folder / "out")
    assert (result["loss"], result["environment"]["workers"]) == (expected_loss, [2])


@pytest.mark.parametrize("flag", ["", "--no-fork"])
def test_a_script_of_the_user_sees_what_it_would_under_torchrun(shell, flag):
    (shell.folder / "code").mkdir()
    (shell.folder / "code/helper.py").write_text("")
    (shell.folder / "code/train.py").write_text(
        "import atexit, os, sys, helper, torch, torch.distributed as dist\n"
        "assert __name__ == '__main__' and sys.argv == ['code/train.py', '--lr', '0.1']\n"
        "dist.init_process_group('gloo')\n"
        "total = torch.tensor(dist.get_rank())\n"
        "dist.all_reduce(total)\n"
        "names = ['LOCAL_RANK', 'GROUP_RANK', 'LOCAL_WORLD_SIZE', 'WORLD_SIZE']\n"
        "atexit.register(print, int(total), *map(os.environ.get, names), torch.initial_seed())\n"
        "dist.destroy_process_group()\n"
    )
    output = shell.halograph(f"launch {flag} -- python code/train.py --lr 0.1").succeeds().output
    assert "[rank 3] 6 1 1 2 4 " in output
    assert len({line.split()[-1] for line in output.splitlines() if "] 6 " in line}) == 4


def test_a_missing_program_is_named(shell):
    shell.halograph("launch -- no-such-program").fails("Cannot run no-such-program", "code 127")


def test_the_sandbox_works_without_root(shell, namespaces, small_graph, expected_loss):
    require(os.geteuid() == 0, "without root, every other test covers this")
    # In a private mount namespace, folders on the way that only root may enter are replaced with
    # open ones that hold just what is needed.
    needed = {ROOT, Path(sys.prefix), Path(sys.base_prefix), shell.folder}
    closed = {p for path in needed for p in reversed(path.parents) if not p.stat().st_mode & 1}
    stash = Path("/mnt")
    steps = [["mount", "-t", "tmpfs", "none", stash]]
    for index, path in enumerate(sorted(needed)):
        steps.append(["mount", "--bind", "--mkdir", path, stash / str(index)])
    steps += [["mount", "-t", "tmpfs", "--mkdir", "none", path] for path in sorted(closed)]
    for index, path in enumerate(sorted(needed)):
        steps.append(["mount", "--bind", "--mkdir", stash / str(index), path])
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    shell.prefix = ["unshare", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh", *nobody]
    shell.folder.chmod(0o777)
    shutil.copy(small_graph, shell.folder)
    # The user's own copy of the kernels, or they would all be compiled again.
    kernels = shutil.copytree(kernel_folders()[0], shell.folder / "kernels")
    for path in (kernels, *kernels.iterdir()):
        os.chown(path, 65534, 65534)
    env = dict.fromkeys(("HOME", "NUMBA_CACHE_DIR"), str(shell.folder))
    env["HALOGRAPH_CACHE"] = str(shell.folder / "cache")
    shell.halograph(f"train --servers 2 --link 100mbit {FLAGS} small.npz", env=env).succeeds()
    result = record(shell.folder / "out")
    assert (result["loss"], result["environment"]["cluster"]) == (expected_loss, "sandbox")
    assert min(result["link_bytes"]) > 0
    assert (shell.folder / "out/result.json").stat().st_uid == 65534
