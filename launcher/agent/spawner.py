"""The spawner: the process that forks a host's ranks.

It runs under the job's Python, which may be 3.7, and imports no other module of the agent. For a
Python program it imports the slow libraries once before forking, so that all ranks, also those of
later jobs, share that cost. It runs no code of a job itself, so every job starts from the same
state. Nothing may start a thread before a fork.
"""

from __future__ import annotations

import array
import ctypes
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import types
from contextlib import suppress
from typing import Any

_CLONE_NEWNET = 0x40000000


def main() -> None:
    settings = json.loads(sys.stdin.buffer.readline())
    _die_with(settings["parent"])
    signal.signal(signal.SIGINT, signal.default_int_handler)
    reports = socket.socket(fileno=settings["reports"])
    reports.set_inheritable(False)
    if settings["preload"]:
        script = settings["script"]
        sys.path[0] = os.path.dirname(os.path.realpath(script)) if script else os.getcwd()
        _preload(settings["preload"])
    argv = _serve(reports)
    if settings["preload"]:
        _run_python(argv[1:])
    else:
        _execute(argv)


def _serve(reports: socket.socket) -> list[str]:
    """Fork the ranks of each order and report their exits. Only a rank returns, with its argv."""
    parent = os.getpid()
    for line in iter(sys.stdin.buffer.readline, b""):
        order = json.loads(line)
        ranks = {}
        for rank in order["ranks"]:
            read_end, write_end = os.pipe()
            pid = os.fork()
            if pid == 0:
                _die_with(parent)
                reports.close()
                os.close(read_end)
                _set_up_rank(rank, write_end)
                return list(order["argv"])
            ranks[pid] = rank["rank"]
            _report(reports, [read_end], rank=rank["rank"], pid=pid)
            os.close(read_end)
            os.close(write_end)
        while ranks:
            pid, status = os.wait()
            code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
            if pid in ranks:
                _report(reports, [], rank=ranks.pop(pid), code=code)
    os._exit(0)


def _die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(1, int(signal.SIGKILL), 0, 0, 0)  # PR_SET_PDEATHSIG
    if os.getppid() != parent:
        os._exit(1)


def _preload(modules: list[str]) -> None:
    gc.disable()  # Imports make little garbage, yet the collector takes a third of their time.
    for module in modules:
        with suppress(ImportError):  # A rank that needs the module will report it.
            importlib.import_module(module)
    gc.freeze()
    gc.enable()
    sys.stdout.flush()


def _report(reports: socket.socket, pipes: list[int], **fields: int) -> None:
    attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", pipes))] if pipes else []
    reports.sendmsg([json.dumps(fields).encode()], attached)


def _set_up_rank(rank: dict[str, Any], output: int) -> None:
    nothing = os.open(os.devnull, os.O_RDONLY)
    for source, stream in ((nothing, 0), (output, 1), (output, 2)):
        os.dup2(source, stream)
    os.close(nothing)
    os.close(output)
    os.environ.update(rank["env"])
    if rank["network"]:
        _enter_network(rank["network"])


def _enter_network(network: str) -> None:
    try:
        with open(network, "rb") as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    except OSError as error:
        sys.exit(f"Cannot enter the network of this rank's server: {error.strerror}")


def _run_python(arguments: list[str]) -> None:
    # Separately started processes would each have drawn their own default seeds.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif os.path.isfile(arguments[0]):
        # Unlike runpy, this leaves the script as `__main__` for its exit handlers and threads.
        sys.argv = arguments
        path = os.path.abspath(arguments[0])
        script = sys.modules["__main__"] = types.ModuleType("__main__")
        script.__file__ = path
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        exec(code, vars(script))
    else:
        sys.exit(f"Cannot run {arguments[0]}: there is no such file in {os.getcwd()}")


def _execute(argv: list[str]) -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"Cannot run {argv[0]}: {error.strerror}", flush=True)
        os._exit(127)


if __name__ == "__main__":
    main()
