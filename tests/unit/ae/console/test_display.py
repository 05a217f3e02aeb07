"""What `halograph run` prints with its defaults. The runs are made up."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from click.testing import CliRunner
from support.logs import made_up

from ae.console.display import Display
from ae.hosts.staging import Staged
from ae.reporting.report import make_report
from ae.running import queues, sweep
from ae.tables import notes
from halograph.actions import starting
from halograph.commands import sweeps
from runners.formats.job import PreparedData
from runners.formats.records import RunFiles
from runners.machine.disturbance import warning

EPOCH = {"kind": "epoch", "epoch": 1, "num_epochs": 9, "milestone": True, "val_score": None}
EPOCH |= {"seconds": 1, "comm_seconds": 1, "loss": 1}
EVIDENCE = {"reasons": ["On a, other processes took 83% of the processor time that the run needs."]}
CHOSEN = {"settings": {"method": "flx", "flexible_hop": 2}, "is_exact": True, "replication": 1}
CHOSEN |= {"inter_server_bytes": 0, "memory_bytes": [], "memory_share": 0}
SANDBOX = {"cluster": "sandbox", "hosts": ["a", "b"], "workers": [2, 2]}
SANDBOX |= {"link_bits_per_second": 10**8}


class MadeUpRuns:
    """Stands in for the cluster. With `is_troubled`, all runs are disturbed, and EAS warns."""

    def __init__(self, monkeypatch):
        self.is_troubled, self.log = False, []
        data = PreparedData.model_construct(split="split")
        staged = Staged.model_construct(data=(data,), workers=(2, 2), seconds=0)
        monkeypatch.setattr(sweep, "Stager", lambda *_: SimpleNamespace(stage=lambda *_: staged))
        for module in (sweep, starting):
            monkeypatch.setattr(module, "site_on", lambda site, _: nullcontext(site))
        monkeypatch.setattr(starting, "open_site", self._open)
        monkeypatch.setattr(starting, "require_health", Mock())
        journal = Mock(append=self.log.append, recording_errors=nullcontext)
        monkeypatch.setattr(starting, "register", lambda *_: journal)
        monkeypatch.setattr(sweeps, "examine_files", lambda *_: [])
        monkeypatch.setattr(queues, "execute", self._execute)

    def run(self, *flags):
        result = CliRunner().invoke(sweeps.run, ["--repeat-disturbed", "0", *flags])
        assert result.exit_code == 0, result.exception
        return result.output

    @contextmanager
    def _open(self, config):
        session = SimpleNamespace(workers=(2, 2), transport=SimpleNamespace(link=10**8))
        yield SimpleNamespace(
            config=config, session=session, conditions=lambda: SANDBOX, has_usable_gpus=False
        )

    def _execute(self, site, queued, display):
        spec = queued.spec
        seconds = (0.6 if spec.method == "full-batch" else 0.2) + spec.seed % 10 / 100
        accuracy = None if spec.no_eval else 0.8 + spec.seed % 10 / 1000
        record = made_up(seconds, accuracy, environment=SANDBOX, method=spec.method, seed=spec.seed)
        record.approximate = spec.method in ("cob", "eas")
        if spec.method == "auto":
            record.plan = {"chosen": CHOSEN, "reason": "It is the fastest."}
        display.show(EPOCH)
        if self.is_troubled:
            record.disturbed, record.disturbance = True, EVIDENCE
            record.warnings = ["It gives one answer."] * (spec.method == "eas")
            for text in (warning(EVIDENCE), "Only said aloud.", *record.warnings):
                display.show({"kind": "note", "text": f"Warning: {text}"})
        queued.out.mkdir(parents=True)
        record.write(RunFiles(queued.out).result)
        return record


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return MadeUpRuns(monkeypatch)


@pytest.mark.parametrize("is_troubled", [False, True])
def test_the_default_sweep_is_brief_and_loses_no_warning(cluster, tmp_path, is_troubled):
    cluster.is_troubled = is_troubled
    output = cluster.run()
    lines = output.splitlines()
    assert len(lines) <= 120
    assert max(map(len, lines)) <= 120
    tables = [block for block in output.split("\n\n") if "+---" in block]
    assert len(tables) == 4
    assert all(len(table.rpartition("-+\n")[2].splitlines()) <= 3 for table in tables)
    assert sum(line.startswith("[") and line[1].isdigit() for line in lines) == 21
    assert "Epoch 1/9" not in output and any("Epoch 1/9" in line for line in cluster.log)
    assert "Epoch (ms)" in output and "(sec)" not in output
    assert [output.count(words) for words in ("Cluster: ", "Device: ", "Unit: per")] == [1, 1, 1]
    if not is_troubled:
        assert "Verdicts: holds: 12." in output and "Warning" not in output
        return
    unwrapped = " ".join(output.split())
    assert unwrapped.count("Only said aloud.") == unwrapped.count("other processes took 83%") == 1
    assert output.count("! disturbed") == 17
    for group in (g for groups in make_report(tmp_path / "Logs").groups.values() for g in groups):
        caveats = list(notes.caveats(group))
        assert caveats and all(caveat in unwrapped for caveat in caveats)
    assert "  halograph run --repeat-disturbed 0 --experiments AE1 --trials 5 --fresh" in lines


def test_verbose_prints_each_run_and_its_epochs(cluster):
    output = cluster.run("--verbose", "--experiments", "AE2", "--trials", "1")
    assert output.count("Epoch 1/9") == output.count("Done, ") == 6


def test_a_dataset_is_described_once_but_for_what_another_seed_changes():
    lines = []
    display = Display(lines.append)
    for split in ("6 train", "6 train", "7 train"):
        display.show({"kind": "dataset", "text": f"Dataset g\n  3 classes\n  {split}"})
    assert lines == ["Dataset g\n  3 classes\n  6 train", "Dataset g\n  7 train"]
