"""The main job and the SSH settings, against real OpenSSH servers."""

import json
import os
import pty
import shutil
import subprocess
import sys

import psutil
import pytest
from support.lab import Lab, make_key, public
from support.shell import ROOT, record, tagged_processes, wait_until

SHOW_ENVIRONMENT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"


def main_job(shell, *flags, report_flags=("--max-plots", "0")):
    shell.start("sh", ROOT / "run_ae.sh", "--n-epochs", "2", "--trials", "1", *flags).succeeds()
    shell.start("sh", ROOT / "parse_ae.sh", *report_flags).succeeds()
    shell.assert_nothing_left()
    return "".join(path.read_text() for path in sorted(shell.folder.glob("AE?_results.log")))


def client_of(shell, config, **env):
    """Logs in to node1, and returns which client did."""
    program = ["sh", "-c", "echo in; sleep 60"]
    running = shell.halograph(f"launch --config {config} --", *program, env=env)
    running.wait_for(r"\] in")
    names = {child.name() for child in psutil.Process(running.process.pid).children(recursive=True)}
    running.process.terminate()
    running.finish()
    return "ssh" if "ssh" in names else "fabric"


def test_the_shipped_config_with_only_hosts_edited(lab_shell, small_graph):
    lab_shell.start_cold()
    shipped = (ROOT / "configs.py").read_text()
    edited = shipped.replace(
        '"hosts": ["sandbox", "sandbox"]', '"hosts": ["node0", "root@node1:2222"]'
    )
    (lab_shell.folder / "configs.py").write_text(edited)
    tables = main_job(lab_shell, "--datasets", small_graph, report_flags=())
    assert "Cluster: node0, root@node1:2222; 2 x 2" in tables
    assert "Throughput Results" in tables
    assert "Accuracy Comparison" in tables


def test_the_eight_keys_of_the_artifact(lab, lab_shell, small_graph):
    (lab.cache(0) / "graphs").mkdir()
    (lab.cache(0) / "graphs/small.npz").write_bytes(small_graph.read_bytes())
    lab_shell.config(
        env_loc=sys.executable,
        runner_loc="Codes/main.py",
        our_runner_loc="Codes/our_main.py",
        workspace_loc=f"{ROOT}/",
        data_loc="~/graphs/",  # Only the first host has it, in its own home.
        num_runners=2,
        gpus_per_server=1,
        hosts=lab.addresses,
    )
    assert "2 x 1" in main_job(lab_shell, "--datasets", "small", "--experiments", "AE2")


def test_hosts_behind_a_jump_host_with_unequal_workers(lab, lab_shell, small_graph):
    # The address of each host is valid only from its jump host, so a direct login cannot work.
    first = "".join(
        f"Host inner{i}\n HostName 127.0.0.1\n HostKeyAlias {address}\n ProxyJump node{i}\n"
        for i, address in enumerate(lab.addresses)
    )
    config = lab.write_ssh_config(lab_shell.folder / "ssh_config", first)
    hosts = [{"host": "inner0", "workers": 2}, {"host": "inner1", "workers": 1, "transport": "ssh"}]
    lab_shell.config(hosts=hosts, ssh_config=str(config))
    assert "2 x (2 + 1)" in main_job(lab_shell, "--datasets", small_graph, "--experiments", "AE2")
    for folder in lab_shell.folder.glob("Logs/*/AE2/*/*"):
        assert len(record(folder)["peak_memory_bytes"]) == 3


