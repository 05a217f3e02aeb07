"""The two scripts, on the sandbox and from an installed package."""

import shutil
import site
import subprocess
import sys

from support.shell import ROOT

from ae.results.frames import results_frame

OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_sweep_survives_a_bad_dataset_keeps_its_logs_and_skips_what_is_done(shell, small_graph):
    (shell.folder / "broken.npz").write_bytes(b"PK broken")
    run = (
        "sh",
        ROOT / "run_ae.sh",
        "--servers",
        "1",
        "--n-epochs",
        "7",
        "--trials",
        "1",
        "--datasets",
    )
    first = shell.start(*run, f"broken.npz,{small_graph}").fails(
        "broken.npz", "7 of 14 runs failed"
    )
    assert "Throughput Results for small.npz" in first.output
    shell.start("sh", ROOT / "parse_ae.sh", "--max-plots", "0").fails("7 runs have no result")
    throughput = (shell.folder / "AE1_results.log").read_text()
    assert throughput.count("n/a   |\n") == 5
    assert "No result for FLX on broken.npz: failed: Cannot read" in throughput
    assert "1 x 2 (servers x workers)" in throughput
    assert "Accuracy Comparison (FB vs. FLX-EAS)" in (shell.folder / "AE2_results.log").read_text()

    before = snapshot(shell.folder / "Logs")
    assert "finished them: 7 " in shell.start(*run, small_graph).succeeds().output
    shell.start("sh", ROOT / "parse_ae.sh", "--max-plots", "0").succeeds()
    assert "n/a" not in (shell.folder / "AE1_results.log").read_text()
    again = shell.start(
        *run, small_graph, "--experiments", "AE2", "--fresh", "--verbose"
    ).succeeds()
    assert again.output.count("Done, ") == 2
    assert before.items() <= snapshot(shell.folder / "Logs").items()
    shell.assert_nothing_left()


SOME_ROWS = """
from dataclasses import replace
from ae.experiments.catalog import EXPERIMENTS
from halograph.cli import main
for name, kept in {"AE3": [1], "AE4": [2], "AE5": [0, 5]}.items():
    def rows(grid, all_rows=EXPERIMENTS[name].rows, kept=kept):
        return dict(list(all_rows(grid).items())[index] for index in kept)
    EXPERIMENTS[name] = replace(EXPERIMENTS[name], rows=rows)
main()
"""


def test_the_later_experiments_put_accuracy_beside_time_and_traffic(shell, small_graph):
    """A row or two of each, as all 29 would take minutes."""
    flags = "run --experiments AE3,ae4,AE5 --n-epochs 2 --datasets"
    shell.start(sys.executable, "-c", SOME_ROWS, *flags.split(), small_graph).succeeds()
    shell.start("sh", ROOT / "parse_ae.sh").succeeds()
    expected = {
        "AE3": ["8 layers, hybrid"],
        "AE4": ["2 workers, cvc", "Broadcast (ms)", "Replication", "2 x 1 (servers"],
        "AE5": ["SAGE, k=16, c=2", "Sampling (ms)", "Fetching (ms)", "To target (s)"],
    }
    for name, words in expected.items():
        text = (shell.folder / f"{name}_results.log").read_text()
        assert all(word in text for word in [*words, "Epoch (ms)", "Traffic (MB)", "Accuracy"]), (
            text
        )
        assert name == "AE5" or "n/a" not in text


