"""Describes this host to the launcher: its Python, cache, network interfaces and GPUs."""

from __future__ import annotations

import fcntl
import json
import os
import pwd
import re
import shutil
import socket
import struct
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import files, privacy, processes

INSTALLED = "<installed>"
"""In a list of Pythons, this stands for that of the environment from `doctor --install`."""
ENVIRONMENT_NAME = "venv"

_SIOCGIFADDR = 0x8915
_DEVICES = Path("/sys/class")
_IP_OVER_INFINIBAND = "32"  # ARPHRD_INFINIBAND

_VERSIONS = """
import json, platform, sys
found = {"python": platform.python_version()}
for name in sys.argv[1:] if sys.version_info >= (3, 8) else []:
    import importlib.metadata as metadata
    try:
        found[name] = metadata.version(name)
    except metadata.PackageNotFoundError:
        found[name] = None
print(json.dumps(found))
"""


def describe_host(pythons: list[str], cache: str | None, env: dict[str, str]) -> dict[str, Any]:
    base = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "halograph")
    default = os.path.expanduser(os.environ.get("HALOGRAPH_CACHE") or base)
    cache = os.path.abspath(files.fill_in(cache, env) if cache else default)
    installed, distrust = _installed_python(cache) if INSTALLED in pythons else ("", None)
    wanted = [installed if name == INSTALLED else files.fill_in(name, env) for name in pythons]
    found = (shutil.which(name, path=env.get("PATH")) for name in wanted)
    login = os.environ.get("SSH_CONNECTION", "").split()
    with open("/proc/sys/kernel/random/boot_id") as boot_id:
        network = boot_id.read().strip() + os.readlink("/proc/self/ns/net")
    return {
        "hostname": socket.gethostname(),
        "python": next(filter(None, found), None),
        "distrust": distrust,
        "cache": cache,
        "network": network,
        "interfaces": _interfaces(),
        "rdma_ports": rdma_ports(),
        "login_address": login[2] if login else None,
        "agent_pid": os.getpid(),
    }


def _installed_python(cache: str) -> tuple[str, str | None]:
    """Return the installed Python ("" if none), and why one was skipped as unsafe, if one was."""
    distrust = None
    for base in (cache, os.path.expanduser(privacy.PRIVATE_FOLDER)):
        folder = os.path.join(base, ENVIRONMENT_NAME)
        if os.path.exists(f"{folder}/bin/python"):
            if (reason := privacy.exposure(folder)) is None:
                return f"{os.path.realpath(folder)}/bin/python", None
            distrust = distrust or f"the environment {folder} is not used, because {reason}"
    return "", distrust


def _interfaces() -> dict[str, str]:
    found = {}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):
                reply = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                found[name] = socket.inet_ntoa(reply[20:24])
    return found


def rdma_ports() -> dict[str, str]:
    """Return the InfiniBand or RoCE port behind each interface that has one, as CARD:PORT."""
    found = {}
    for entry in _DEVICES.glob("infiniband/*/ports/*/gid_attrs/ndevs/*"):
        port = entry.parents[2]
        with suppress(OSError):  # An unused entry cannot be read.
            found[entry.read_text().strip()] = f"{port.parents[1].name}:{port.name}"
    for card in _DEVICES.glob("net/*/device/infiniband/*"):
        interface = card.parents[2]
        with suppress(OSError, ValueError):
            if (interface / "type").read_text().strip() == _IP_OVER_INFINIBAND:
                number = int((interface / "dev_port").read_text()) + 1
                found[interface.name] = f"{card.name}:{number}"
    return found


def describe_python(python: str, packages: list[str], env: dict[str, str]) -> Any:
    """Return the versions of Python and of `packages` (None if missing), without importing them.

    A Python before 3.8 reports only its own version.
    """
    done = processes.run([python, "-c", _VERSIONS, *packages], env)
    if done.returncode != 0:
        raise OSError(f"{python} does not run: {done.stderr.strip()[-300:]}")
    return json.loads(done.stdout.splitlines()[-1])


