"""The SSH transport. It logs in with fabric, or with the system's `ssh` where that is needed."""

import shlex
import sys
import threading
import time

from launcher.agent.wire import LOADER
from launcher.base.cluster import ClusterSpec, parse_login
from launcher.base.errors import LaunchError
from launcher.transports.base import Pipe, ProcessPipe, Transport
from launcher.transports.ssh_fabric import BusyServerError, FabricLogins, LoginRefusedError
from launcher.transports.ssh_prompts import TERMINAL
from launcher.transports.ssh_settings import SshSettings, destination, resolve, ssh_command

_PARALLEL_LOGINS = 8  # A default sshd starts dropping connections at ten.
_LOGIN_ATTEMPTS = 5
_BUSY_WORDS = ("kex_exchange_identification", "banner exchange")
_NO_PYTHON = "halograph: no python"
_USUAL_PYTHONS = ("python3", *(f"python3.{minor}" for minor in range(15, 7, -1)), "python")
_CHECK_VERSION = "import sys;sys.exit(sys.version_info<(3,8))"
# Runs under sh, whatever the login shell. The agent needs only the standard library of Python 3.8.
_FIND_PYTHON = (
    'for p; do case $p in "~/"*) p=$HOME/${p#??};; esac; '
    f'"$p" -I -S -c "{_CHECK_VERSION}" </dev/null >/dev/null 2>&1 && '
    f'exec "$p" -I -S -c "{LOADER}" halograph-agent; done; '
    f'echo "{_NO_PYTHON}" >&2'
)


class SshTransport(Transport):
    def __init__(self, cluster: ClusterSpec) -> None:
        self._cluster = cluster
        self._fabric = FabricLogins()
        self._settings: dict[int, SshSettings] = {}
        self._logins = threading.Semaphore(_PARALLEL_LOGINS)

    def open(self, index: int) -> Pipe:
        login = parse_login(self._cluster.hosts[index].name)
        self._settings[index] = resolve(login, self._cluster.ssh_config)
        with self._logins:
            for attempt in range(1, _LOGIN_ATTEMPTS):
                try:
                    return self._log_in(index)
                except BusyServerError:
                    time.sleep(0.2 * 2**attempt * (1 + index % 8 / 8))
            return self._log_in(index)

    def explain(self, index: int, stderr: str) -> str:
        settings = self._settings[index]
        if "HAS CHANGED" in stderr or "REVOKED" in stderr:
            changed = [hop for hop in settings.hops() if f"key for {hop.key_name} " in stderr]
            return (changed or [settings])[0].changed_key_message()
        if "Host key verification failed" in stderr:
            return settings.unknown_key_message()
        if _NO_PYTHON in stderr:
            return "it has no Python 3.8 or later. Install one there, or give its path as `env_loc`"
        last_lines = " ".join(stderr.splitlines()[-3:]) or "the connection closed"
        return f"{last_lines.rstrip('.')}. Check that `{settings.command()}` works"

    def close(self) -> None:
        self._fabric.close()

    def _log_in(self, index: int) -> Pipe:
        host, settings = self._cluster.hosts[index], self._settings[index]
        pythons = [*filter(None, [host.python]), *_USUAL_PYTHONS, sys.executable]
        command = "exec " + shlex.join(["sh", "-c", _FIND_PYTHON, "sh", *pythons])
        is_auto = host.transport == "auto"
        if host.transport == "fabric" or (is_auto and not settings.needs_system_ssh()):
            try:
                return self._fabric.open(settings, command)
            except LoginRefusedError:
                if not is_auto:
                    raise
        if not sys.stdin or not sys.stdin.isatty():
            return self._system_ssh(index, command, can_prompt=False)
        with TERMINAL:  # One host at a time may ask for a passphrase or a second factor.
            return self._system_ssh(index, command, can_prompt=True)

    def _system_ssh(self, index: int, command: str, can_prompt: bool) -> Pipe:
        settings = self._settings[index]
        for jump in settings.hops()[:-1]:  # ssh does not apply the options below to a jump host.
            if not jump.known_keys:
                raise LaunchError(jump.unknown_key_message())
        options = {
            "StrictHostKeyChecking": "yes",
            "ConnectTimeout": round(settings.connect_timeout),
            "ClearAllForwardings": "yes",
            "RemoteCommand": "none",
            "LogLevel": "INFO",  # QUIET would hide why a login failed.
        }
        if not can_prompt:
            options["BatchMode"] = "yes"
        flags = [f"-o{name}={value}" for name, value in options.items()]
        ssh = [*ssh_command(self._cluster.ssh_config), "-T", *flags, *destination(settings.login)]
        # ssh ignores Ctrl-C, so that it can still carry the call to stop, and the reply.
        argv = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", *ssh, f"echo; {command}"]
        pipe = ProcessPipe(argv, keeps_terminal=can_prompt)
        if pipe.reader.read(1):  # Output from the `echo` or a login script: the login worked.
            return pipe
        stderr = pipe.stderr()
        pipe.close()
        is_busy = any(word in stderr for word in _BUSY_WORDS)
        raise (BusyServerError if is_busy else LaunchError)(self.explain(index, stderr))
