"""The parent of a host's ranks. It runs under the job's interpreter and imports no sibling.

For a Python program it imports the slow libraries once and forks, which starts several workers in
little more than the time of one. Nothing threaded may run before the fork.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import json
import os
import runpy
import signal
import sys
import types
from contextlib import suppress
from typing import Any


def main() -> None:
    order = json.loads(sys.stdin.buffer.read())
    _die_with(order["parent"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    argv = order["argv"]
    if order["preload"]:
        is_module = argv[1] == "-m"
        sys.path[0] = os.getcwd() if is_module else os.path.dirname(os.path.realpath(argv[1]))
        _preload(order["preload"])
    ranks, parent = {}, os.getpid()
    for rank in order["ranks"]:
        pid = os.fork()
        if pid == 0:
            _die_with(parent)
            _become(rank, order)
            return _run_here(argv[1:]) if order["preload"] else _execute(argv)
        ranks[pid] = rank["rank"]
        _report(order, rank=rank["rank"], pid=pid)
    while ranks:
        pid, status = os.wait()
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if pid in ranks:
            _report(order, rank=ranks.pop(pid), code=code)
    os._exit(0)


def _die_with(parent: int) -> None:
    ctypes.CDLL(None).prctl(1, int(signal.SIGKILL), 0, 0, 0)  # PR_SET_PDEATHSIG
    if os.getppid() != parent:
        os._exit(1)


def _preload(modules: list[str]) -> None:
    gc.disable()  # Imports make next to no garbage, and collecting it takes a third of the time.
    for module in modules:
        with suppress(ImportError):  # A rank that needs the module will report it.
            importlib.import_module(module)
    gc.freeze()
    gc.enable()
    sys.stdout.flush()


def _report(order: dict[str, Any], **fields: int) -> None:
    os.write(order["reports"], json.dumps(fields).encode() + b"\n")


def _become(rank: dict[str, Any], order: dict[str, Any]) -> None:
    for stream in (1, 2):
        os.dup2(order["outputs"][str(rank["rank"])], stream)
    for pipe in (order["reports"], *order["outputs"].values()):
        os.close(pipe)
    os.environ.update(rank["env"])


def _run_here(arguments: list[str]) -> None:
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
        sys.argv, path = arguments, os.path.abspath(arguments[0])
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