@pytest.mark.parametrize("transport", ["fabric", "ssh"])
class TestEitherClient:
    def test_text_arrives_unchanged_and_nothing_else_does(self, lab, lab_shell, transport):
        nasty = ["a b", 'it\'s "q"', "$(touch ran)", "`id`;*", "día 図", "", "-x", "new\nline"]
        folder = lab_shell.folder / "a $(dir) 'é'"
        folder.mkdir()
        (folder / "my python").symlink_to(sys.executable)
        host = {
            "host": "node1",
            "env": {"VALUE": "|".join(nasty)},
            "python": str(folder / "my python"),
        }
        lab_shell.folder = folder
        lab_shell.config(
            hosts=["node0", host], transport=transport, forward_env=["LISTED"], gpus_per_server=1
        )
        env = {"LISTED": "$HOME", "UNLISTED": "1"}
        lab_shell.halograph("launch -- python -c", SHOW_ENVIRONMENT, *nasty, env=env).succeeds()
        log = next(folder.glob("Logs/*/rank-1.log")).read_text()
        argv, variables = json.loads(log.splitlines()[-1])
        assert argv == nasty
        assert (variables["VALUE"], variables["LISTED"]) == ("|".join(nasty), "$HOME")
        assert "UNLISTED" not in variables
        assert (variables["MASTER_ADDR"], variables["GLOO_SOCKET_IFNAME"]) == (
            lab.addresses[0],
            "eth0",
        )
        assert not list(lab_shell.folder.parent.rglob("ran"))

    def test_a_secret_reaches_no_command_line_and_no_log(
        self, lab_shell, transport, tmp_path_factory
    ):
        lab_shell.config(hosts=["node0", "node1"], transport=transport, forward_env=["TOKEN"])
        program = ["sh", "-c", 'echo "length ${#TOKEN}"; sleep 60']
        running = lab_shell.halograph("launch --", *program, env={"TOKEN": "hunter2"})
        running.wait_for("length 7")
        assert not [
            p for p in tagged_processes(lab_shell.tag) if "hunter2" in " ".join(p.cmdline())
        ]
        running.process.terminate()
        running.finish()
        written = [
            *lab_shell.folder.rglob("*"),
            *tmp_path_factory.getbasetemp().glob("cache*/runs/*/*"),
        ]
        assert not [file for file in written if file.is_file() and b"hunter2" in file.read_bytes()]

    @pytest.mark.parametrize("problem", ["unknown", "changed"])
    def test_a_bad_host_key_is_refused_before_anything_runs(
        self, lab, lab_shell, transport, problem
    ):
        other = f"{lab.addresses[1]} {public(make_key(lab_shell.folder / 'other'))}\n"
        known = lab_shell.folder / "known hosts"
        known.write_text(other if problem == "changed" else "")
        first = f'Host node1\n UserKnownHostsFile "{known}"\n StrictHostKeyChecking no\n'
        first += " LogLevel QUIET\n"
        config = lab.write_ssh_config(lab_shell.folder / "ssh_config", first)
        lab_shell.config(hosts=["node0", "node1"], transport=transport, ssh_config=str(config))
        words = (
            ["is not known", "`ssh node1`"]
            if problem == "unknown"
            else ["has changed", "ssh-keygen -R"]
        )
        lab_shell.halograph("launch -- touch ran").fails("Cannot reach node1", *words)
        assert not (lab_shell.folder / "ran").exists()
        lab_shell.assert_nothing_left()

    def test_an_unreachable_host_is_named(self, lab_shell, transport):
        lab_shell.config(hosts=["node0", "node1:9"], transport=transport)
        lab_shell.halograph("launch -- true").fails("Cannot reach node1:9", "ssh -p 9 node1")


def test_settings_that_trip_paramiko_come_from_openssh(lab, lab_shell):
    hashed = lab_shell.folder / "hashed"
    hashed.write_text(f"[{lab.addresses[1]}]:2222 {public(lab.host_key)}\n")
    subprocess.run(["ssh-keygen", "-H", "-f", hashed], check=True, capture_output=True)
    (lab_shell.folder / "included").write_text(
        f"Host alias\n HostName {lab.addresses[1]} # a comment\n Port 2222\n ProxyJump none\n"
        f" IdentityFile /missing\n IdentityFile {lab.key}\n UserKnownHostsFile {hashed}\n"
    )
    config = lab.write_ssh_config(
        lab_shell.folder / "ssh_config", f"Include {lab_shell.folder}/included"
    )
    assert (
        client_of(lab_shell, lab_shell.config(hosts=["alias"], ssh_config=str(config))) == "fabric"
    )


