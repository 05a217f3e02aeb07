"""Users' methods, and those on the same interface, on several workers."""

import json

from support.shell import ROOT

# One start of the workers serves all of these.
SCRIPT = """
import json, sys
from pathlib import Path
from runners.base.errors import UserError
from runners.comm.rendezvous import join, leave
from runners.formats.job import Job
from runners.formats.records import RunFiles
from runners.settings.spec import make_spec
from runners.training.setup import set_up_trainer
from runners.worker import make_context

seating = join("", "cpu")

def losses(out, **settings):
    spec = make_spec(dataset=sys.argv[1], threads=1, n_hidden=8, checkpoint_every=1, **settings)
    trainer = set_up_trainer(make_context(Job(spec=spec), *seating), RunFiles(Path(out)))
    trainer.resume()
    trainer.train()
    return trainer.record.loss

found = {}
for name, case in json.loads(sys.argv[2]).items():
    try:
        losses(name, n_epochs=2, **case)
        found[name] = [losses(out, n_epochs=5, **case) for out in (name, name + "-whole")]
    except UserError as error:
        found[name] = str(error)
if seating[0].rank == 0:
    Path("found.json").write_text(json.dumps(found))
leave()
"""
FAULTY = """import time
from halograph import HaloMethod

class Disagrees(HaloMethod):
    def set_up(self):
        self.worker.halo.only(lambda ids, _: ids % 2 == self.worker.rank)

class Drifts(HaloMethod):
    def sum_gradients(self, gradients):
        pass

class Hangs(HaloMethod):
    def exchange_gradients(self, layer, gradients):
        while self.worker.rank == 1:
            pass
        return super().exchange_gradients(layer, gradients)

class Crashes(HaloMethod):
    def exchange_rows(self, layer, rows):
        assert self.worker.rank == 0 or self.epoch < 1
        return super().exchange_rows(layer, rows)

class Lies(HaloMethod):
    exact = True

    def exchange_rows(self, layer, rows):
        return super().exchange_rows(layer, rows) * 0.999

class Direct(HaloMethod):
    def sum_gradients(self, gradients):
        import torch
        torch.distributed.all_reduce(gradients)

class Gathers(HaloMethod):
    def sum_gradients(self, gradients):
        gradients.copy_(sum(self.worker.all_gather(gradients)))
"""
CLUSTER = "--servers 2 --workers 1 --n-hidden 8 --dataset"


def test_stale_rows_survive_a_resume_and_workers_that_disagree_are_stopped(shell, small_graph):
    (shell.folder / "script.py").write_text(SCRIPT)
    (shell.folder / "faulty.py").write_text(FAULTY)
    cases = {
        "pipegcn": {"method": "pipegcn", "smoothing": 0.5},
        "bns": {"method": "bns", "boundary_rate": 0.5},
        "example": {"method": f"{ROOT}/examples/own_method.py:PeriodicRefresh", "refresh_every": 3},
        **{
            name: {"method": f"faulty.py:{name}"}
            for name in ("Disagrees", "Drifts", "Direct", "Gathers")
        },
        "plain": {"method": "full-batch"},
        "rounded": {"method": "bns", "gradient_wire": "int8"},
        "refused": {"method": "faulty.py:Gathers", "gradient_wire": "int8"},
    }
    launch = "launch --servers 2 --workers 1 -- python script.py"
    shell.halograph(launch, small_graph, json.dumps(cases)).succeeds()
    found = json.loads((shell.folder / "found.json").read_text())
    for name in ("pipegcn", "bns", "example", "rounded"):
        resumed, whole = found[name]
        assert resumed == whole and len(whole) == 5
    assert "faulty.py, line 6: the function given to only() kept other rows" in found["Disagrees"]
    assert found["Gathers"] == found["plain"]
    assert "--gradient-wire has no effect on faulty.py:Gathers" in found["refused"]
    assert "faulty.py, line 32: a method cannot use torch.distributed" in found["Direct"]
    assert "drifted apart" in found["Drifts"]


def test_a_crash_and_a_hang_are_named_and_leave_nothing(shell, small_graph):
    (shell.folder / "faulty.py").write_text(FAULTY)
    train = f"train {CLUSTER} {small_graph} --method faulty.py:"
    shell.halograph(f"{train}Crashes").fails("faulty.py, line 20: AssertionError", "Rank 1")
    hung = shell.halograph(f"{train}Hangs --stall-timeout 4")
    hung.fails("faulty.py, line 1", "the method hangs", "Rank 1")
    shell.assert_nothing_left()


def test_verify_finds_out_a_method_that_claims_to_be_exact(warm, small_graph):
    (warm.folder / "faulty.py").write_text(FAULTY)
    verify = f"verify {CLUSTER} {small_graph} --steps 1 --method faulty.py:Lies"
    warm.halograph(verify).fails("should be exact", "remove its `exact = True`")
