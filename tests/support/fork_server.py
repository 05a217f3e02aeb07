"""`python fork_server.py SOCKET MODULE...`: imports the modules once, and forks commands.

A command is then the process that `python -m` would have been, with its own session, folder,
environment and network, but without the time that its imports take.
"""

import ctypes
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
from contextlib import suppress

_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)
_libc.getenv.restype = ctypes.c_void_p


def serve(orders):
    """Fork a command for each order, until the client ends. Only a command returns."""
    signal.signal(signal.SIGCHLD, reap)
    while True:
        message, descriptors, _, _ = socket.recv_fds(orders, 1 << 20, 3)
        if not message:
            os._exit(0)
        if os.fork() == 0:
            orders.close()
            return fork_command(json.loads(message), *descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_command(order, stdin, output, reports):
    """Report the command's pid, and then its exit code. Only the command returns."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os.write(reports, b"%d\n" % code)
        os._exit(0)
    os.setsid()
    for source, stream in ((stdin, 0), (output, 1), (output, 2)):
        os.dup2(source, stream)
    set_environment(order["env"], order["tag"])
    os.write(reports, b"%d\n" % os.getpid())
    for descriptor in (stdin, output, reports):
        os.close(descriptor)
    os.chdir(order["folder"])
    if order["network"]:
        with open(order["network"], "rb") as network:
            assert _libc.setns(network.fileno(), _CLONE_NEWNET) == 0, ctypes.get_errno()
    return order["argv"]


def set_environment(env, tag):
    """/proc shows the strings that the server began with, so the tag's is overwritten in place."""
    value = env[tag].encode()
    assert len(value) == len(os.environ[tag])
    ctypes.memmove(_libc.getenv(tag.encode()), value, len(value))
    os.environ.clear()
    os.environ.update(env)


if __name__ == "__main__":
    gc.disable()
    for module in sys.argv[2:]:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    sys.argv = serve(socket.socket(fileno=int(sys.argv[1])))
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
