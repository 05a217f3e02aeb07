"""`python -m fork_server SOCKET MODULE...`: imports modules once, and forks commands and agents.

Each is then the process that a new Python would have been, with its own session, folder,
environment and namespaces, but without the time that its imports take.
"""

import ast
import ctypes
import functools
import gc
import importlib
import os
import runpy
import select
import socket
import sys
from contextlib import suppress

import forked_spawners

_TAG = "HALOGRAPH_TEST_TAG"
_libc = ctypes.CDLL(None, use_errno=True)
_libc.getenv.restype = ctypes.c_void_p


def serve(orders, modules):
    """Fork for each order, and report the fork's exit code, until stdin ends. Only forks return."""
    children = {}  # By pidfd.
    while sys.stdin not in (ready := select.select([sys.stdin, orders, *children], [], [])[0]):
        for pidfd in children.keys() & ready:
            pid, reports = children.pop(pidfd)
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            with suppress(BrokenPipeError):
                os.write(reports, b"%d\n" % code)
            close(pidfd, reports)
        if orders in ready:
            message, (*streams, reports), _, _ = socket.recv_fds(orders, 1 << 20, 4)
            import_once(modules)
            if (pid := os.fork()) == 0:
                orders.close()
                close(*children, *(descriptor for _, descriptor in children.values()))
                return become(ast.literal_eval(message.decode()), streams, reports)
            children[os.pidfd_open(pid)] = pid, reports
            close(*streams)
    os._exit(0)


def close(*descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


@functools.cache
def import_once(modules):
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()


def become(order, streams, reports):
    """Turn into the ordered process, report its pid, and return its argv."""
    os.setsid()
    for path in order["namespaces"]:
        with open(path, "rb") as namespace:
            assert _libc.setns(namespace.fileno(), 0) == 0, os.strerror(ctypes.get_errno())
    os.chdir(order["folder"])
    set_environment(order["env"])
    for stream, source in enumerate(streams):
        os.dup2(source, stream)
    os.write(reports, b"%d\n" % os.getpid())
    close(*streams, reports)
    return order["argv"]


def set_environment(env):
    """/proc shows the strings that the server began with, so the tag's is overwritten in place."""
    value = env.get(_TAG, os.environ[_TAG]).encode()
    assert len(value) == len(os.environ[_TAG])
    ctypes.memmove(_libc.getenv(_TAG.encode()), value, len(value))
    os.environ.clear()
    os.environ.update(env)


if __name__ == "__main__":
    sys.argv = serve(socket.socket(fileno=int(sys.argv[1])), tuple(sys.argv[2:]))
    if sys.argv[0] == "-c":
        forked_spawners.install()
        exec(sys.argv.pop(1), {"__name__": "__main__"})
    else:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