def list_gpus(env: dict[str, str]) -> list[dict[str, Any]]:
    """Return the GPUs or MIG instances that CUDA will show, in its order, with their users."""
    rows = _ask_nvidia_smi("--query-gpu=index,uuid,memory.used,memory.total,name", env)
    if not rows:
        return []
    programs = _ask_nvidia_smi("--query-compute-apps=gpu_uuid,pid", env)
    versions = _ask_nvidia_smi("--query-gpu=uuid,driver_version,compute_cap", env)
    # Drivers before 510 do not know compute_cap.
    versions = versions or _ask_nvidia_smi("--query-gpu=uuid,driver_version", env)
    details = {uuid: dict(zip(("driver", "capability"), rest)) for uuid, *rest in versions}
    gpus: list[dict[str, Any]] = [
        {
            "index": index,
            "uuid": uuid,
            "name": ", ".join(name),
            "memory": f"{used} of {total} MiB",
            "users": [f"{_user(pid)} (pid {pid})" for gpu, pid in programs if gpu == uuid],
            "driver": "",
            "capability": "",
            **details.get(uuid, {}),
        }
        for index, uuid, used, total, *name in rows
    ]
    visible = {**os.environ, **env}.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return gpus
    return visible_among(gpus, visible, _nvidia_smi(["-L"], env) if "MIG-" in visible else "")


def visible_among(gpus: list[dict[str, Any]], visible: str, listing: str) -> list[dict[str, Any]]:
    """Return the GPUs that `visible`, a value of CUDA_VISIBLE_DEVICES, selects.

    Each entry is a number, the start of a UUID, or a MIG instance in `listing`, the output of
    `nvidia-smi -L`. As in CUDA, the list ends at the first entry that names no single new GPU.
    """
    instances, card = [], {}
    for kind, label, uuid in re.findall(r"^\s*(GPU|MIG) (\S+).*\(UUID: (\S+)\)", listing, re.M):
        if kind == "GPU":
            card = next((gpu for gpu in gpus if gpu["uuid"] == uuid), {})
        elif card:  # Programs on the card's other instances leave this one free.
            name = f"{card['name']} MIG {label}"
            instances.append({**card, "index": uuid, "uuid": uuid, "name": name, "users": []})
    found: list[dict[str, Any]] = []
    for name in map(str.strip, visible.split(",")):
        named = [
            gpu
            for gpu in (*gpus, *instances)
            if name == gpu["index"] or (len(name) > len("GPU-") and gpu["uuid"].startswith(name))
        ]
        if name.startswith("MIG-GPU-"):  # MIG-GPU-UUID/GI/CI, which newer drivers no longer list.
            cards = (gpu for gpu in gpus if gpu["uuid"] == name[len("MIG-") :].partition("/")[0])
            named = named or [{**gpu, "index": name, "uuid": name, "users": []} for gpu in cards]
        if len(named) != 1 or named[0] in found:
            break
        found += named
    return found


def gpu_driver_fault(env: dict[str, str]) -> str | None:
    """Return the error of `nvidia-smi` if it is installed but fails, as after a driver upgrade."""
    with suppress(OSError, subprocess.TimeoutExpired):
        done = processes.run(["nvidia-smi", "-L"], env)
        if done.returncode != 0:
            return " ".join((done.stdout + done.stderr).split())[:200]
    return None


def _ask_nvidia_smi(query: str, env: dict[str, str]) -> list[list[str]]:
    lines = _nvidia_smi([query, "--format=csv,noheader,nounits"], env).splitlines()
    return [line.split(", ") for line in lines if ", " in line]


def _nvidia_smi(arguments: list[str], env: dict[str, str]) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        done = processes.run(["nvidia-smi", *arguments], env)
        if done.returncode == 0:
            return done.stdout
    return ""


def _user(pid: str) -> str:
    try:
        return pwd.getpwuid(os.stat(f"/proc/{pid}").st_uid).pw_name
    except (OSError, KeyError):
        return "another user"
