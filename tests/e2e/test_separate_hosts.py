"""Hosts that have no folder in common with each other or with the launcher, and detached runs."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pytest
from support.data import read_curves
from support.graphs import random_graph, write_npz
from support.lab import Lab
from support.shell import ROOT, record, tagged_processes, wait_until
from support.warm import WarmShell


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """The launcher's files, which the hosts cannot see."""
    return tmp_path_factory.mktemp("private")


@pytest.fixture(scope="module")
def lab(tmp_path_factory, private):
    code = [ROOT / package for package in ("halograph", "ae", "launcher", "runners")]
    with Lab(tmp_path_factory.mktemp("lab"), 2, hidden=[private, *code]) as lab:
        yield lab


@pytest.fixture
def laptop(lab, private):
    folder = Path(tempfile.mkdtemp(dir=private))
    with lab.shell(folder) as shell:
        shell.env["HALOGRAPH_CACHE"] = str(private / "cache")
        shell.config(hosts=["node0", "node1"], gpus_per_server=1)
        write_npz(folder / "graph.npz", random_graph(400, degree=0.8))
        yield shell


def test_the_main_job_sends_each_server_its_part_once_and_brings_results_back(
    lab, laptop, warm_sandboxes
):
    run = ("sh", ROOT / "run_ae.sh", "--n-epochs", "3", "--trials", "1", "--datasets", "graph.npz")
    assert "of data to node1" in laptop.start(*run).succeeds().output
    laptop.start("sh", ROOT / "parse_ae.sh", "--max-plots", "0").succeeds()
    assert "n/a" not in (laptop.folder / "AE1_results.log").read_text()
    for index in range(2):
        shards = lab.cache(index).glob("prepared/features-*")
        assert 200 < len({v for shard in shards for v in np.load(shard / "ids.npy")}) < 400
        assert not list(lab.cache(index).glob("out/*"))

    flags = "--dataset graph.npz --inductive --seed 7524 --n-epochs 3 --no-baselines"
    WarmShell(laptop.folder, warm_sandboxes).halograph(f"train {flags} --out alone").succeeds()
    fetched = next(laptop.folder.glob("Logs/*/AE2/*/FB-0"))
    np.testing.assert_allclose(
        np.load(fetched / "logits.npy"), np.load(laptop.folder / "alone/logits.npy"), atol=1e-3
    )
    names = ("model.pt", "predictions.csv", "timeline.json", "logs/rank-1.log")
    assert all((fetched / name).exists() for name in names)
    assert "Sent" not in laptop.halograph(f"train {flags} --config configs.py").succeeds().output
    laptop.assert_nothing_left()


def test_other_placements_get_the_rows_that_they_read(laptop):
    bulk = {"method": "bulk-sampling", "replication": 1, "batch_size": 50}
    experiment = {
        "settings": {"dataset": "graph.npz"},
        "methods": {"stages": "pipeline", "bulk": bulk},
    }
    laptop.config(hosts=["node0", "node1"], gpus_per_server=1, experiments={"own": experiment})
    laptop.halograph("run --experiments own --n-epochs 2").succeeds()
    assert [len(record(run)["loss"]) for run in laptop.folder.glob("Logs/*/own/*/*")] == [2, 2]


def test_a_killed_launcher_finds_the_checkpoints_that_stayed_on_the_host(lab, laptop):
    command = (
        "train --config configs.py --dataset graph.npz --checkpoint-every 5 --out out --n-epochs"
    )
    running = laptop.halograph(f"{command} 100000")
    running.wait_for("Epoch 10/")
    running.process.kill()
    laptop.assert_nothing_left()
    laptop.halograph(f"{command} 9").fails("Add --resume")
    last = int(max(lab.cache(0).glob("out/*/checkpoints/epoch-*.pt")).stem[-8:]) + 3
    assert "Resuming from" in laptop.halograph(f"{command} {last} --resume").succeeds().output
    assert len(record(laptop.folder / "out")["loss"]) == last


OWN_MODEL = """
from torch import nn

class Net(nn.Linear):
    def forward(self, x, blocks):
        return blocks[0].aggregate(super().forward(x))
"""


