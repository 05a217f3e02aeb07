"""Starts `python -m halograph` and `python -m runners` as forks of a process with their imports.

Those imports would be a fifth of the end-to-end tests' time. Whatever a fork could not imitate is
left to `subprocess`, as are the shell scripts, torchrun, srun and all that the product starts.
"""

import atexit
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from runners.formats.job import THREAD_VARIABLES

ROOT = Path(__file__).resolve().parents[2]
TAG = "HALOGRAPH_TEST_TAG"
TAG_LENGTH = 16

_IMPORTS = {
    "halograph": ["halograph.cli", "launcher.transports.ssh"],
    "runners": ["runners.__main__", "runners.worker", "runners.datasets.prepare"],
}
# Python and the libraries read these as they start.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "OMP_", "NUMBA_", "CUDA_", "HOME")


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, reports):
        self._reports, self.returncode = reports, None
        self.pid = int(reports.readline())

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._reports], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def terminate(self):
        self.send_signal(signal.SIGTERM)


def start(argv, stdin, output, folder, env):
    """Start a command in a new session. `stdin` and `output` are file descriptors."""
    network, words = None, argv
    if Path(argv[0]).name == "nsenter" and argv[2] == "--net":
        network, words = f"/proc/{argv[1].removeprefix('--target=')}/ns/net", argv[3:]
    words = words[:1] + words[2:] if words[1:2] == ["-P"] else words
    module = words[2] if words[:2] == [sys.executable, "-m"] else None
    if module not in _IMPORTS or _read_at_start(env) != _read_at_start(_usual_environment()):
        streams = {"stdin": stdin, "stdout": output, "stderr": output}
        return subprocess.Popen(argv, **streams, cwd=folder, env=env, start_new_session=True)
    order = {"argv": words[2:], "folder": str(folder), "env": env, "tag": TAG, "network": network}
    ours, theirs = os.pipe()
    socket.send_fds(_server(module), [json.dumps(order).encode()], [stdin, output, theirs])
    os.close(theirs)
    return Forked(open(ours, "rb", buffering=0))


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


@functools.cache
def _usual_environment():
    return os.environ | {"PYTHONPATH": str(ROOT), TAG: "-" * TAG_LENGTH}


@functools.cache
def _server(module):
    """Return the socket of the module's server, which ends when the socket is closed."""
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    script = Path(__file__).with_name("fork_server.py")
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", script, str(theirs.fileno()), *_IMPORTS[module]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            env=THREAD_VARIABLES | _usual_environment(),
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours
