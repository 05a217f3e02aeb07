"""Starts `python -m halograph` and `python -m runners` as forks of a process with their imports.

The agents that they start are such forks too, and pass the imports on to their spawners (`forks/`).
Imports would otherwise be most of the end-to-end tests' time. Whatever a fork could not imitate is
left to `subprocess`, as are the shell scripts, torchrun and srun.
"""

import atexit
import functools
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from ae.hosts.site import _PRELOADED
from runners.formats.job import THREAD_VARIABLES
from support.forks.hand_over import conditions

ROOT = Path(__file__).resolve().parents[2]
TAG = "HALOGRAPH_TEST_TAG"
TAG_LENGTH = 16
PYTHON_PATH = f"{ROOT}:{ROOT}/tests/support/forks"
SERVER_VARIABLE = "HALOGRAPH_TEST_FORK_SERVER"
"""If a command has it empty, all its agents and spawners are new Pythons, as they are for users."""

_LATE_IMPORTS = ("runners.datasets.prepare", "pandas", "scipy.optimize", "sklearn.preprocessing")
"""What preparing a graph imports when it needs it."""
_IMPORTS = {
    "halograph": ["halograph.cli", "launcher.transports.ssh"],
    "runners": [*_PRELOADED, *_LATE_IMPORTS],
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
    namespaces, words = [], argv
    if Path(argv[0]).name == "nsenter" and argv[2] == "--net":
        namespaces, words = [f"/proc/{argv[1].removeprefix('--target=')}/ns/net"], argv[3:]
    words = words[:1] + words[2:] if words[1:2] == ["-P"] else words
    module = words[2] if words[:2] == [sys.executable, "-m"] else None
    if module not in _IMPORTS or _read_at_start(env) != _read_at_start(_usual_environment()):
        streams = {"stdin": stdin, "stdout": output, "stderr": output}
        return subprocess.Popen(argv, **streams, cwd=folder, env=env, start_new_session=True)
    order = {"argv": words[2:], "folder": str(folder), "env": env, "namespaces": namespaces}
    ours, theirs = os.pipe()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server:
        server.connect(server_of(module))
        socket.send_fds(server, [repr(order).encode()], [stdin, output, output, theirs])
    os.close(theirs)
    return Forked(open(ours, "rb", buffering=0))


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


@functools.cache
def _usual_environment():
    return os.environ | {"PYTHONPATH": PYTHON_PATH, TAG: "-" * TAG_LENGTH}


@functools.cache
def server_of(module):
    """Return the path of the socket of the module's server, which imports at its first order."""
    folder = tempfile.TemporaryDirectory()
    path = f"{folder.name}/orders"
    Path(f"{path}.conditions").write_text(conditions())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as orders:
        orders.bind(path)
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "fork_server", str(orders.fileno()), *_IMPORTS[module]],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=THREAD_VARIABLES | _usual_environment(),
            pass_fds=[orders.fileno()],
            start_new_session=True,
        )
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    return path