def test_an_own_grid_runs_in_a_sandbox_for_each_cluster(shell, small_graph, namespaces):
    experiment = {"grid": {"link": ["50mbit", "1gbit"]}, "methods": ["full-batch", "flx"]}
    experiment["settings"] = {
        "dataset": str(small_graph),
        "n_epochs": 2,
        "no_eval": True,
        "servers": 2,
    }
    shell.config(hosts=["sandbox"], gpus_per_server=1, experiments={"mine": experiment})
    shell.halograph("run --experiments mine --detach").fails("these experiments need 2")
    assert "Speedup" in shell.halograph("run --experiments mine").succeeds().output
    runs = results_frame(shell.folder / "Logs")
    assert list(runs["row"])[1:3] == ["50 Mbit/s, flx", "1 Gbit/s, full-batch"]
    assert list(runs["link_bits_per_second"]) == [5 * 10**7] * 2 + [10**9] * 2
    assert set(runs["num_servers"]) == {2}
    shell.halograph("report --max-plots 1").succeeds()
    assert (shell.folder / "report_plots/mine-small.npz-speedup-against-link.png").exists()

    experiment["grid"] = {"link": ["1gbit"]}
    shell.config(hosts=["sandbox"], gpus_per_server=1, experiments={"mine": experiment})
    detached = shell.halograph("run --experiments mine --detach").succeeds()
    assert "finished them: 2 " in detached.output
    shell.halograph("logs -f", detached.run_id).succeeds()
    shell.assert_nothing_left()


def test_a_dry_run_names_the_datasets_and_contacts_nothing(shell):
    assert "(synthetic stand-ins)" in shell.halograph("run --dry-run").succeeds().output
    shell.config(hosts=["127.0.0.1:9"])
    output = shell.halograph("run --dry-run").succeeds().output
    assert "Datasets: ogbn-arxiv, reddit, ogbn-products" in output
    assert "AE1 Reddit EAS: halograph train --dataset reddit --inductive --method eas" in output
    assert not (shell.folder / "Logs").exists()
    reading = "--unlabelled unknown --weight-column none"
    assert reading in shell.halograph(f"run --dry-run {reading}").succeeds().output
    shell.halograph("run --experiments links --dry-run").fails("only the sandbox can emulate")
    shell.halograph("run --experiments AE9").fails("no experiment 'AE9'")
    shell.halograph("run").fails("Cannot reach 127.0.0.1:9", "unreachable")


def call(*argv, cwd=None):
    subprocess.run(argv, cwd=cwd, check=True, capture_output=True)


def install_into(venv, source):
    """Install `source` into a new environment. Return its commands and its packages' files."""
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    # The requirements come from this environment. Its editable Halograph does not, since the
    # .pth files of a folder that is named in a .pth file are not read.
    (packages,) = venv.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text(site.getsitepackages()[0])
    options = (*OFFLINE, "--ignore-installed", "--no-compile")
    call(venv / "bin/python", "-m", "pip", "install", *options, source)
    files = {str(path.relative_to(packages)): data for path, data in snapshot(packages).items()}
    code = {name: data for name, data in files.items() if ".dist-info" not in name}
    return sorted(path.name for path in venv.glob("bin/*")), code


def test_it_works_installed_outside_the_checkout_from_a_wheel_or_git(shell):
    copy, venv = shell.folder / "copy", shell.folder / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "Logs", "build"))
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in ("init", "add .", "commit -m."):
        call(*git, *command.split(), cwd=copy)
    call(sys.executable, "-m", "pip", "wheel", *OFFLINE, copy, cwd=shell.folder)
    from_wheel = install_into(venv, next(shell.folder.glob("halograph-*.whl")))
    assert install_into(shell.folder / "other", f"git+file://{copy}") == from_wheel
    shutil.rmtree(copy)
    shell.env["PYTHONPATH"] = ""
    where = shell.start(venv / "bin/python", "-c", "import ae; print(ae.__file__)").succeeds()
    assert where.output.startswith(str(venv))
    assert next(venv.rglob("SHA256SUMS")).read_text()
    # The files are the same, so each installation takes one half of the main job.
    flags = "--datasets synthetic-arxiv:0.002 --n-epochs 2 --trials 1 --workers 1 --experiments"
    for installed, experiment in ((venv, "AE1"), (shell.folder / "other", "AE2")):
        shell.start(installed / "bin/halograph", "run", *flags.split(), experiment).succeeds()
    shell.start(venv / "bin/halograph", "report", "--max-plots", "1").succeeds()
    for experiment in ("AE1", "AE2"):
        table = (shell.folder / f"{experiment}_results.log").read_text()
        assert "synthetic stand-in" in table and "2 x 1 (servers" in table and "n/a" not in table
    assert "Speedup over full-batch" in (shell.folder / "report.html").read_text()
