"""`halograph train`, as a user runs it."""

import csv
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from support.graphs import random_graph, write_reddit
from support.reference import Reference, whole_edges
from support.shell import HALOGRAPH, record

from runners.settings.spec import make_spec


def test_the_files_of_a_run_agree_with_each_other_and_with_pyg(shell):
    toy = random_graph(300)
    write_reddit(shell.folder / "my graph", toy)
    flags = "--servers 2 --workers 2 --method flx --n-epochs 12 --log-every 5 --out out"
    shell.halograph(f"train {flags} --dataset", "my graph").succeeds()
    out = shell.folder / "out"
    result, logits = record(out), np.load(out / "logits.npy")
    assert (result["format_version"], result["status"], result["spec"]["flexible_hop"]) == (
        2,
        "ok",
        3,
    )
    for key in (
        "loss",
        "epoch_seconds",
        "comm_seconds",
        "inter_server_bytes",
        "intra_server_bytes",
    ):
        assert len(result[key]) == 12
        assert min(result[key]) > 0
    assert len(result["peak_memory_bytes"]) == 4
    assert result["val_epochs"] == [5, 10, 12]
    assert result["val_accuracy"] == max(result["val_accuracies"])

    model = Reference(make_spec(dataset="g"), 20, 3).eval()
    model.load_state_dict(torch.load(out / "model.pt"))
    expected = model(torch.tensor(toy.features), whole_edges(toy.sources, toy.targets, 300))
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-4)
    correct = logits.argmax(1) == toy.labels
    assert result["val_accuracy"] == correct[toy.split == 2].mean()
    assert result["test_accuracy"] == correct[toy.split == 3].mean()
    with (out / "predictions.csv").open() as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "split", "label", "prediction", "confidence"]
    names = np.array(["", "train", "val", "test"])[toy.split]
    columns = np.c_[np.arange(300), names, toy.labels, logits.argmax(1)]
    assert [row[:4] for row in rows] == columns.tolist()
    assert [float(row[4]) for row in rows] == pytest.approx(
        expected.softmax(1).amax(1).tolist(), abs=1e-4
    )

    before = (out / "result.json").read_bytes()
    shell.halograph(f"train {flags} --dataset", "my graph").fails("already holds results", "--out")
    assert (out / "result.json").read_bytes() == before
    shell.assert_nothing_left()


def test_more_vertices_than_one_block_of_predictions(warm):
    toy = random_graph(100_050, num_features=3)
    write_reddit(warm.folder / "g", toy)
    warm.halograph(
        "train --dataset g --workers 3 --n-epochs 0 --n-hidden 4 --no-baselines --out out"
    ).succeeds()
    model = Reference(make_spec(dataset="g", n_hidden=4), 3, 3).eval()
    model.load_state_dict(torch.load(warm.folder / "out/model.pt"))
    expected = model(torch.tensor(toy.features), whole_edges(toy.sources, toy.targets, 100_050))
    np.testing.assert_allclose(
        np.load(warm.folder / "out/logits.npy"), expected.detach(), atol=1e-2
    )
    assert record(warm.folder / "out")["loss"] == []


def test_counted_bytes_agree_with_the_kernel(shell, namespaces):
    flags = "--servers 2 --workers 2 --link 200mbit --n-epochs 4 --no-eval --dtype bfloat16"
    flags += " --method full-batch"
    shell.halograph(f"train --dataset synthetic-arxiv:0.1 {flags} --out out").succeeds()
    result = record(shell.folder / "out")
    assert result["link_bytes"] == pytest.approx(result["inter_server_bytes"], rel=0.05)
    assert result["environment"]["link_bits_per_second"] == 2e8
    assert result["loss"][-1] < result["loss"][0]
    assert not (shell.folder / "out/logits.npy").exists()


def test_counted_bytes_agree_with_the_kernel_in_the_partitioned_mode(warm, namespaces):
    flags = "--servers 2 --workers 2 --n-epochs 2 --no-eval --method bulk-sampling --replication 1"
    warm.halograph(
        f"train --dataset synthetic-arxiv:0.1 {flags} --fanout 5,5,5 --out out"
    ).succeeds()
    result = record(warm.folder / "out")
    assert result["link_bytes"] == pytest.approx(result["inter_server_bytes"], rel=0.05)
    assert {"sampling", "fetching", "training"} <= result["phase_seconds"].keys()


@pytest.mark.parametrize(
    ("flags", "choices"),
    [
        ("--method pipeline --stages 4", "at most the 3 convolutions. Choose from: 1, 2."),
        ("--method bulk-sampling --replication 4", "Choose from: 1, 2."),
        ("--method vertex-cut --policy xyz", "nor FILE:NAME. Choose from: cvc, hvc, iec, oec"),
    ],
)
def test_a_misfit_is_refused_before_any_login(shell, flags, choices):
    shell.config(hosts=["127.0.0.1:9"] * 2, gpus_per_server=2)
    shell.halograph(f"train --config configs.py --dataset cora {flags}").fails(choices)


