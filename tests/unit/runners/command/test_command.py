"""A command row's settings, files and `metrics.json`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from ae.running.sweep import run_key
from runners.base.errors import UserError
from runners.command.metrics_file import read_metrics
from runners.command.program import enter_program, run_program
from runners.formats.fingerprint import fingerprint
from runners.formats.job import Program
from runners.formats.records import RunFiles
from runners.formats.run_folder import COMMAND_OUTPUT, claim_folder
from runners.settings.spec import make_spec

FILES = {
    "src/train.py": "import os, helper\nfrom nets.deep import Net",
    "src/helper.py": "import train",
    "src/nets/__init__.py": "",
    "src/nets/deep.py": "from . import layers\nfrom ..helper import x",
    "src/nets/layers.py": "print 'old'",
    "src/unused.py": "",
    "src/run.sh": 'exec python "$(dirname "$0")/train.py" > log.txt',
    "tool/__main__.py": "",
    "conf.yaml": "",
    "log.txt": "",
    "python": "",
}
IMPORTED = [name for name in FILES if name.startswith("src/") and name[4] in "thn"]


@pytest.fixture(autouse=True)
def _program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def spec_of(*words, **settings):
    return make_spec(dataset="d", command=list(words), **settings)


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["python", "./src/train.py", "--config=conf.yaml"], [*IMPORTED, "conf.yaml"]),
        (["sh", "src/run.sh"], [*IMPORTED, "src/run.sh"]),
        (["python", "-m", "tool", "conf.yaml"], ["tool/__main__.py", "conf.yaml"]),
        ([sys.executable, "-c", "x" * 5000, "", "src"], []),
    ],
)
def test_a_command_s_files_are_those_that_it_names_or_imports(words, names):
    spec = spec_of(*words)
    assert (spec.method, list(spec.command_files)) == ("command", sorted(names))
    assert make_spec(**spec.model_dump()) == spec


def test_only_an_edit_to_the_command_s_files_makes_it_another_run():
    def identity(**settings):
        spec = spec_of("python", "src/train.py", **settings)
        return run_key(spec, "data", {}), fingerprint(spec)["command"]

    before = identity()
    Path("src/unused.py").write_text("x = 1")
    assert identity() == identity(timeout=5) == before
    Path("src/nets/layers.py").write_text("x = 1")
    assert not set(identity()) & set(before)


def test_files_that_were_edited_after_the_sweep_began_are_not_run(tmp_path):
    spec, program = spec_of("python", "src/train.py", 0.5), Program(folder=str(tmp_path))
    assert enter_program(spec, program) == [sys.executable, "src/train.py", "0.5"]
    Path("src/helper.py").write_text("x = 1")
    with pytest.raises(UserError, match=r"helper\.py has changed since the sweep began"):
        enter_program(spec, program)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"command": "python train.py"}, "must be a list of words"),
        ({"command": []}, "must be a list of words"),
        ({"command": ["python", None]}, "must be a list of words"),
        ({"command": ["x"], "method": "flx"}, "a command or a method, not both"),
        ({"command": ["x"], "wire": "int8"}, "--wire has no effect on command"),
        ({"command": ["x" * 60_000]}, "too long"),
        ({"command": ["x"], "timeout": 0}, "timeout 0 is not valid"),
        ({"method": "command"}, "row of an experiment"),
    ],
)
def test_bad_rows_are_refused(settings, words):
    with pytest.raises(UserError, match=words):
        make_spec(dataset="d", **settings)


def test_a_program_that_cannot_start_is_named():
    with pytest.raises(UserError, match=r"Cannot run '\./conf\.yaml': Permission denied"):
        run_program(["./conf.yaml"], os.environ)


def test_the_wrapper_dies_of_its_program_s_signal():
    code = "from runners.command.program import *; run_program(['sh', '-c', 'kill -PIPE $$'], {})"
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.call([sys.executable, "-c", code], env=env) == -13


def test_an_earlier_attempt_s_metrics_are_kept_but_not_taken(tmp_path):
    output = tmp_path / "run" / COMMAND_OUTPUT
    output.mkdir(parents=True)
    (output / "metrics.json").write_text('{"epoch_seconds": [1]}')
    with claim_folder(RunFiles(output.parent), resume=True):
        with pytest.raises(UserError, match="ended without writing"):
            read_metrics(output)
        assert read_metrics(tmp_path / "run/attempt-1" / COMMAND_OUTPUT).epoch_seconds == [1]


def metrics_of(text, encoding="utf-8"):
    Path("metrics.json").write_bytes(text.encode(encoding))
    return read_metrics(Path())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is not JSON"),
        ('{"epoch_seconds": [1]}{"epoch_seconds": [1]}', "from rank 0 alone"),
        ("[1, 2]", "must hold one object"),
        ("{}", "has no epoch_seconds"),
        *(
            (f'{{"epoch_seconds": {value}}}', "for epoch_seconds. Give a list")
            for value in ("[]", "0.5", "null")
        ),
        *(
            (f'{{"epoch_seconds": [1, {value}]}}', r"for epoch_seconds\[1\]\. Give a list")
            for value in ("0", "-1", "NaN", "Infinity", "true", '"1"', "[1]", "9" * 400)
        ),
        *(
            (f'{{"epoch_seconds": [1], "test_accuracy": {value}}}', "test_accuracy. Give a frac")
            for value in ("71.5", "-0.1", "NaN", "true", '"0.7"', "[0.7]")
        ),
    ],
    ids=lambda value: value[:60],
)
def test_malformed_metrics_are_refused_with_cause_and_fix(text, words):
    with pytest.raises(UserError, match=words):
        metrics_of(text)


def test_metrics_from_windows_are_read():
    metrics = metrics_of('{"epoch_seconds": [1, 0.5],\r\n"test_accuracy": 1}\r\n', "utf-8-sig")
    assert (metrics.epoch_seconds, metrics.test_accuracy) == ([1, 0.5], 1)
    assert metrics.doubts() == []


def test_times_that_cannot_be_right_are_refused():
    metrics = metrics_of('{"epoch_seconds": [520, 480]}')
    metrics.check(num_epochs=2, seconds=1001)
    with pytest.raises(UserError, match="1000 s, but it ran for only 4 s"):
        metrics.check(num_epochs=2, seconds=4)
    with pytest.raises(UserError, match="reports 2 epochs, but the row's n_epochs is 3"):
        metrics.check(num_epochs=3, seconds=1001)


def test_a_misspelt_score_gets_a_warning():
    (misspelt,) = metrics_of('{"epoch_seconds": [1], "test_acc": 0.7, "loss": 1}').doubts()
    assert "Did you mean 'test_accuracy'" in misspelt
