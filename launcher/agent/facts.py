"""What the launcher wants to know about a host."""

from __future__ import annotations

import fcntl
import json
import os
import pwd
import shutil
import socket
import struct
import subprocess
from contextlib import suppress
from typing import Any

from . import processes

_SIOCGIFADDR = 0x8915

_VERSIONS = """
import importlib.metadata as metadata, json, platform, sys
found = {"python": platform.python_version()}
for name in sys.argv[1:]:
    try:
        found[name] = metadata.version(name)
    except metadata.PackageNotFoundError:
        found[name] = None
print(json.dumps(found))
"""


def describe_host(pythons: list[str], cache: str | None, env: dict[str, str]) -> dict[str, Any]:
    base = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "halograph")
    cache = os.path.abspath(os.path.expanduser(cache or os.environ.get("HALOGRAPH_CACHE") or base))
    wanted = [os.path.expanduser(python.replace("<cache>", cache)) for python in pythons]
    login = os.environ.get("SSH_CONNECTION", "").split()
    with open("/proc/sys/kernel/random/boot_id") as boot_id:
        network = boot_id.read().strip() + os.readlink("/proc/self/ns/net")
    return {
        "hostname": socket.gethostname(),
        "python": find_program(wanted, env),
        "cache": cache,
        "network": network,
        "interfaces": _interfaces(),
        "login_address": login[2] if login else None,
        "agent_pid": os.getpid(),
    }


def find_program(names: list[str], env: dict[str, str]) -> str | None:
    return next(filter(None, (shutil.which(name, path=env.get("PATH")) for name in names)), None)


def _interfaces() -> dict[str, str]:
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found[name] = socket.inet_ntoa(reply[20:24])
    return found


def describe_python(python: str, packages: list[str], env: dict[str, str]) -> Any:
    """The versions of Python and of `packages` (None where missing), without importing them."""
    done = _run([python, "-c", _VERSIONS, *packages], env)
    if done.returncode != 0:
        raise OSError(f"{python} does not run: {done.stderr.strip()[-300:]}")
    return json.loads(done.stdout.splitlines()[-1])


def list_gpus(env: dict[str, str]) -> list[dict[str, Any]]:
    """The visible GPUs, each with the users whose processes are on it."""
    gpus = _ask_nvidia_smi("--query-gpu=index,uuid,memory.used,memory.total,name", env)
    programs = _ask_nvidia_smi("--query-compute-apps=gpu_uuid,pid", env) if gpus else []
    visible = {**os.environ, **env}.get("CUDA_VISIBLE_DEVICES")
    return [
        {
            "index": index,
            "name": ", ".join(name),
            "memory": f"{used} of {total} MiB",
            "users": [f"{_user(pid)} (pid {pid})" for gpu, pid in programs if gpu == uuid],
        }
        for index, uuid, used, total, *name in gpus
        if visible is None or {index, uuid} & set(visible.split(","))
    ]


def _ask_nvidia_smi(query: str, env: dict[str, str]) -> list[list[str]]:
    with suppress(OSError, subprocess.TimeoutExpired):
        done = _run(["nvidia-smi", query, "--format=csv,noheader,nounits"], env)
        if done.returncode == 0:
            return [line.split(", ") for line in done.stdout.splitlines() if ", " in line]
    return []


def _run(
    argv: list[str], env: dict[str, str], timeout: float | None = 120
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **env},
        timeout=timeout,
        check=False,
    )


def run_command(argv: list[str], env: dict[str, str]) -> None:
    done = _run(argv, env, timeout=None)
    if done.returncode != 0:
        last_lines = " ".join((done.stdout + done.stderr).splitlines()[-4:])
        raise OSError(f"`{' '.join(argv[:4])}` failed: {last_lines}")


def _user(pid: str) -> str:
    try:
        return pwd.getpwuid(os.stat(f"/proc/{pid}").st_uid).pw_name
    except (OSError, KeyError):
        return "another user"


def signal_process(pid: int, started: int, number: int) -> bool:
    """Signal the process with this pid and start time, and say whether it was there."""
    process = processes.inspect(pid)
    if process is None or process.started != started or process.state == "Z":
        return False
    with suppress(ProcessLookupError):
        os.kill(pid, number)
    return True
