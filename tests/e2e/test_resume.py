"""Checkpoints, retries, and several sweeps at once."""

import os
import random
import shutil
import signal
import sys
import time

import torch
from support.shell import rank_pid, record, wait_until

TRAIN = "train --servers 2 --method cob --fanout 2 --epoch-iter 2 --log-every 7 --no-baselines"


def uninterrupted(warm, graph, num_epochs):
    warm.halograph(f"{TRAIN} --n-epochs {num_epochs} --out whole --dataset", graph).succeeds()
    return warm.folder / "whole"


def assert_same_run(folder, other):
    ours, theirs = record(folder), record(other)
    for key in ("loss", "val_epochs", "val_accuracies", "test_accuracy"):
        assert ours[key] == theirs[key]
    torch.testing.assert_close(
        torch.load(folder / "model.pt"), torch.load(other / "model.pt"), atol=0, rtol=0
    )


def newest(out):
    return max(out.glob("checkpoints/epoch-*.pt"), default=None)


def test_kills_at_any_moment_and_a_damaged_checkpoint_change_nothing(shell, warm, small_graph):
    out, moments = shell.folder / "out", random.Random(0)
    command = f"{TRAIN} --checkpoint-every 1 --out out --resume --dataset"
    for victim in ("launcher", "writer", "worker"):
        before, running = newest(out), shell.halograph(command, small_graph, "--n-epochs", 10**5)
        wait_until(
            lambda before=before: newest(out) != before and len(list(out.glob("*/epoch-*.pt"))) > 1
        )
        time.sleep(moments.uniform(0, 0.1))
        if victim == "writer":
            catch_while_writing(rank_pid(out / "logs", 0), out / "checkpoints")
        else:
            pid = running.process.pid if victim == "launcher" else rank_pid(out / "logs", 1)
            os.kill(pid, signal.SIGKILL)
        running.fails()
        shell.assert_nothing_left()

    shell.halograph(f"{TRAIN} --out out --dataset", small_graph).fails("Add --resume")
    warm.halograph(command, small_graph, "--lr", "0.5").fails("was made with --lr 0.01, not 0.5")
    damaged = bytearray(newest(out).read_bytes())
    damaged[len(damaged) // 2] ^= 1
    name = newest(out).name
    newest(out).write_bytes(damaged)
    last = int(newest(out).stem[-8:]) + 15
    output = warm.halograph(command, small_graph, "--n-epochs", last).succeeds().output
    assert f"Checkpoint {name} is damaged" in output
    assert "Resuming from epoch-" in output
    assert_same_run(out, uninterrupted(warm, small_graph, last))
    assert not list(out.glob("checkpoints/.*"))


def catch_while_writing(pid, folder):
    """Freeze the process until it is seen with a checkpoint half written, and kill it then."""
    known = set(folder.glob(".*.partial"))
    while True:
        if set(folder.glob(".*.partial")) - known:
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.02)
            if set(folder.glob(".*.partial")) - known:
                return os.kill(pid, signal.SIGKILL)
            os.kill(pid, signal.SIGCONT)


def test_a_pipeline_resumes_with_its_history(warm, small_graph):
    flags = "--method pipeline --servers 2 --history-every 4 --historical-gradients --log-every 3"
    command = f"train {flags} --checkpoint-every 6 --dataset {small_graph} --no-baselines"
    command += " --n-epochs"
    warm.halograph(f"{command} 12 --out whole").succeeds()
    shutil.copytree(warm.folder / "whole/checkpoints", warm.folder / "out/checkpoints")
    newest(warm.folder / "out").unlink()
    assert "epoch-00000006" in warm.halograph(f"{command} 12 --out out --resume").succeeds().output
    assert_same_run(warm.folder / "out", warm.folder / "whole")


def test_a_refused_resume_leaves_the_finished_run_as_it_was(shell, warm, small_graph):
    def contents():
        return {path: path.is_dir() or path.read_bytes() for path in shell.folder.glob("out/**/*")}

    flags = f"--dataset {small_graph} --n-layers 2 --checkpoint-every 4 --out out --n-epochs"
    warm.halograph(f"train {flags} 4").succeeds()
    before = contents()
    warm.halograph(f"train {flags} 2 --resume").fails("raise --n-epochs", "is as it was")
    given = "n_layers=2, checkpoint_every=4, out='out', resume=True, device_memory='1kB'"
    script = f"import halograph; halograph.train('{small_graph}', n_epochs=8, {given})"
    script = f"try: exec({script!r})\nexcept Exception as error: exit(f'Raised: {{error}}'[:400])"
    assert (
        "of memory" in shell.start(sys.executable, "-c", script).fails().output.split("Raised")[1]
    )
    shell.start(sys.executable, "-m", "runners", *f"{flags} 2 --resume".split()).fails(
        "raise --n-epochs"
    )
    assert contents() == before
    assert "is now in" in warm.halograph(f"train {flags} 5 --resume").succeeds().output
    assert len(record(shell.folder / "out/attempt-1")["loss"]) == 4


def test_retries_resume_after_a_lost_host(lab, lab_shell, warm, small_graph):
    lab_shell.config(hosts=["node0", "node1"], gpus_per_server=1)
    command = TRAIN.replace("--servers 2", "--config configs.py")
    running = lab_shell.halograph(
        f"{command} --n-epochs 60 --checkpoint-every 5 --retries 1 --out out --dataset",
        small_graph,
    )
    wait_until(lambda: newest(lab_shell.folder / "out"))
    for login in lab.logins(1):
        login.kill()
    assert "Lost node1" in running.succeeds().output
    assert "Resuming from epoch-" in running.output
    assert_same_run(lab_shell.folder / "out", uninterrupted(warm, small_graph, 60))


def test_sweeps_share_hosts_and_a_cache_and_stop_alone(lab_shell):
    lab_shell.config(hosts=["node0", "node1"], gpus_per_server=1)
    command = (
        "run --experiments AE2 --trials 1 --verbose "
        "--datasets synthetic-arxiv:0.004 --checkpoint-every 10 --n-epochs"
    )
    endless = lab_shell.halograph(f"{command} 100000 --logs c")
    first, second = (lab_shell.halograph(f"{command} 40 --logs {logs}") for logs in "ab")
    endless.wait_for("Epoch 10/")
    assert first.process.poll() is None
    assert "has stopped" in lab_shell.halograph("stop", endless.run_id).succeeds().output
    endless.fails("Stopped")
    first.succeeds()
    second.succeeds()
    for row in ("FB-0", "EAS-0"):
        assert_same_run(*(next(lab_shell.folder.glob(f"{logs}/*/AE2/*/{row}")) for logs in "ab"))
    assert record(next(lab_shell.folder.glob("c/*/AE2/*/FB-0")))["status"] == "stopped"

    again = lab_shell.halograph(f"{command} 100000 --logs c")
    again.wait_for("Resuming from epoch-")
    again.process.terminate()
    again.fails("Stopped")
    lab_shell.assert_nothing_left()
