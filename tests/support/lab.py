"""Real OpenSSH servers, each in a network namespace of its own."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import psutil

from launcher.base.errors import LaunchError
from launcher.transports.sandbox import Network
from runners.compiling.kernel_cache import kernel_folders
from support.shell import TAG, Shell, new_tag, require, wait_until

SSHD = "/usr/sbin/sshd"


def make_key(path, passphrase=""):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return path


def public(key):
    return Path(f"{key}.pub").read_text().strip()


class Lab:
    """Hosts `node0`, `node1`, ... Each has its own cache, and sees empty folders at `hidden`."""

    def __init__(self, folder, num_hosts, hidden=(), sshd_options=()):
        is_possible = os.geteuid() == 0 and os.path.exists(SSHD) and shutil.which("ssh")
        require(is_possible and self.can_make_namespaces(), "needs root, sshd and namespaces")
        self.folder, self.tag = folder, new_tag()
        self.names = [f"node{index}" for index in range(num_hosts)]
        self.key, self.host_key = make_key(folder / "id"), make_key(folder / "host_key")
        self.authority = make_key(folder / "authority")
        self.known_hosts = folder / "known_hosts"
        self.network = Network(num_hosts, None)
        self.addresses = [Network.address(index) for index in range(num_hosts)]
        self.known_hosts.write_text(
            "".join(f"{a} {public(self.host_key)}\n" for a in self.addresses)
        )
        self.ssh_config = self.write_ssh_config(folder / "ssh_config")
        Path("/run/sshd").mkdir(exist_ok=True)
        self.servers = [self._start_sshd(index, hidden, sshd_options) for index in range(num_hosts)]
        for index in range(num_hosts):
            wait_until(lambda index=index: "listening" in self.log(index), what="sshd")

    @staticmethod
    def can_make_namespaces():
        try:
            Network(1, 10**8).close()
        except LaunchError:
            return False
        return True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for index, server in enumerate(self.servers):
            for process in [*self.logins(index), server]:
                process.kill()
            server.wait()
        self.network.close()

    def shell(self, folder):
        env = {"HALOGRAPH_SSH_CONFIG": str(self.ssh_config), "SSH_AUTH_SOCK": ""}
        return Shell(folder, self.network.enter(None), self.tag, env)

    def cache(self, index):
        """A host's cache, as seen from here."""
        return Path(f"/proc/{self.servers[index].pid}/root{self.folder}/cache{index}")

    def log(self, index):
        path = self.folder / f"sshd{index}.log"
        return path.read_text() if path.exists() else ""

    def logins(self, index):
        """The sshd processes that serve connections."""
        children = psutil.Process(self.servers[index].pid).children(recursive=True)
        return [child for child in children if _is_sshd(child)]

    def write_ssh_config(self, path, first=""):
        """ssh takes the first value that it finds, so `first` overrides the rest."""
        hosts = [
            f"Host {n}\n HostName {a}" for n, a in zip(self.names, self.addresses, strict=True)
        ]
        identity = "" if "IdentityFile" in first else f" IdentityFile {self.key}\n"
        path.write_text(
            "\n".join(
                [first, *hosts, f"Host *\n{identity} UserKnownHostsFile {self.known_hosts}\n"]
            )
        )
        return path

    def _start_sshd(self, index, hidden, extra):
        cache = self.folder / f"cache{index}"
        cache.mkdir()
        variables = {
            "HALOGRAPH_CACHE": cache,
            "HALOGRAPH_MIRROR": "http://127.0.0.1:9",
            "NUMBA_CACHE_DIR": str(kernel_folders()[0].parent),
            TAG: self.tag,
            "HOME": cache,
        }
        options = [
            *extra,
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {self.key}.pub",
            f"TrustedUserCAKeys {self.authority}.pub",
            "Port 22\nPort 2222\nListenAddress 0.0.0.0\nPidFile none\nStrictModes no",
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM no",
            "SetEnv " + " ".join(f'"{name}={value}"' for name, value in variables.items()),
        ]
        config = self.folder / f"sshd{index}.conf"
        config.write_text("\n".join(options) + "\n")
        private = [*hidden, cache] if hidden else []
        mounts = [shlex.join(["mount", "-t", "tmpfs", "none", str(path)]) for path in private]
        sshd = shlex.join(
            [SSHD, "-D", "-f", str(config), "-E", str(self.folder / f"sshd{index}.log")]
        )
        script = " && ".join([*mounts, f"exec {sshd}"])
        return subprocess.Popen(
            [*self.network.enter(index), "unshare", "--mount", "sh", "-c", script]
        )


def _is_sshd(process):
    try:
        return process.name().startswith("sshd")
    except psutil.Error:
        return False