def test_a_model_s_file_and_its_trained_weights_reach_the_hosts(lab, laptop):
    (laptop.folder / "mine.py").write_text(OWN_MODEL)
    flags = "--dataset graph.npz --model mine.py:Net --n-layers 2 --n-epochs 2 --tensorboard"
    output = laptop.halograph(f"train --config configs.py {flags} --out run").succeeds().output
    assert "features only (no edges)" in output
    losses = record(laptop.folder / "run")["loss"]
    assert read_curves(laptop.folder / "run")["train/loss"] == ([1, 2], pytest.approx(losses))
    (laptop.folder / "mine.py").unlink()
    laptop.halograph("predict run --config configs.py --embeddings --out out").succeeds()
    trained, applied = (laptop.folder / name for name in ("run", "out"))
    assert (applied / "predictions.csv").read_text() == (trained / "predictions.csv").read_text()
    assert record(applied)["test_accuracy"] == record(trained)["test_accuracy"]
    assert np.load(applied / "embeddings.npy").shape == (400, 20)


def test_a_script_and_its_modules_are_sent(laptop):
    (laptop.folder / "helper.py").write_text("WORD = 'sent along'")
    (laptop.folder / "main.py").write_text("import helper; print(helper.WORD)")
    assert laptop.halograph("launch -- python main.py").succeeds().output.count("sent along") == 2


def test_a_detached_sweep_survives_a_closed_laptop(lab, laptop):
    laptop.start_cold()  # It must outlast the logins.
    flags = "--experiments AE2 --datasets graph.npz --n-epochs 40 --trials 1 --stall-timeout 3"
    run_id = laptop.halograph(f"run {flags} --detach").succeeds().run_id
    lab.network.configure(None, "ip", ["address flush dev switch"])
    try:
        wait_until(lambda: not lab.logins(0) and not lab.logins(1), what="the logins to end")
        assert tagged_processes(laptop.tag)
        laptop.assert_nothing_left(120)
    finally:
        lab.network.configure(
            None, "ip", [f"address add {lab.network.address(None)}/24 dev switch"]
        )
    laptop.start("sh", ROOT / "parse_ae.sh", "--max-plots", "0").succeeds()
    assert "n/a" not in (laptop.folder / "AE2_results.log").read_text()
    assert " ok " in laptop.halograph("status", run_id).succeeds().output
    assert "All runs finished" in laptop.halograph("logs", run_id).succeeds().output
    assert not list(lab.cache(0).glob("detached/*"))


@pytest.mark.parametrize("cluster", ["--config configs.py", "--servers 2"])
def test_a_detached_run_is_followed_and_stopped_by_id(laptop, cluster):
    started = laptop.halograph(
        f"train {cluster} --dataset graph.npz --method flx --n-epochs 100000 --out out --detach"
    )
    run_id = started.succeeds().run_id
    following = laptop.halograph("logs -f", run_id)
    following.wait_for("Epoch 10/")
    assert re.search(f"{run_id} +train +running", laptop.halograph("status").succeeds().output)
    laptop.halograph("stop", run_id[-4:]).succeeds()
    following.fails("Stopped")
    assert record(laptop.folder / "out")["status"] == "stopped"
    laptop.assert_nothing_left()
    laptop.halograph("stop nothing").fails("No run has an id like 'nothing'")


def test_a_detached_resume_that_the_ranks_refuse_puts_the_finished_run_back(laptop):
    def contents():
        return {path: path.is_dir() or path.read_bytes() for path in laptop.folder.glob("out/**/*")}

    flags = "--config configs.py --dataset graph.npz --method flx --checkpoint-every 2 --out out"
    flags += " --no-baselines"
    laptop.halograph(f"train {flags} --n-epochs 2").succeeds()
    before = contents()
    again = laptop.halograph(f"train {flags} --n-epochs 4 --resume --detach --device-memory 1kB")
    laptop.halograph("logs -f", again.succeeds().run_id).fails("of memory", "is as it was")
    assert contents() == before
