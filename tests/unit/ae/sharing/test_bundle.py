"""`halograph bundle`, on made-up records."""

import json
import shlex
import shutil
import subprocess
import tarfile
from contextlib import chdir
from pathlib import Path

import pytest
from click.testing import CliRunner
from setuptools.config.setupcfg import read_configuration
from support.logs import failure, made_up, write_sweep
from support.shell import ROOT

from ae.experiments.catalog import ClusterShape
from ae.experiments.grids import user_experiment
from ae.experiments.run_specs import plan_runs
from ae.hosts.config import load_config
from ae.hosts.requirements import REQUIREMENTS
from ae.reporting.report import make_report
from ae.sharing import bundle as bundling
from ae.sharing.source_code import copy_code
from ae.sharing.started import remember_start
from halograph.commands import sweeps
from runners.base.errors import UserError
from runners.formats.fingerprint import fingerprint

SECRET = 'hun"ter2-value'
CONFIG = """
# The cluster's password is swordfish.
global_configs = {{
    "hosts": ["ada@a", "b"],
    "env": {{"API_TOKEN": {secret!r}}},
    "experiments": {{"mine": {{
        "settings": {{"dataset": {data!r}}},
        "methods": {{
            "own": {{"method": {method!r}, "refresh_every": 3}},
            "cut": {{"method": "vertex-cut", "policy": "policy.py:owner"}},
            "it's $(mine)": {{"command": ["python", "tools/train.py", {secret!r}, ".env"]}},
        }},
    }}}},
}}
"""


@pytest.fixture(autouse=True)
def _in_authors_folder(tmp_path, monkeypatch):
    (tmp_path / "author").mkdir()
    monkeypatch.chdir(tmp_path / "author")
    monkeypatch.setattr(bundling, "copy_code", lambda target: None)  # It has its own tests.


def unpacked(logs="Logs"):
    """Bundle `logs`, and return the unpacked folder and the command's output."""
    archive, lines = bundling.make_bundle(Path(logs), Path("../paper.tar.gz"), Path("none.py"))
    subprocess.run(["tar", "xzf", archive.name], cwd=archive.parent, check=True)
    return Path("../paper").resolve(), "\n".join(lines)


def planned(config):
    experiment = user_experiment("mine", config.experiments["mine"])
    return plan_runs([experiment], [], ClusterShape((2, 2), False), 1, {})


@pytest.fixture
def user_sweep(tmp_path):
    """A sweep with a method from another folder, a policy, a command, own data and a secret."""
    method, data = shutil.copy(ROOT / "examples/own_method.py", tmp_path), tmp_path / "g.npz"
    Path("tools").mkdir()
    Path("tools/train.py").write_text("import helper\n")
    Path("tools/helper.py").write_text("SIZE = 1\n")
    Path("policy.py").write_text("# Mine.\ndef owner(*given):\n    return 0\n")
    Path(".env").write_text("swordfish")
    values = {"secret": SECRET, "data": str(data), "method": f"{method}:PeriodicRefresh"}
    Path("configs.py").write_text(CONFIG.format(**values))
    config = load_config(Path("configs.py"))
    runs, versions = planned(config), {"torch": "2.11.0+cu126"}
    rows = {
        run.row: made_up(environment=versions).model_copy(
            update={"spec": run.spec.model_dump(mode="json"), "code": fingerprint(run.spec)}
        )
        for run in runs
    }
    folder = write_sweep(Path("Logs"), rows, "mine", str(data))
    flags = ["--experiments", "mine", "--n-epochs", "7", "--fresh", "--logs", "Logs"]
    with sweeps.run.make_context("run", flags):
        remember_start(folder, config, runs)
    return folder


