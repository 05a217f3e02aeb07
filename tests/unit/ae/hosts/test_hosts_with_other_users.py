"""Code and environments on a host that has other users, through an agent on this machine."""

import os
import sys
from pathlib import Path

import pytest
from support.shell import require

from ae.console.display import Display
from ae.hosts import site as sites
from ae.hosts.config import parse_config
from ae.hosts.doctor import examine
from ae.hosts.install import install
from ae.running.user_programs import run_script
from ae.tracking import registry
from launcher.base.errors import LaunchError
from launcher.transports.local import LocalTransport

STRANGER = 4242


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    (tmp_path / "cache").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HALOGRAPH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "home"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def open_host(**keys):
    config = parse_config({"hosts": ["node0"], "gpus_per_server": 1} | keys, Path.cwd())
    return sites.open_site(config, LocalTransport())


def open_to(others, path):
    require(os.geteuid() == 0, "needs root")
    if others == "everyone":
        path.chmod(0o777)
    elif others == "a group":
        os.chown(path, -1, STRANGER)
        path.chmod(0o775)
    else:
        os.chown(path, STRANGER, -1)


@pytest.fixture
def code(tmp_path, monkeypatch):
    """Sends a small checkout, whose own folder is open to all, and returns where it went."""
    (tmp_path / "checkout/ae").mkdir(parents=True)
    (tmp_path / "checkout/ae/module.py").write_text("ours")
    (tmp_path / "checkout").chmod(0o1777)
    monkeypatch.setattr(sites, "CODE_ROOT", tmp_path / "checkout")
    with open_host() as site:
        site.session.connect()

        def send():
            site.code_folders.clear()
            folder = Path(site.code(0))
            assert (folder / "ae/module.py").read_text() == "ours"
            return folder

        yield send


def test_a_copy_is_closed_to_others_and_compared_by_content(code, cache):
    copy = code()
    assert (copy.parent, copy.stat().st_mode & 0o77) == (cache / "code", 0)
    (copy / "ae/module.py").write_text("evil")
    assert code() == copy
    assert [path.name for path in copy.iterdir()] == ["ae"]


@pytest.mark.parametrize("others", ["everyone", "a group", "its owner"])
@pytest.mark.parametrize("part", ["ae/module.py", ".", "..", "../.."])
def test_a_copy_that_others_can_change_is_not_used(code, home, others, part):
    copy = code()
    copy.chmod(0o755)
    open_to(others, copy / part)
    assert code() == home / ".halograph/code" / copy.name


def test_a_link_of_another_user_is_not_followed(code, cache, home):
    require(os.geteuid() == 0, "needs root")
    cache.chmod(0o1777)
    (cache / "code").symlink_to(home)
    os.lchown(cache / "code", STRANGER, -1)
    assert code().parent == home / ".halograph/code"


def test_a_group_of_one_and_a_sticky_folder_are_no_danger(code, cache):
    require(os.geteuid() == 0, "root is the one user who is sure to have a group of its own")
    copy = code()
    for path in (copy.parent, copy, *copy.rglob("*")):
        path.chmod(0o775)
    cache.chmod(0o1777)
    assert code() == copy


def test_with_no_private_place_nothing_runs(code, cache, home):
    (home / ".halograph").mkdir()
    for folder in (cache, home / ".halograph"):
        folder.chmod(0o777)
    with pytest.raises(LaunchError, match=r"everyone can write .*\.halograph.* yours alone"):
        code()


def test_a_program_is_not_run_in_an_open_namesake_of_its_folder(tmp_path, cache, monkeypatch):
    (folder := tmp_path / "program").mkdir()
    (folder / "main.py").write_text("open('ran', 'w')")
    folder.chmod(0o777)
    monkeypatch.chdir(folder)
    with open_host() as site:
        site.session.connect()

        def launch():
            assert not run_script(site, ["python", "main.py"], tmp_path / "logs", False, Display())

        launch()
        (folder / "ran").unlink()  # The user's own folder is the user's own choice.
        monkeypatch.setattr("ae.running.user_programs.is_shared", lambda *_: False)
        launch()
        (ran,) = cache.glob("programs/*/ran")
        ran.unlink()
        ran.with_name("main.py").write_text("open('bad', 'w')")
        launch()
        assert ran.exists()


