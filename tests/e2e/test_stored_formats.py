"""What a release wrote still opens. Never regenerate the files under stored/: add a folder."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.shell import record

STORED = Path(__file__).with_name("stored")
EXPECTED = json.loads((STORED / "format-1/expected.json").read_text())
"""What the release itself computed from its files."""


def test_a_sweep_of_format_1_is_reported(shell):
    shell.halograph("report", STORED / "format-1/sweep").succeeds()
    expected = (STORED / "format-1/AE2.txt").read_text().splitlines()[:7]
    assert (shell.folder / "AE2_results.log").read_text().splitlines()[:7] == expected


def test_a_checkpoint_of_format_1_is_resumed(warm):
    out = shutil.copytree(STORED / "format-1/run", warm.folder / "out")
    flags = "--dataset synthetic-arxiv:0.002 --n-hidden 2 --model deepgcn --method pipeline"
    assert (
        "Resuming from"
        in warm.halograph(f"train {flags} --n-epochs 5 --out out --resume").succeeds().output
    )
    assert record(out)["loss"][:2] == record(STORED / "format-1/run")["loss"]
    # The third follows from the weights and the history, and later ones from Adam's state too.
    assert record(out)["loss"] == pytest.approx(EXPECTED["resumed_losses"], abs=2e-6)


def test_a_run_of_a_users_model_of_format_1_still_predicts(warm):
    stored = STORED / "format-1/own-model"
    warm.halograph("predict --out out", stored).succeeds()
    assert record(warm.folder / "out")["test_accuracy"] == record(stored)["test_accuracy"] > 0
    logits = np.load(warm.folder / "out/logits.npy")[:3, :4]
    np.testing.assert_allclose(logits, EXPECTED["first_logits_of_own_model"], atol=1e-5)
    assert record(warm.folder / "out")["checksums"].keys() == {"logits.npy"}