def test_the_tables_need_nothing_but_the_bundle(tmp_path):
    logs = Path("Logs")
    write_sweep(logs, {"FB": made_up(0.7)}, dataset="older")
    reused = write_sweep(logs, {"FB": [made_up(0.3), made_up(0.9)]}, created=2)
    newest = write_sweep(logs, {"FB": made_up(), "FLX": failure()}, created=3)
    manifest = json.loads((newest / "sweep.json").read_text())
    manifest["cells"][0] |= {"folder": "../sweep2/0-0", "attempts": ["../sweep2/0-1"]}
    (newest / "sweep.json").write_text(json.dumps(manifest))
    for name in ("timeline.json", "model.pt", "logits.npy", "predictions.csv"):
        (reused / "0-0" / name).write_text("{}")
    shutil.copytree(reused / "0-1", logs / "train-1")
    before = make_report(logs).texts
    root, output = unpacked()
    shutil.rmtree(logs)
    assert make_report(root / "Logs").texts == before and "300.00" in before["AE1"]
    assert (root / "tables/AE1_results.log").read_text() == before["AE1"]
    assert "sweep sweep3, which reused all runs from sweep sweep2." in before["AE1"]
    kept = root / "Logs/sweep3/+reused/sweep2"
    names = sorted(str(path.relative_to(kept)) for path in kept.rglob("*.*"))
    assert names == ["0-0/result.json", "0-0/timeline.json", "0-1/result.json"]
    assert "Runs without a result: 1" in output and "The code is unknown" in output
    subprocess.run(["sha256sum", "-c", "--quiet", "SHA256SUMS"], cwd=root, check=True)
    assert json.loads((root / "bundle.json").read_text())["format_version"] == 1
    with tarfile.open(tmp_path / "paper.tar.gz") as archive:
        for member in archive:
            assert member.isfile() and member.name.startswith("paper/") and ".." not in member.name
            assert (member.uid, member.gid, member.uname, member.gname) == (0, 0, "", "")


def test_secrets_stay_at_home(user_sweep):
    root, output = unpacked()
    files = [user_sweep / "started.json", *(path for path in root.rglob("*") if path.is_file())]
    for text in (output, *(path.read_text() for path in files)):
        assert "ter2-value" not in text and "swordfish" not in text
    assert "host names and logins (a, b)" in output and "The value of API_TOKEN" in output
    assert "A command needs .env" in output and "differs" not in output
    readme = (root / "README.md").read_text()
    assert "g.npz: 1,000 vertices, 5,000 directed edges; key split" in readme
    assert "configs.py in rerun/ is regenerated" in output and any(root.glob("rerun/**/configs.py"))
    assert "\ntorch==2.11.0\n" in (root / "constraints.txt").read_text()


def test_the_rerun_has_the_files_and_flags_of_then(user_sweep, tmp_path):
    before = {run.row: run.spec for run in planned(load_config(Path("configs.py")))}
    (tmp_path / "own_method.py").write_text((tmp_path / "own_method.py").read_text() + "EDIT = 1\n")
    Path("tools/helper.py").unlink()
    Path("configs.py").write_text(Path("configs.py").read_text().replace('every": 3', 'every": 4'))
    root, _ = unpacked()
    shutil.rmtree(tmp_path / "author/tools")
    assert (root / "rerun/sweep1/tools/helper.py").read_text() == "SIZE = 1\n"
    flags = "--config configs.py --experiments mine --n-epochs 7 --trials 1"
    command = f'halograph run {flags} --logs "$logs"'
    assert f"\n{command}\n" in (root / "run_ae.sh").read_text()
    with chdir(root / "rerun/sweep1"):
        config = load_config(Path("configs.py"))
        after = {run.row: run.spec for run in planned(config)}
        listing = CliRunner().invoke(sweeps.run, [*shlex.split(command)[2:], "--dry-run"])
    assert listing.exit_code == 0 and "--n-epochs 7" in listing.output
    assert (config.data_loc, after["own"].dataset) == (str(root / "data"), "g.npz")
    assert after["own"].method_options == {"refresh_every": 3}
    assert all(fingerprint(after[row]) == fingerprint(before[row]) for row in ("own", "cut"))
    files = [by_label["it's $(mine)"].command_files for by_label in (before, after)]
    assert files[1] == {name: key for name, key in files[0].items() if name != ".env"}


def test_records_of_other_code_are_pointed_out(user_sweep):
    record = json.loads((user_sweep / "0-0/result.json").read_text())
    record["code"]["core"] = "earlier"
    (user_sweep / "0-0/result.json").write_text(json.dumps(record))
    assert "1 of 3 records were produced by other code of Halograph (in: core)" in unpacked()[1]


def test_a_config_is_not_run_for_a_folder_from_elsewhere(user_sweep):
    Path("Logs").rename("Moved")
    Path("configs.py").write_text("open('ran', 'w')")
    unpacked("Moved")
    assert not Path("ran").exists()


def test_a_config_that_no_longer_loads_is_pointed_out(user_sweep):
    Path("configs.py").write_text("raise ValueError('swordfish')")
    output = unpacked()[1]
    assert "configs.py does not load" in output and "swordfish" not in output


