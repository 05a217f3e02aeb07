"""What a release wrote still opens. Never regenerate the files under stored/: add a folder."""

import shutil
from pathlib import Path

from support.shell import record

STORED = Path(__file__).with_name("stored")


def test_a_sweep_of_format_1_is_reported(shell):
    shell.halograph("report", STORED / "format-1/sweep").succeeds()
    expected = (STORED / "format-1/AE2.txt").read_text().splitlines()[:7]
    assert (shell.folder / "AE2_results.log").read_text().splitlines()[:7] == expected


def test_a_checkpoint_of_format_1_is_resumed(shell):
    out = shutil.copytree(STORED / "format-1/run", shell.folder / "out")
    flags = "--dataset synthetic-arxiv:0.002 --n-hidden 2 --model deepgcn --method pipeline"
    assert (
        "Resuming from"
        in shell.halograph(f"train {flags} --n-epochs 3 --out out --resume").succeeds().output
    )
    assert record(out)["loss"][:2] == record(STORED / "format-1/run")["loss"]
    assert len(record(out)["loss"]) == 3


def test_a_run_of_a_users_model_of_format_1_still_predicts(shell):
    stored = STORED / "format-1/own-model"
    shell.halograph("predict --out out", stored).succeeds()
    assert record(shell.folder / "out")["test_accuracy"] == record(stored)["test_accuracy"] > 0