def test_runs_that_others_could_have_entered_are_not_listed(cache, tmp_path):
    registry.register("planted", "train", tmp_path)
    (cache / "runs").chmod(0o777)
    journal = registry.register("own", "train", tmp_path)
    assert registry.all_journals() == [journal]


def stand_in(path, python, **packages):
    """An interpreter that has these versions, and writes down what else it is asked."""
    path.parent.mkdir(parents=True, exist_ok=True)
    found = repr({"python": python} | packages).replace("'", '"').replace("None", "null")
    path.write_text(
        f"#!/bin/sh\nif [ $1 = -c ]; then echo '{found}'; else echo \"$*\" >> $0.log; fi\n"
    )
    path.chmod(0o755)
    return path


def python_findings(site, packages):
    return " ".join(
        f"{finding.status}: {finding}"
        for finding in examine(site, packages)
        if finding.check == "python"
    )


def test_an_installed_environment_that_others_can_change_is_not_run(cache):
    python = stand_in(cache / "venv/bin/python", "3.11.0")
    (planted := cache / "venv/lib/site-packages").mkdir(parents=True)
    with open_host() as site:
        assert python_findings(site, []) == f"ok: node0: {python}."
        planted.chmod(0o777)
        found = python_findings(site, [])
    assert f"ok: node0: {sys.executable}." in found
    assert f"is not used, because everyone can write {planted}" in found


def test_the_artifact_s_python_is_named_as_too_old_and_left_alone(tmp_path):
    python = stand_in(tmp_path / "env/bin/python", "3.10.14", numba=None)
    with open_host(env_loc=str(python)) as site:
        install(site, {"numba": "0.61.0"}, Display())
        assert "is Python 3.10.14; 3.11 is the oldest" in python_findings(site, ["numba"])
    assert not python.with_suffix(".log").exists()


@pytest.mark.parametrize("version", ["3.10.14", "3.12.1"])
def test_an_environment_is_made_only_from_a_python_that_is_new_enough(
    tmp_path, cache, capsys, version
):
    stand_in(cache / "venv/bin/python", "3.10.14", numba=None)
    base = stand_in(tmp_path / "bin/python3", version)
    with open_host(env={"PATH": str(base.parent)}) as site:
        install(site, {"numba": "0.61.0"}, Display())
    if version == "3.10.14":
        assert "node0 has no Python 3.11 or later" in capsys.readouterr().err
    else:
        assert base.with_suffix(".log").read_text() == f"-m venv {cache}/venv --clear\n"


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ({"torch": "2.9.1+cu126"}, "needs torch>=2.10 (before 2.10, a crafted model"),
        ({"numpy": "1.26.4"}, "pip install 'numpy>=2.0'"),
        ({"numba": "0.69.0rc1"}, "has numba 0.69.0rc1, but needs numba<0.69,>=0.61"),
        ({"torch": "2.10.0a0+git1", "pyarrow": "17.0.0"}, "ok: "),
    ],
)
def test_packages_outside_their_bounds_are_named(tmp_path, versions, expected):
    with open_host(env_loc=str(stand_in(tmp_path / "python", "3.11.0", **versions))) as site:
        assert expected in python_findings(site, list(versions))


def test_only_our_own_environment_is_upgraded(cache):
    python = stand_in(cache / "venv/bin/python", "3.11.0", numpy="1.26.4")
    for keys in ({"env_loc": str(python)}, {}):
        with open_host(**keys) as site:
            install(site, {"numpy": "2.4.0"}, Display())
    assert python.with_suffix(".log").read_text() == "-m pip install numpy==2.4.0\n"
