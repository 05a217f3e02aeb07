"""The commit that records name."""

import subprocess

from ae.hosts import site
from ae.hosts.config import default_config


def test_only_an_edit_outside_the_config_marks_the_commit(tmp_path, monkeypatch):
    def commit():
        return site.Site(default_config(), None, None).commit

    monkeypatch.setattr(site, "CODE_ROOT", tmp_path)
    for name in ("configs.py", "code.py"):
        (tmp_path / name).write_text("")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in ("init", "add .", "commit -m."):
        subprocess.run([*git, *command.split()], cwd=tmp_path, check=True, capture_output=True)
    clean = commit()
    (tmp_path / "configs.py").write_text("edited")
    assert commit() == clean and len(clean) == 12
    (tmp_path / "code.py").write_text("edited")
    assert commit() == f"{clean}-dirty"