def test_each_lone_run_is_rerun_with_its_version_of_a_package():
    Path("nets").mkdir()
    Path("nets/__init__.py").touch()
    Path("nets/net.py").write_text("from .sizes import WIDTH\nclass Net: ...\n")
    specs = {}
    for width in (1, 2):
        Path("nets/sizes.py").write_text(f"WIDTH = {width}\n")
        Path(f"Logs/run{width}").mkdir(parents=True)
        record = made_up(model="nets/net.py:Net")
        record.write(Path(f"Logs/run{width}/result.json"))
        specs[f"run{width}"] = record.spec
    root, _ = unpacked()
    assert len(list(root.glob("rerun/cluster-*.py"))) == 1
    for name, spec in specs.items():
        with chdir(root / "rerun" / name):
            assert made_up(model="nets/net.py:Net").spec["model_source"] == spec["model_source"]


def test_a_sweep_of_an_older_release_is_rerun_from_its_records():
    stored = ROOT / "tests/e2e/stored/format-1/sweep"
    root, output = unpacked(stored)
    assert make_report(root / "Logs").texts == make_report(stored).texts
    assert "The config is unknown" in output and "commit 428cd8628a35" in output
    lines = [line for line in (root / "run_ae.sh").read_text().splitlines() if " train " in line]
    words = shlex.split(lines[1])
    assert len(lines) == 2 and "--method eas" in lines[1] and "--seed 7524" in lines[1]
    assert words[-1] == "$logs/sweep/AE2/synthetic-arxiv_0.002/EAS-0"
    cluster = load_config(root / "rerun/sweep" / words[-3]).cluster
    assert (cluster.link, [host.workers for host in cluster.hosts]) == (10**8, [1, 1])


def test_bad_folders_and_existing_files_are_refused(tmp_path):
    with pytest.raises(UserError, match="There is no sweep or run in Logs"):
        unpacked()
    folder = write_sweep(Path("Logs"), {"FB": failure()})
    with pytest.raises(UserError, match="No run in Logs has finished"):
        unpacked()
    (folder / "0-0/result.json").write_text("{")
    with pytest.raises(UserError, match=r"result\.json is damaged"):
        unpacked()
    assert not (tmp_path / "paper.tar.gz").exists()
    made_up().write(folder / "0-0/result.json")
    (tmp_path / "paper.tar.gz").write_text("mine")
    with pytest.raises(UserError, match="exists already"):
        unpacked()
    assert (tmp_path / "paper.tar.gz").read_text() == "mine"


def test_a_sweep_of_a_lone_table_of_edges_is_rerun_on_that_table(tmp_path):
    edges = str(tmp_path / "friends.csv")
    record = made_up(dataset=None, edges=edges, task="link")
    folder = write_sweep(Path("Logs"), {"FB": record}, dataset=record.spec["dataset"])
    Path("configs.py").write_text("global_configs = {'hosts': ['a', 'b']}")
    with sweeps.run.make_context("run", ["--edges", edges, "--task", "link"]):
        remember_start(folder, load_config(Path("configs.py")), [])
    assert (
        "--task link --trials 1 --edges friends.csv --logs"
        in (unpacked()[0] / "run_ae.sh").read_text()
    )


@pytest.mark.parametrize(
    ("name", "part", "damage"),
    [
        ("0-0/result.json", "spec", {"method_source": 3}),
        ("started.json", "config", {"hosts": "a"}),
        ("started.json", "config", {"hosts": []}),
    ],
)
def test_damage_that_only_a_bundle_reads_is_named_by_its_file(user_sweep, name, part, damage):
    content = json.loads((user_sweep / name).read_text())
    (user_sweep / name).write_text(json.dumps(content | {part: content[part] | damage}))
    with pytest.raises(UserError, match=f"{name} is damaged"):
        unpacked()


def test_an_error_of_ours_is_not_called_damage(user_sweep, monkeypatch):
    monkeypatch.setattr(bundling, "copy_code", lambda target: target.no_such_attribute)
    with pytest.raises(AttributeError):
        unpacked()


def test_code_from_a_wheel_is_installable_too(tmp_path):
    for name in ("ae/reporting/page.html", "runners/a.py", "runners/a.pyc", "other/b.py"):
        (tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "site" / name).touch()
    copy_code(Path("code"), tmp_path / "site")
    names = sorted(path.name for path in Path("code").rglob("*.*"))
    assert names == ["a.py", "page.html", "pyproject.toml", "setup.cfg"]
    setup = read_configuration("code/setup.cfg")["options"]
    assert setup["install_requires"] == list(map(str, REQUIREMENTS.values()))
    assert setup["entry_points"] == {"console_scripts": ["halograph = halograph.__main__:main"]}