def test_a_key_that_only_the_agent_has(lab, lab_shell):
    socket = lab_shell.folder / "agent"
    lab_shell.start("ssh-agent", "-D", "-a", socket)
    wait_until(socket.exists)
    lab_shell.start("ssh-add", lab.key, env={"SSH_AUTH_SOCK": str(socket)}).succeeds()
    config = lab.write_ssh_config(lab_shell.folder / "ssh_config", "IdentityFile /missing")
    name = lab_shell.config(hosts=["node1"], ssh_config=str(config))
    lab_shell.halograph("launch -- true").fails("Permission denied", "ssh node1")
    assert client_of(lab_shell, name, SSH_AUTH_SOCK=str(socket)) == "fabric"


def test_a_login_that_asks_a_question_is_answered_on_the_terminal(lab, lab_shell):
    key = shutil.copy(lab.key, lab_shell.folder / "locked")
    subprocess.run(["ssh-keygen", "-p", "-N", "sesame", "-f", key], check=True, capture_output=True)
    config = lab.write_ssh_config(lab_shell.folder / "ssh_config", f"IdentityFile {key}")
    lab_shell.config(hosts=["node0", "node1"], gpus_per_server=1, ssh_config=str(config))
    ours, theirs = pty.openpty()
    lab_shell.prefix += ["setsid", "--wait", "--ctty"]
    running, shown = lab_shell.halograph("launch -- echo hello", stdin=theirs), b""
    for num_prompts in (1, 2):
        while shown.count(b"passphrase") < num_prompts:
            shown += os.read(ours, 4096)
        os.write(ours, b"sesame\n")
    assert running.succeeds().output.count("] hello") == 2


def test_an_rsa_host_key_and_a_python3_that_is_too_old(tmp_path):
    """As on RHEL 8. Of the host's two keys, only the one that paramiko likes less is known."""
    rsa, tools = tmp_path / "rsa", tmp_path / "tools"
    subprocess.run(["ssh-keygen", "-q", "-t", "rsa", "-b", "2048", "-N", "", "-f", rsa], check=True)
    tools.mkdir()
    (tools / "python3").write_text("#!/bin/sh\necho 'SyntaxError: future feature' >&2; exit 1\n")
    (tools / "python3").chmod(0o755)
    (tools / "python3.9").symlink_to(sys.executable)
    (tools / "sh").symlink_to("/bin/sh")
    options = [f"HostKey {rsa}", f'ForceCommand PATH={tools}; eval "$SSH_ORIGINAL_COMMAND"']
    with Lab(tmp_path, 1, sshd_options=options) as lab, lab.shell(tmp_path) as shell:
        lab.known_hosts.write_text(f"{lab.addresses[0]} {public(rsa)}\n")
        shell.config(hosts=["node0"], transport="fabric", env_loc="$HOME/missing")
        shell.halograph("launch -- true").fails("node0 has no Python at ~/missing")


@pytest.mark.parametrize("setting", ["user certificate", "control master"])
def test_the_system_ssh_is_used_when_the_settings_call_for_it(lab, lab_shell, setting):
    first = f"ControlMaster auto\nControlPath {lab_shell.folder}/m"
    if setting == "user certificate":
        key = make_key(lab_shell.folder / "signed")
        subprocess.run(
            ["ssh-keygen", "-q", "-s", lab.authority, "-I", "me", "-n", "root", key], check=True
        )
        first = f"IdentityFile {key}"
    config = lab.write_ssh_config(lab_shell.folder / "ssh_config", first)
    assert client_of(lab_shell, lab_shell.config(hosts=["node1"], ssh_config=str(config))) == "ssh"


@pytest.mark.parametrize("transport", ["fabric", "ssh"])
def test_a_busy_server_with_a_chatty_login_script(tmp_path, transport):
    chatty = (
        'ForceCommand printf "Welcome\\n{no newline"; echo noise >&2; eval "$SSH_ORIGINAL_COMMAND"'
    )
    with (
        Lab(tmp_path, 1, sshd_options=["MaxStartups 2", chatty]) as lab,
        lab.shell(tmp_path) as shell,
    ):
        shell.config(hosts=["node0"] * 8, gpus_per_server=1, transport=transport)
        assert shell.halograph("launch -- echo hello").succeeds().output.count("] hello") == 8
        assert "past MaxStartups" in lab.log(0)
