"""The GPU's code without a GPU. tests/parity/test_on_gpus.py has the runs on several workers."""

import json
import re
import sys
from pathlib import Path

import pytest
from support.shell import ROOT
from support.simulated_gpu import ENVIRONMENT

from benchmarks.gpu import parity
from runners.settings.rules import METHOD_RULES
from runners.settings.spec import make_spec
from runners.settings.tasks import TASKS

pytestmark = pytest.mark.gpu_emulated


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("files", "env"),
    [
        ("gpu/test_gpu_kernels.py gpu/test_gpu_attention.py", {"SIMULATED_GPU_REAL_TILES": "1"}),
        ("gpu/test_steps.py unit/runners/training/test_watching.py", {}),
        (
            "unit/runners/kernels unit/runners/sampling/test_device_bulk.py "
            "unit/runners/tasks/links/test_links.py unit/runners/step/offload",
            {"HALOGRAPH_KERNELS": "torch"},
        ),
    ],
    ids=["kernels", "steps", "torch versions and sampling"],
)
def test_the_tests_for_a_gpu_pass_on_the_simulated_one(shell, files, env):
    paths = [ROOT / "tests" / file for file in files.split()]
    options = ["-m", "gpu", "-q", "-p", "no:cacheprovider", "--basetemp", shell.folder / "tests"]
    running = shell.start(sys.executable, "-m", "pytest", *options, *paths, env=ENVIRONMENT | env)
    assert running.finish(550).code == 0, running.output
    assert not re.search(r"\d+ skipped", running.output)


@pytest.mark.timeout(600)
def test_the_benchmark_runs_to_its_end_at_toy_size(shell, namespaces):
    """Only its sweep of tiles takes the slow interpreter. At this size, times miss any target."""
    env = ENVIRONMENT | {"HALOGRAPH_KERNELS": "torch"}
    argv = sys.executable, "-m", "benchmarks.gpu", "--toy", "--out", "report.md"
    running = shell.start(*argv, env=env).finish(550)
    report = (shell.folder / "report.md").read_text()
    assert "FAILED" not in report and "NOT RUN" not in report, running.output
    assert running.code == ("MISSED" in report), running.output
    assert report.count("| ok |") == len(parity.CASES) + 1
    assert report.count("| the fastest peer |") == 2 and report.count("| all kernels |") == 3
    assert all(part in report for part in ("Opt_FB", "EAS", "GATHERING_TILES = {"))
    shell.assert_nothing_left()


def test_the_benchmark_checks_every_method_and_task():
    specs = [make_spec(dataset="cora", **settings) for settings in parity.CASES.values()]
    assert {spec.method for spec in specs} == set(METHOD_RULES)
    assert {spec.task for spec in specs} == set(TASKS)


@pytest.mark.parametrize(
    ("capability", "dtype", "width", "names"),
    [
        (70, "float64", 64, "aggregation dropout activation cross_entropy subsets"),
        (80, "bfloat16", 256, "aggregation dropout activation cross_entropy attention_v2"),
        (90, "float32", 47, "aggregation dropout activation cross_entropy attention"),
    ],
)
def test_the_kernels_compile_without_atomics_or_spills(shell, capability, dtype, width, names):
    """The types, widths and kernels are dealt among the GPUs, to keep it short."""
    script, env = Path(__file__).with_name("compiling.py"), {"TRITON_CACHE_DIR": str(shell.folder)}
    argv = sys.executable, script, capability, dtype, width, *names.split()
    lines = shell.start(*argv, env=env).succeeds().output.splitlines()
    compiled = [json.loads(line) for line in lines if line.startswith("{")]
    assert len({facts["kernel"] for facts in compiled}) >= 6
    for facts in compiled:
        assert not facts["has_atomics"] and facts["spilled_bytes"] == 0, facts
        assert facts["has_wide_loads"] or facts["kernel"] not in ("_sum_rows", "_attend", "_slopes")
