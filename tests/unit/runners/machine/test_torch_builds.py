import re
import subprocess
import sys
from unittest.mock import Mock

import pytest
from support.nvidia_smi import stand_in
from support.shell import ROOT

from ae.hosts.gpu_checks import _check_server
from ae.hosts.install import common_torch
from runners.base.errors import UserError
from runners.machine import devices
from runners.machine.torch_builds import INDEX_VARIABLE, Gpu, advice, version_for, visible_gpus

V100, A100 = Gpu("V100", "580.95.05", "7.0"), Gpu("A100", "580.95.05", "8.0")
OLD_DRIVER, B200 = Gpu("A100", "579.1", "8.0"), Gpu("B200", "580.95.05", "10.0")


@pytest.mark.parametrize(
    ("build", "gpus", "expected"),
    [
        ("", [A100], ""),
        ("", [Gpu("T4", "580.1", "7.5")], ""),
        ("", [V100], "+cu126"),
        ("", [A100, V100], "+cu126"),
        ("", [OLD_DRIVER], "+cu126"),
        ("", [Gpu("A100", "550.1", "[N/A]")], "+cu126"),
        ("+cu126", [A100], "+cu126"),
        ("+cu126", [], "+cu126"),
        ("+cu126", [B200], ""),
        ("+cu132", [V100], "+cu126"),
        ("+cu129", [A100], "+cu129"),
        ("+cpu", [], "+cpu"),
        ("+cpu", [A100], ""),
        ("+cpu", [V100], "+cu126"),
    ],
)
def test_a_chosen_build_is_kept_unless_it_cannot_use_the_gpus(build, gpus, expected):
    assert version_for(f"2.13.0{build}", gpus) == f"2.13.0{expected}"


@pytest.mark.parametrize(
    ("cuda", "gpus", "words"),
    [
        ("13.0", [V100], "torch==2.13.0+cu126"),
        (None, [A100], "torch==2.13.0+cu130"),
        ("13.0", [A100], "should suit this GPU"),
        ("13.0", [Gpu("B200", "570.1", "10.0")], "Upgrade the driver to 580"),
        ("13.0", [Gpu("V100", "470.1")], "Upgrade the driver to 525"),
        ("13.0", [], "lists no GPU"),
    ],
)
def test_the_advice_names_the_fix(cuda, gpus, words):
    assert words in advice("2.13.0", cuda, gpus)


def test_a_later_release_is_given_only_builds_that_exist():
    assert version_for("2.16.0", [V100]) == "2.14.0+cu126"
    assert version_for("2.16.0+cpu", [A100]) == "2.16.0"
    assert common_torch("2.16.0+cpu", [A100, V100]) == "2.14.0"
    assert common_torch("2.13.0+cpu", [A100, V100]) == "2.13.0+cpu"
    assert re.search(r"torch==2.14.0\+cu126 .* on every host", advice("2.16.0", "13.2", [V100]))
    assert "--force-reinstall torch==2.16.0`" in advice("2.16.0+cpu", None, [A100])


def test_a_host_whose_driver_fails_does_not_train_on_its_cpu_unasked(tmp_path, monkeypatch):
    def fail(number):
        raise devices.UnusableGpuError("no driver")

    monkeypatch.setattr(devices, "claim_gpu", fail)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", stand_in(tmp_path))
    (tmp_path / "tools/nvidia-smi").write_text("#!/bin/sh\necho version mismatch; exit 18\n")
    with pytest.raises(UserError, match=r"nvidia-smi fails: version mismatch.* --device cpu"):
        devices.choose_device("auto", in_sandbox=False)
    assert devices.choose_device("cpu", in_sandbox=False).type == "cpu"

    server = Mock(gpus=[], **{"host.gpus": None, "agent.call.return_value": "version mismatch"})
    assert _check_server(Mock(is_remote=True), server, "auto", []).status == "problem"


@pytest.mark.parametrize(
    ("visible", "count"), [("1", 1), ("GPU-0", 1), ("", 0), ("-1", 0), ("NoDevFiles", 0)]
)
def test_hidden_gpus_do_not_count(tmp_path, monkeypatch, visible, count):
    monkeypatch.setenv("PATH", stand_in(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert visible_gpus() == [Gpu("Tesla V100-SXM2-32GB", "535.183.01", "7.0")] * count


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        (None, "torch==2.13.0+cu126 --extra-index-url file:///wheels/cu126"),
        ("2.13.0+cu132", ""),
        ("2.12.0+cu129", "torch==2.13.0+cu126 --extra-index-url file:///wheels/cu126"),
    ],
)
def test_the_scripts_install_the_build_for_a_v100_or_keep_the_users(tmp_path, installed, expected):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    if installed:
        folder = next(tmp_path.glob("env/lib/*/site-packages")) / f"torch-{installed}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: torch\nVersion: {installed}\n")
    env = {"PATH": stand_in(tmp_path), "HALOGRAPH_VENV": str(tmp_path / "env"), "root": str(ROOT)}
    argv = ["sh", "-euc", ". scripts/environment.sh; torch_build"]
    env[INDEX_VARIABLE] = "file:///wheels"
    assert subprocess.check_output(argv, cwd=ROOT, env=env, text=True).strip() == expected
