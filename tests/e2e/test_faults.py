"""The fault table. Each fault ends the run everywhere, in time, and is named as the cause."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest
from support.shell import Shell, is_alive, rank_pid, record, require, wait_until

STALL_TIMEOUT = 3
KILL_SECONDS = 10

# Prints nothing, so no broken pipe can end it. Its child leaves the group, and ignores TERM.
SILENT = """
import os, signal, socket, time
if os.environ["RANK"] == "0":
    held = socket.create_server(("", int(os.environ["MASTER_PORT"])))
if os.fork() == 0:
    os.setsid()
    if os.environ["RANK"] == "1":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    open(f"ready-{os.environ['RANK']}", "w").close()
time.sleep(300)
"""


class Job:
    """Two servers of two silent workers."""

    def __init__(self, shell, hosts):
        self.shell, self.hosts = shell, hosts
        self.running = shell.halograph(
            f"launch --stall-timeout {STALL_TIMEOUT} -- python -c", SILENT
        )
        self.logs = shell.folder / "Logs" / f"launch-{self.running.run_id}"
        wait_until(lambda: len(list(shell.folder.glob("ready-*"))) == 4)
        self.worker = psutil.Process(rank_pid(self.logs, 3))
        self.spawner, self.agent, self.guard = self.worker.parents()[:3]
        # Listed now, since a namespace's number is soon used again by tests that run beside us.
        self.in_namespaces = sharing_a_network([rank_pid(self.logs, r) for r in (0, 3)])

    def in_network_of_worker(self, *argv):
        subprocess.run(["nsenter", f"--target={self.guard.pid}", "--net", *argv], check=True)

    def ends(self, *words, seconds=KILL_SECONDS):
        deadline = time.monotonic() + seconds
        self.running.fails(*words, seconds=seconds)
        self.shell.assert_nothing_left(deadline - time.monotonic())
        if "sandbox" in self.hosts[0]:
            assert not any(map(is_alive, self.in_namespaces))


def sharing_a_network(pids):
    networks, found = {os.readlink(f"/proc/{pid}/ns/net") for pid in pids}, []
    for process in psutil.process_iter():
        with suppress(OSError):
            if os.readlink(f"/proc/{process.pid}/ns/net") in networks:
                found.append(process)
    return found


@pytest.fixture(params=["sandbox", "fabric", "ssh"])
def job(request, tmp_path, namespaces):
    if request.param == "sandbox":
        with Shell(tmp_path) as shell:
            yield Job(shell, ["sandbox-0", "sandbox-1"])
    else:
        with request.getfixturevalue("lab").shell(tmp_path) as shell:
            shell.config(hosts=["node0", "node1"], transport=request.param)
            yield Job(shell, ["node0", "node1"])


def test_ctrl_c(job):
    os.killpg(job.running.process.pid, signal.SIGINT)
    job.ends("Stopped")
    assert "stopped" in job.shell.halograph("status", job.running.run_id).fails().output


def test_killed_launcher(job):
    job.running.process.kill()
    job.ends()
    assert "died" in job.shell.halograph("status", job.running.run_id).fails().output


@pytest.mark.parametrize("which", ["agent", "guard"])
def test_killed_agent(job, which):
    getattr(job, which).kill()
    job.ends(f"Lost {job.hosts[1]}: its agent was killed")


def test_killed_worker(job):
    job.worker.kill()
    job.ends(f"Rank 3 on {job.hosts[1]} was killed by SIGKILL", str(job.logs / "rank-3.log"))


def test_stopped_worker(job):
    job.worker.suspend()
    job.ends(f"Rank 3 on {job.hosts[1]} has stalled", "--stall-timeout", seconds=STALL_TIMEOUT + 7)


def test_silently_cut_link(job):
    require(os.geteuid() == 0, "needs root")
    job.in_network_of_worker("tc", "qdisc", "replace", "dev", "eth0", "root", "pfifo", "limit", "0")
    with ExitStack() as stack:
        if job.hosts[1] == "node1":
            sshd = [parent for parent in job.guard.parents() if parent.name() == "sshd"][-1]
            mend = [
                "nsenter",
                f"--target={sshd.pid}",
                "--net",
                "tc",
                "qdisc",
                "del",
                "dev",
                "eth0",
                "root",
            ]
            stack.callback(subprocess.run, mend, check=True)
        job.ends(job.hosts[1], "cut", "--stall-timeout", seconds=STALL_TIMEOUT + 9)


@pytest.mark.parametrize("job", ["fabric", "ssh"], indirect=True)
def test_dropped_connection(job, lab):
    for login in lab.logins(1):
        login.kill()
    job.ends("Lost node1: the connection to it was dropped")


@pytest.mark.parametrize("job", ["sandbox"], indirect=True)
@pytest.mark.parametrize("which", ["spawner", "agent"])
def test_frozen_helper(job, which):
    getattr(job, which).suspend()
    if which == "spawner":
        job.spawner.kill()
    job.ends(job.hosts[1], seconds=STALL_TIMEOUT + 7)


def test_a_slow_silent_worker_is_not_a_stall(shell):
    program = "import time; time.sleep(3); end = time.time() + 3\nwhile time.time() < end: pass"
    shell.halograph("launch --workers 1 --stall-timeout 2 -- python -c", program).succeeds()


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_in_real_training_the_cause_is_blamed_and_not_its_victims(lab_shell, small_graph, fault):
    lab_shell.start_cold()
    lab_shell.config(hosts=["node0", "node1"], stall_timeout=STALL_TIMEOUT)
    command = "train --config configs.py --method flx --n-epochs 100000 --out out --dataset"
    running = lab_shell.halograph(command, small_graph)
    running.wait_for("Epoch 10/")
    os.kill(rank_pid(lab_shell.folder / "out/logs", 2), fault)
    running.fails("Rank 2 on node1", "out/logs/rank-2.log", seconds=KILL_SECONDS)
    assert "Rank 2 on node1" in record(lab_shell.folder / "out")["error"]
    lab_shell.assert_nothing_left(2)


def test_an_exception_is_blamed_even_when_its_victims_exit_first(shell):
    (shell.folder / "train.py").write_text(
        "import atexit, time, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.barrier()\n"
        "if dist.get_rank() == 2:\n"
        "    dist.destroy_process_group()\n"
        "    time.sleep(0.8)\n"
        "    raise ValueError('the real cause')\n"
        "dist.barrier()\n"
    )
    running = shell.halograph("launch -- python train.py").finish()
    message = running.output[running.output.index("Error: Rank") :]
    assert running.code == 1
    assert message.startswith("Error: Rank 2 on sandbox-1 exited with code 1")
    assert "ValueError: the real cause" in message


@pytest.mark.parametrize("what", ["checkpoint", "log"])
def test_full_disk(shell, small_graph, what):
    require(os.geteuid() == 0, "needs root")
    (shell.folder / "small").mkdir()
    mount = 'mount -t tmpfs -o size=200k none small && exec "$@"'
    shell.prefix = ["unshare", "--mount", "sh", "-c", mount, "sh"]
    if what == "log":
        running = shell.halograph(
            "launch --logs small -- sh -c", "printf %0999999d 0; echo; sleep 300"
        )
    else:
        flags = "--servers 2 --method flx --checkpoint-every 1 --n-hidden 128 --out small/out"
        running = shell.halograph(f"train {flags} --dataset", small_graph)
    running.fails("No space left on device", "rank-" if what == "log" else "checkpoints/epoch-")
    shell.assert_nothing_left(2)


def test_the_port_is_free_again_and_a_leftover_port_is_no_obstacle(lab, lab_shell):
    lab_shell.config(hosts=["node0"], gpus_per_server=1)
    hold = "import socket; s = socket.create_server(('', 29500)); print('held'); s.accept()"
    lab_shell.start(*lab.network.enter(0), sys.executable, "-uc", hold).wait_for("held")
    serve = "import os, socket; socket.create_server(('', int(os.environ['MASTER_PORT'])))"
    lab_shell.halograph("launch -- python -c", serve).succeeds()
    listening = lab_shell.start(*lab.network.enter(0), "ss", "-Hltn").succeeds().output
    assert sorted(re.findall(r":(\d+) ", listening)) == ["22", "2222", "29500"]
