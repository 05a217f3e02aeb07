"""The sandbox on a machine that withholds the rights to build it."""

import os
import shutil

import pytest

from launcher.base.cluster import ClusterSpec
from launcher.base.errors import LaunchError
from launcher.transports import sandbox
from launcher.transports.choose import make_transport


def test_namespaces_that_start_without_rights_are_blamed_on_apparmor(
    namespaces, tmp_path, monkeypatch
):
    """As for a user of Ubuntu 24.04: only a user namespace starts, and `ip` is refused in it."""
    scripts = {
        "unshare": '[ "$1" = --net ] && grep -q 4294967295 /proc/self/uid_map && exit 1\n'
        f'exec {shutil.which("unshare")} "$@"',
        "ip": "echo 'RTNETLINK answers: Operation not permitted' >&2; exit 2",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    (setting := tmp_path / "apparmor_restrict_unprivileged_userns").write_text("1\n")
    monkeypatch.setattr(sandbox, "_APPARMOR_SETTING", setting, raising=False)
    note = make_transport(ClusterSpec.sandbox(2, 1)).note
    assert "Operation not permitted; AppArmor" in note
    assert "plain loopback" in note
    with pytest.raises(LaunchError, match=rf"sysctl kernel\.{setting.name}=0"):
        make_transport(ClusterSpec.sandbox(2, 1, 10**8))
