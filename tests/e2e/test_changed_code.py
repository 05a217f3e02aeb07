"""A sweep after an edit, from a copy of the code."""

import shutil

from support.shell import ROOT, record


def test_an_edit_to_a_method_runs_its_rows_again_and_no_others(shell, small_graph):
    copy, mine = shell.folder / "copy", shell.folder / "mine.py"
    for package in ("halograph", "ae", "launcher", "runners"):
        shutil.copytree(ROOT / package, copy / package)
    mine.write_text("from halograph import HaloMethod\nclass Mine(HaloMethod):\n    pass\n")
    methods = {"FB": "full-batch", "FLX": "flx", "mine": f"{mine}:Mine"}
    settings = {"dataset": str(small_graph), "n_epochs": 1, "no_eval": True}
    experiment = {"methods": methods, "settings": settings}
    shell.config(hosts=["sandbox"], gpus_per_server=1, experiments={"own": experiment})
    shell.halograph("run --experiments own --redo FLY").fails("'FB', 'FLX', 'mine'")
    assert not (shell.folder / "Logs").exists()
    shell.halograph("run --experiments own").succeeds()

    shell.env["PYTHONPATH"] = str(copy)
    for file in (mine, copy / "runners/methods/granndis/flx.py"):
        file.write_text(file.read_text() + "EDITED = True\n")
    second = shell.halograph("run --experiments own --verbose").succeeds()
    assert second.output.count("runs again, as its method's code changed") == 2
    assert "FB: skipped" in second.output
    ran = sorted((shell.folder / "Logs" / second.run_id).glob("own/*/*"))
    assert [folder.name for folder in ran] == ["FLX-0", "mine-0"]
    before, after = (record(f)["code"] for f in shell.folder.glob("Logs/*/own/*/FLX-0"))
    assert (before["core"] == after["core"], before["method"] == after["method"]) == (True, False)
