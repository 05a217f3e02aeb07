"""A user's method: its options, its checkpoints, and what its mistakes are answered with."""

import shlex
import textwrap
from pathlib import Path

import click
import pytest
from support.alone import make_trainer
from support.shell import ROOT

from ae.experiments.catalog import ClusterShape
from ae.experiments.grids import user_experiment
from ae.experiments.run_specs import plan_runs
from ae.hosts.config import load_config
from runners.base.errors import UserError
from runners.settings.flags import TrainingCommand, as_flags, spec_flags
from runners.settings.spec import make_spec

OPTIONS = "options = {'rate': 0.5, 'every': 2, 'loud': False, 'fanout': 'wide', 'tag': None}"


@pytest.fixture
def method(tmp_path):
    def write(body, encoding="utf-8"):
        header = "import numpy, torch\nfrom halograph import HaloMethod\nclass Mine(HaloMethod):\n"
        text = header + textwrap.indent(textwrap.dedent(body), "    ")
        (tmp_path / "mine.py").write_text(text, encoding)
        return f"{tmp_path}/mine.py:Mine"

    return write


def from_flags(words):
    command = click.command(cls=TrainingCommand)(spec_flags(lambda **given: make_spec(**given)))
    return command.main(words, standalone_mode=False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_options_are_flags_in_the_type_of_their_default(method, encoding):
    words = f"--dataset d --rate 1 --loud --fanout all --method={method(OPTIONS, encoding)}"
    spec = from_flags(words.split())
    assert spec.method_options == {
        "rate": 1.0,
        "every": 2,
        "loud": True,
        "fanout": "all",
        "tag": None,
    }
    assert spec.fanout is None and not spec.rules.is_exact()
    assert make_spec(**spec.model_dump()) == spec == from_flags(shlex.split(as_flags(spec)))


@pytest.mark.parametrize(
    ("body", "settings", "message"),
    [
        (OPTIONS, {"every": 2.5}, "--every 2.5 is not valid"),
        (OPTIONS, {"rate": "nan"}, "--rate 'nan' is not valid"),
        (OPTIONS, {"evry": 3}, "no setting 'evry'. Did you mean 'every'"),
        (OPTIONS, {"wire": "int8"}, "--wire has no effect"),
        ("options = {'lr': 0.1}", {}, "uses the name 'lr'"),
        ("options = {'state': 0}", {}, "uses the name 'state'"),
        ("options = dict(a=1)", {}, "must be written out"),
        ("exact = 1 > 0", {}, "True or False"),
    ],
)
def test_a_bad_option_is_refused_before_anything_starts(method, body, settings, message):
    with pytest.raises(UserError, match=message):
        make_spec(dataset="d", method=method(body), **settings)


def test_a_config_finds_the_file_beside_it_and_varies_its_options(method, tmp_path):
    method(OPTIONS)
    experiment = {"methods": ["mine.py:Mine"], "grid": {"every": [1, 3]}}
    keys = {"hosts": ["sandbox"], "experiments": {"e": experiment}}
    (tmp_path / "configs.py").write_text(f"global_configs = {keys}")
    declared = user_experiment("e", load_config(tmp_path / "configs.py").experiments["e"])
    runs = plan_runs([declared], ["d"], ClusterShape((1,), True), 1, {})
    assert [run.spec.method_options["every"] for run in runs] == [1, 3]
    assert runs[0].row == "every=1, mine.py:Mine"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def set_up(self): 1 / 0", "mine.py, line 4: ZeroDivisionError"),
        ("def exchange_gradients(self, layer, g): g.nothing", "mine.py, line 4: AttributeError"),
        ("def exchange_rows(self, layer, rows): pass", r"exchange_rows: .*\(0, 20\).*NoneType"),
        ("def begin_epoch(self): self.worker.halo.send(torch.ones(3))", "line 4: .*matrix of 0"),
        ("def end_epoch(self): self.worker.halo.send(torch.ones(0, 1))", "never waited for"),
        ("def set_up(self): self.worker.halo.only(lambda ids, _: ids)", "line 4: .*boolean"),
        ("def set_up(self): self.state['a'] = [numpy.ones(2)]", "cannot hold a ndarray"),
        ("def exchange_row(self, layer, rows): pass", "Rename it to exchange_rows"),
        ("def setup(self): pass", "Rename it to set_up"),
        ("pass\nvars()['options'] = {'a': 1}", "as literals"),
    ],
)
def test_a_mistake_is_named_with_its_line(method, small_graph, tmp_path, body, message):
    settings = {"dataset": str(small_graph), "n_epochs": 1, "checkpoint_every": 1}
    with pytest.raises(UserError, match=message):
        make_trainer(tmp_path, method=method(body), **settings).train()


def test_the_example_is_short():
    assert len(Path(ROOT, "examples/own_method.py").read_text().splitlines()) < 80