def test_gcn_reaches_its_known_accuracy_on_cora(warm, real_data):
    flags = "--model gcn --n-layers 2 --n-linear 0 --n-hidden 16 --norm none --weight-decay 5e-4"
    warm.halograph(
        f"train --dataset cora {flags} --servers 2 --out out --dataset-path", real_data
    ).succeeds()
    assert record(warm.folder / "out")["test_accuracy"] > 0.78


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--dataset corra", ["corra", "Did you mean 'cora'"]),
        ("--dataset missing/graph.npz", ["missing/graph.npz", "existing path"]),
        ("--dataset notes", ["notes", "not in a format"]),
        ("--dataset reddit", ["Cannot download", "HALOGRAPH_MIRROR"]),
        ("--dataset g --n-epoch 3", ["--n-epochs"]),
        ("--dataset g --dropout 2", ["--dropout 2.0 is not valid"]),
        ("--dataset g --link fast", ["such as 100mbit"]),
        ("--dataset g --config none.py", ["Cannot read the config none.py"]),
        ("--dataset g --config notes.txt", ["notes.txt, line 1"]),
        ("--dataset g --config notes.txt --servers 2", ["leave out --servers"]),
        ("--dataset synthetic-arxiv:0.002 --out notes.txt/out", ["notes.txt", "Not a directory"]),
    ],
)
def test_bad_input_gets_a_clear_error(warm, flags, words):
    for name in ("notes", "notes.txt"):
        (warm.folder / name).write_text("not a graph at all")
    warm.halograph(f"train {flags}").fails(*words)


def test_a_non_finite_loss_fails_the_run_and_the_folder_can_be_used_again(warm, small_graph):
    command = "train --servers 2 --method flx --norm none --n-epochs 9 --out out --retries 2"
    command += " --dataset"
    failed = warm.halograph(command, small_graph, "--lr", "1e30").fails(
        "loss is not finite", "--lr"
    )
    assert "Trying again" not in failed.output
    assert record(warm.folder / "out")["status"] == "failed"
    (warm.folder / "out/logs/notes.txt").touch()
    warm.halograph(command, small_graph).succeeds()
    assert (warm.folder / "out/logs/notes.txt").exists()
    assert "not finite" in "".join(map(Path.read_text, warm.folder.glob("out/attempt-1/logs/*")))
    assert record(warm.folder / "out/attempt-1")["status"] == "failed"


def test_without_namespaces_it_says_so_and_refuses_a_link(shell, small_graph):
    tools = shell.folder / "tools"
    tools.mkdir()
    (tools / "unshare").write_text("#!/bin/sh\necho 'unshare: Operation not permitted'; exit 1\n")
    (tools / "unshare").chmod(0o755)
    env = {"PATH": f"{tools}:{os.environ['PATH']}"}
    shell.start_cold()
    command = "train --servers 2 --method flx --n-epochs 1 --no-baselines --out out --dataset"
    shell.halograph(command, small_graph, "--link", "1gbit", env=env).fails("cannot be shaped")
    assert "plain loopback" in shell.halograph(command, small_graph, env=env).succeeds().output
    result = record(shell.folder / "out")
    assert (result["environment"]["cluster"], result["link_bytes"]) == ("loopback", None)


def test_a_terminal_gets_a_live_bar_in_place_of_lines(shell, small_graph):
    ours, theirs = pty.openpty()
    argv = [*HALOGRAPH, "train", "--dataset", small_graph, "--n-epochs", "30"]
    env = os.environ | shell.env | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(argv, stdout=theirs, stderr=theirs, cwd=shell.folder, env=env) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
    assert process.returncode == 0
    assert b"100%" in shown
    assert b"Epoch 10/30" not in shown


def test_the_import_that_served_the_data_serves_every_rank(shell, small_graph):
    command = "train --servers 2 --method flx --n-epochs 1 --out out --dataset"
    shell.halograph(command, small_graph, env={"PYTHONPROFILEIMPORTTIME": "1"}).succeeds()
    logs = [(shell.folder / f"out/logs/rank-{rank}.log").read_text() for rank in range(2)]
    assert "import time" in logs[0]  # Imports are listed. The other rank may have made none.
    for log in logs:
        assert "runners.worker" not in log
        assert "click" not in log


def test_the_launching_side_never_imports_torch(shell):
    modules = "halograph.cli, ae.reporting.report, ae.coordinator, runners.__main__"
    modules += ", runners.datasets.prepare"
    shell.start(
        sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"
    ).succeeds()
