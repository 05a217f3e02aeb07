"""Check and time training on one of this machine's GPUs, and write a report as it goes.

In this order: parity on NCCL, epochs beside the peers and the floor, a profile by kernel, AE1 on
two emulated servers, and a sweep of the kernels' tiles. It needs no network, but does need
`pip install torch_geometric`. It exits with 1 if anything failed, missed its target or did not run.
"""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import torch

from ae.reporting.report import make_report
from benchmarks.common import HALOGRAPH
from benchmarks.gpu.plan import PLANS, Plan
from benchmarks.gpu.report import FAILED, NOT_RUN, Report
from runners import __version__
from runners.base.errors import UserError
from runners.comm.rendezvous import join
from runners.machine.torch_builds import visible_gpus

_ROOT = Path(__file__).resolve().parents[2]
_SECONDS_TO_STOP = 15
_PARITY_SHARE = 0.4  # Of the time. A hang in NCCL must not cost the timings too.


@contextmanager
def _started(argv: Sequence[object], log: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a process, and end it afterwards: by SIGTERM first, so Halograph ends its ranks."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_ROOT)]))
    with log.open("wb") as file:
        process = subprocess.Popen(
            list(map(str, argv)),
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            cwd=log.parent,
            env=os.environ | {"PYTHONPATH": path},
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            process.kill()


class _Parts:
    """Runs the parts in turn. One that fails or hangs does not stop the rest."""

    def __init__(self, report: Report, folder: Path, seconds: float) -> None:
        self._report, self._folder = report, folder
        self._deadline = time.monotonic() + seconds

    def run(self, name: str, argv: Sequence[object], share: float = 1) -> bool:
        """Run a command for at most a `share` of the time that is left. Return its success."""
        seconds, log = share * (self._deadline - time.monotonic()), self._folder / f"{name}.log"
        if seconds <= 0:
            self._report.write(f"\n{NOT_RUN}: {name}. The time was up.")
            return False
        click.echo(f"Running {name}", err=True)
        with _started(argv, log) as process:
            try:
                if process.wait(seconds) == 0:
                    return True
                cause = f"{FAILED}: {name}"
            except subprocess.TimeoutExpired:
                cause = f"{NOT_RUN}: the rest of {name}, after {seconds:.0f} s"
        ending = "\n".join(log.read_text(errors="replace").splitlines()[-15:])
        self._report.write(f"\n{cause}. Its output ended with:\n\n```\n{ending}\n```")
        return False


def _run_parts(report: Report, plan_name: str, folder: Path, seconds: float) -> None:
    plan, parts = PLANS[plan_name], _Parts(report, folder, seconds)

    def module(name: str) -> list[object]:
        return [sys.executable, "-m", f"benchmarks.gpu.{name}", report.path, plan_name]

    report.section(
        "Parity",
        f"Losses and gradients in float64, on NCCL, on 2 × {plan.parity_workers} workers.",
        ["Run", "Compared with", "Largest error", "Result"],
    )
    cluster = f"--servers 2 --workers {plan.parity_workers} --logs parity".split()
    parts.run("parity", [*HALOGRAPH, "launch", *cluster, "--", *module("parity")], _PARITY_SHARE)
    parts.run("epochs", module("epochs"))
    report.section("AE1", "On 2 × 1 workers that share the card, at an emulated 10 Gbit/s.")
    if parts.run("AE1", [*HALOGRAPH, "run", "--logs", "AE1", "--trials", "1", *_ae1_flags(plan)]):
        (sweep,) = (folder / "AE1").glob("*/sweep.json")
        report.write("\n".join(["```", *make_report(sweep.parent).texts.values(), "```"]))
    parts.run("tiles", module("tiles"))


def _ae1_flags(plan: Plan) -> list[str]:
    flags = "--experiments AE1 --servers 2 --workers 1 --link 10gbit --device cuda --backend nccl"
    flags += " --repeat-disturbed 0"
    return [*flags.split(), "--datasets", plan.graphs[0], "--n-epochs", str(plan.num_ae1_epochs)]


def _title(device_name: str, is_toy: bool) -> str:
    drivers = ", ".join(sorted({gpu.driver for gpu in visible_gpus()})) or "unknown"
    return (
        f"# Halograph {__version__} on {device_name}\n\n"
        f"Driver {drivers}, torch {torch.__version__}, Python {platform.python_version()}. "
        "All graphs are synthetic. NCCL joins emulated servers over sockets."
        + " **This is a toy run: its times mean nothing.**"
        * is_toy
    )


@click.command(help=__doc__)
@click.option("--out", type=Path, help="A new file for the report [default: gpu-report-TIME.md].")
@click.option("--minutes", type=click.FloatRange(0, min_open=True), default=9, show_default=True)
@click.option("--toy", is_flag=True, help="Run everything at toy size, to see that it runs.")
def main(out: Path | None, minutes: float, toy: bool) -> None:
    out = (out or Path(time.strftime("gpu-report-%Y%m%d-%H%M%S.md"))).absolute()
    if out.exists() or not os.access(out.parent, os.W_OK):
        raise click.ClickException(f"{out} exists or cannot be written. Choose another --out.")
    try:
        (seat,) = join("benchmark", "cuda")[1]
    except UserError as error:
        raise click.ClickException(str(error).partition(" To train on")[0]) from None
    report, plan_name = Report(out), "toy" if toy else "full"
    report.write(_title(seat.device, toy))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as preparing:
        for index, graph in enumerate(PLANS[plan_name].graphs):  # Side by side, during parity.
            argv = [sys.executable, "-m", "benchmarks.gpu.prepare", graph]
            preparing.enter_context(_started(argv, Path(folder, f"graph-{index}.log")))
        _run_parts(report, plan_name, Path(folder), 60 * minutes - 2 * _SECONDS_TO_STOP)
    click.echo(f"{out.read_text(encoding='utf-8')}\nWrote {out}")
    sys.exit(report.has_faults())


if __name__ == "__main__":
    main()
