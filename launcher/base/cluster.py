"""Describes a cluster and its hosts. Nothing here touches the network."""

import re
from dataclasses import dataclass, field
from typing import Literal

from launcher.base.errors import LaunchError

DEFAULT_STALL_TIMEOUT = 60.0
MAX_SANDBOX_SERVERS = 250

SshClient = Literal["auto", "fabric", "ssh"]

_LOGIN = re.compile(
    r"(?:(?P<user>\w[\w.@+-]*)@)?"
    r"(?:(?P<name>\w[\w.+-]*)|\[(?P<ipv6>[0-9a-fA-F:.]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?",
    re.ASCII,
)
_RATE = re.compile(r"([0-9]+(?:\.[0-9]*)?)\s*([kmg])(?:bit|bit/s|bps)", re.IGNORECASE)
_UNITS = {"k": 10**3, "m": 10**6, "g": 10**9}


@dataclass(frozen=True)
class Login:
    name: str
    user: str | None = None
    port: int | None = None


def parse_login(text: str) -> Login:
    """Parse `name`, `user@name` or `user@name:port`. Refuse what `ssh` could take as a flag."""
    match = _LOGIN.fullmatch(text)
    if match is None or not 0 < int(match["port"] or 22) < 2**16:
        raise LaunchError(
            f"{text!r} is not a host. Write name, user@name or user@name:port, and put ssh "
            "options in ~/.ssh/config."
        )
    port = int(match["port"]) if match["port"] else None
    return Login(match["name"] or match["ipv6"], match["user"], port)


def parse_rate(text: str) -> int:
    """Return the bits per second of a rate such as `100mbit` or `2.5gbit`."""
    match = _RATE.fullmatch(text.strip())
    rate = round(float(match[1]) * _UNITS[match[2].lower()]) if match else 0
    if not 10**5 <= rate <= 10**12:
        raise LaunchError(
            f"{text!r} is not a link rate. Give one from 100kbit to 1000gbit, such as 100mbit."
        )
    return rate


def rate_text(rate: int) -> str:
    """Spell a rate as `parse_rate` takes it, without rounding."""
    if rate % 10**9 == 0:
        return f"{rate // 10**9}gbit"
    return f"{rate / 1e6:.13g}mbit"


def format_rate(rate: float) -> str:
    return f"{rate / 1e9:.3g} Gbit/s" if rate >= 0.9995e9 else f"{rate / 1e6:.3g} Mbit/s"


@dataclass(frozen=True)
class Host:
    name: str
    """The name to log in to. It need not be an address that the other hosts can reach."""
    workers: int | None = None
    """None means one per GPU, or two where there is no GPU."""
    python: str | None = None
    gpus: tuple[int | str, ...] | None = None
    """The GPUs to use, as nvidia-smi's numbers, UUIDs or MIG names."""
    address: str | None = None
    interface: str | None = None
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cache: str | None = None
    transport: SshClient = "auto"

    def environment(self) -> dict[str, str]:
        # nvidia-smi, which users and `doctor` read, counts in bus order. CUDA by default does not.
        variables = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        if self.gpus is not None:
            variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, self.gpus))
        return variables | self.env


@dataclass(frozen=True)
class ClusterSpec:
    kind: Literal["local", "sandbox", "ssh"]
    hosts: tuple[Host, ...]
    link: int | None = None
    """Bits per second of each sandbox server's link; None leaves it unshaped."""
    link_is_required: bool = False
    """Whether the user asked for that rate, so that running without it is an error."""
    ssh_config: str | None = None
    stall_timeout: float = DEFAULT_STALL_TIMEOUT

    @property
    def is_remote(self) -> bool:
        return self.kind not in ("local", "sandbox")

    @classmethod
    def local(cls, like: Host | None = None) -> "ClusterSpec":
        """Return a one-worker cluster on this machine, with `like`'s Python, env and cache."""
        like = like or Host("")
        host = Host("this machine", 1, like.python, env=like.env, cache=like.cache)
        return cls("local", (host,))

    @classmethod
    def sandbox(cls, servers: int, workers: int, link: int | None = None) -> "ClusterSpec":
        hosts = tuple(Host(f"sandbox-{server}", workers) for server in range(servers))
        return cls("sandbox", hosts, link, link_is_required=link is not None)
