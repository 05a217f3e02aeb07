"""Which config a command reads if no flag names one."""

import shutil

import pytest
from support.shell import ROOT

from ae.hosts.config import default_config
from ae.hosts.finding_config import find_config
from runners.base.errors import UserError


def write(path, *hosts):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"global_configs = {{'hosts': {list(hosts)}}}")


def hosts():
    return [host.name for host in find_config().cluster.hosts]


@pytest.mark.parametrize("from_elsewhere", [False, True])
def test_the_artifacts_file_is_used_unless_the_two_disagree(tmp_path, monkeypatch, from_elsewhere):
    monkeypatch.chdir(tmp_path)
    assert find_config() == default_config()
    if from_elsewhere:
        monkeypatch.chdir(tmp_path.parent)
        monkeypatch.setenv("HALOGRAPH_CONFIG", str(tmp_path))
    write(tmp_path / "AE/configs.py", "a", "b")
    assert hosts() == ["a", "b"]
    shutil.copy(ROOT / "configs.py", tmp_path)
    assert hosts() == ["a", "b"]
    write(tmp_path / "configs.py", "a", "b")
    assert hosts() == ["a", "b"]
    write(tmp_path / "configs.py", "c")
    with pytest.raises(
        UserError, match=r"AE/configs\.py and .*configs\.py disagree on hosts.*--config"
    ):
        find_config()
    monkeypatch.setenv("HALOGRAPH_CONFIG", str(tmp_path / "configs.py"))
    assert hosts() == ["c"]


def test_an_edit_that_restates_a_default_can_disagree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "AE").mkdir()
    for name, workers in {"configs.py": 2, "AE/configs.py": 1}.items():
        keys = {"hosts": ["sandbox", "sandbox"], "gpus_per_server": workers}
        (tmp_path / name).write_text(f"global_configs = {keys}")
    with pytest.raises(UserError, match="disagree on gpus_per_server"):
        find_config()
