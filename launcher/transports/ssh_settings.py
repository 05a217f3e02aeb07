"""Reads a host's SSH settings and known keys from OpenSSH, with `ssh -G` and `ssh-keygen -F`."""

import getpass
import os
import re
import shlex
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

from launcher.base.cluster import Login, parse_login
from launcher.base.errors import LaunchError

_MAX_JUMPS = 8
# Settings that only the system's ssh can honour.
_SYSTEM_ONLY = (
    "certificatefile",
    "controlpath",
    "proxycommand",
    "identityagent",
    "pkcs11provider",
    "knownhostscommand",
    "bindaddress",
    "bindinterface",
    "revokedhostkeys",
    "setenv",
)


@dataclass(frozen=True)
class SshSettings:
    login: Login
    hostname: str
    user: str
    port: int
    identities: tuple[str, ...]
    identities_only: bool
    connect_timeout: float
    key_name: str
    """The name under which the known-hosts files list the host."""
    known_keys: tuple[str, ...]
    """The host's lines in the known-hosts files."""
    remembers_keys: bool
    """False if `UserKnownHostsFile` is /dev/null or none."""
    system_only: bool
    jump: "SshSettings | None"

    def hops(self) -> list["SshSettings"]:
        return [*(self.jump.hops() if self.jump else []), self]

    def needs_system_ssh(self) -> bool:
        return any(hop.system_only for hop in self.hops())

    def command(self) -> str:
        """Return the command that the user would type to log in."""
        return shlex.join(["ssh", *(word for word in destination(self.login) if word != "--")])

    def unknown_key_message(self) -> str:
        if not self.remembers_keys:
            return (
                f"the host key of {self.key_name} cannot be checked, because UserKnownHostsFile "
                "names no file in which ssh could keep it. Name one in ssh's config, or in a copy "
                f"that you give as `ssh_config`, and log in once with `{self.command()}`"
            )
        return (
            f"the host key of {self.key_name} is not known. Run `{self.command()}` once, "
            "check the fingerprint, and accept it"
        )

    def changed_key_message(self) -> str:
        return (
            f"the host key of {self.key_name} has changed. If its administrator confirms that, "
            f"run `ssh-keygen -R {shlex.quote(self.key_name)}` and then `{self.command()}`"
        )


def destination(login: Login) -> list[str]:
    user = ["-l", login.user] if login.user else []
    port = ["-p", str(login.port)] if login.port else []
    return [*user, *port, "--", login.name]


def ssh_command(config: str | None) -> list[str]:
    return ["ssh", "-F", config] if config else ["ssh"]


def resolve(
    login: Login, config: str | None, via: SshSettings | None = None, depth: int = 0
) -> SshSettings:
    done = _run([*ssh_command(config), "-G", *destination(login)])
    if done.returncode != 0 or depth > _MAX_JUMPS:
        reason = done.stderr.strip() or "ProxyJump goes in a circle"
        raise LaunchError(f"ssh rejects its configuration: {reason}")
    lines = [line.partition(" ") for line in done.stdout.splitlines()]
    values = {key: value for key, _, value in lines if value != "none"}
    values["original"] = login.name
    if via is None:
        for hop in filter(None, _fill_tokens(values.get("proxyjump", ""), values).split(",")):
            via = resolve(parse_login(hop.removeprefix("ssh://")), config, via, depth + 1)
    hostname = values["hostname"]
    port = int(values["port"])
    listed = [_expand(value, values) for key, _, value in lines if key == "identityfile"]
    key_name = values.get("hostkeyalias") or (hostname if port == 22 else f"[{hostname}]:{port}")
    # Like ssh, fall back on the key that is listed for the host without a port.
    known_keys = _known_keys(key_name, values)
    if not known_keys and key_name.startswith("["):
        known_keys = _known_keys(hostname, values)
    key_types = [line.split()[1] for line in known_keys]
    return SshSettings(
        login=login,
        hostname=hostname,
        user=values["user"],
        port=port,
        identities=tuple(path for path in listed if os.path.isfile(path)),
        identities_only=values.get("identitiesonly") == "yes",
        connect_timeout=float(values.get("connecttimeout", 0)) or 10,
        key_name=key_name,
        known_keys=known_keys,
        # ssh adds keys to the first of the files.
        remembers_keys=values.get("userknownhostsfile", os.devnull).split(" ")[0] != os.devnull,
        system_only=any(key in values for key in _SYSTEM_ONLY)
        or any(os.path.exists(f"{path}-cert.pub") for path in listed)
        or any(line.startswith("@") for line in known_keys)
        or len(set(key_types)) < len(key_types),
        jump=via,
    )


def _known_keys(name: str, values: dict[str, str]) -> tuple[str, ...]:
    files: list[str] = []
    for key in ("userknownhostsfile", "globalknownhostsfile"):
        # `ssh -G` joins the names with spaces and no quotes, so a name may span several words.
        words = values.get(key, "").split(" ")
        spans = [" ".join(words[i:j]) for j in range(len(words) + 1) for i in range(j)]
        files += filter(os.path.isfile, (_expand(span, values) for span in spans))
    found = [_run(["ssh-keygen", "-F", name, "-f", file]).stdout.splitlines() for file in files]
    return tuple(dict.fromkeys(line for lines in found for line in lines if line[:1] != "#"))


def _expand(path: str, values: dict[str, str]) -> str:
    path = re.sub(r"\$\{(\w+)\}", lambda name: os.environ.get(name[1], name[0]), path)
    return os.path.expanduser(_fill_tokens(path, values))


def _fill_tokens(text: str, values: dict[str, str]) -> str:
    """Replace the tokens of ssh_config(5), which `ssh -G` leaves in ProxyJump and in paths."""
    here = socket.gethostname()
    tokens = {
        "%": "%",
        "d": str(Path.home()),
        "h": values["hostname"],
        "i": str(os.getuid()),
        "k": values.get("hostkeyalias", values["original"]),
        "L": here.partition(".")[0],
        "l": here,
        "n": values["original"],
        "p": values["port"],
        "r": values["user"],
        "u": getpass.getuser(),
    }
    return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)


def _run(argv: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except FileNotFoundError:
        raise LaunchError(f"`{argv[0]}` is missing. Install the OpenSSH client") from None
