"""Logging in, in the cases that need no training and no second host."""

import os
import pty
import select
import socket
import termios
import threading

import paramiko
import pytest
from support.lab import make_key, public

from launcher.base.cluster import Login
from launcher.transports.ssh_settings import resolve


def settings(folder, text, name="gpu1"):
    (folder / "config").write_text(text)
    return resolve(Login(name), str(folder / "config"))


def test_tokens_in_a_jump_are_those_of_the_final_host(tmp_path):
    text = "Host gpu1\n HostName inner\n User ada\n Port 2222\n ProxyJump %r@gate-%n.%h:22\n"
    assert settings(tmp_path, text).jump.login == Login("gate-gpu1.inner", "ada", 22)


def test_tokens_and_variables_in_the_name_of_a_key(tmp_path, monkeypatch):
    monkeypatch.setenv("KEYS", str(tmp_path))
    (key := tmp_path / "gpu1-%h").touch()
    assert settings(tmp_path, "HostName inner\nIdentityFile ${KEYS}/%n-%%h\n").identities == (
        str(key),
    )


@pytest.mark.parametrize("file", ["/dev/null", "none"])
def test_where_no_key_is_kept_the_advice_is_not_to_accept_one(tmp_path, file):
    advice = settings(tmp_path, f"UserKnownHostsFile {file}\n").unknown_key_message()
    assert "UserKnownHostsFile names no file" in advice


class TwoFactors(paramiko.ServerInterface):
    """Takes any key, and then asks for a code."""

    def __init__(self):
        self.codes = []

    def get_allowed_auths(self, username):
        return "keyboard-interactive"

    def check_auth_publickey(self, username, key):
        return paramiko.AUTH_PARTIALLY_SUCCESSFUL

    def check_auth_interactive(self, username, submethods):
        return paramiko.InteractiveQuery("", "", ("Code: ", False))

    def check_auth_interactive_response(self, responses):
        self.codes += responses
        return paramiko.AUTH_SUCCESSFUL


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_one_time_code_is_not_echoed(shell, request, is_interrupted):
    folder, server = shell.folder, TwoFactors()
    key, listener = make_key(folder / "key"), socket.create_server(("127.0.0.1", 0))
    request.addfinalizer(listener.close)

    def serve():
        transport = paramiko.Transport(listener.accept()[0])
        request.addfinalizer(transport.close)
        transport.add_server_key(paramiko.Ed25519Key(filename=str(key)))
        transport.start_server(threading.Event(), server)

    threading.Thread(target=serve, daemon=True).start()
    (folder / "known").write_text(f"127.0.0.1 {public(key)}\n")
    (folder / "config").write_text(f"IdentityFile {key}\nUserKnownHostsFile {folder}/known\n")
    host = f"127.0.0.1:{listener.getsockname()[1]}"
    shell.config(hosts=[host], ssh_config="config", transport="fabric")
    ours, theirs = pty.openpty()
    shell.prefix = ["setsid", "--wait", "--ctty", "sh", "-c", 'exec "$@" >/dev/tty', "sh"]
    running, shown = shell.halograph("launch -- true", stdin=theirs), b""
    while b"Code:" not in shown:
        assert select.select([ours], [], [], 30)[0], running.output
        shown += os.read(ours, 4096)
    os.write(ours, b"\x03" if is_interrupted else b"314159\n")
    running.fails()  # This server runs no commands.
    assert server.codes == ([] if is_interrupted else ["314159"])
    assert termios.tcgetattr(theirs)[3] & termios.ECHO
    os.write(theirs, b".")
    assert b"314159" not in os.read(ours, 4096)
