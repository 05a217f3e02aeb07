"""Measure every figure of the docs in three trials, and write them into the docs.

With the names of SECTIONS, or with --toy, it only prints. Finished trials are kept in
.measurements/, so the same command goes on after an interruption or a failure.
"""

import os
import time
import traceback
from pathlib import Path

import click

from benchmarks.command.catalog import NAMES, check_needs, load_sections
from benchmarks.command.kept import KeptTrials, Measured, describe_machine, save
from benchmarks.command.pages import NUM_TRIALS, section_tables, write_pages
from benchmarks.common import ROOT, data_option, train
from benchmarks.section import Section, Trial


@click.command(help=__doc__, epilog=f"Sections: {', '.join(NAMES)}.")
@click.argument("names", nargs=-1, type=click.Choice(NAMES), metavar="[SECTIONS]...")
@data_option
@click.option("--toy", is_flag=True, help="One short trial, which only shows that the code runs.")
def main(names: tuple[str, ...], dataset_path: str, toy: bool) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    sections, data = load_sections(names or NAMES), Path(dataset_path).absolute()
    check_needs(sections, data)
    kept, writes_docs = KeptTrials(ROOT, describe_machine()), not names and not toy
    if writes_docs and (changes := {file for name in sections for file in kept.changes(name)}):
        raise click.ClickException(
            f"The docs' figures must be of committed code. Commit {', '.join(sorted(changes))}, "
            "or name sections to only print them."
        )
    train("--dataset synthetic-arxiv:0.002 --n-epochs 1", str(data))  # It compiles the kernels.
    measured: dict[str, list[Measured]] = {name: [] for name in sections}
    num_trials = 1 if toy else NUM_TRIALS
    for number in range(num_trials):  # In rounds, so that a range includes the machine's drift.
        for name, section in sections.items():
            if result := obtain(name, section, Trial(number, data, toy), kept):
                measured[name].append(result)
    for name, trials in measured.items():
        for title, table in section_tables(sections[name], trials).items() if trials else ():
            click.echo(f"\n{title}, trials: {len(trials)}\n{table}")
    if failed := [name for name, trials in measured.items() if len(trials) < num_trials]:
        raise click.ClickException(f"Trials failed in {', '.join(failed)}. No page was written.")
    if writes_docs:
        write_pages(sections, kept)
        click.echo("\nWrote docs/measurements.md, the README's figures and their plot.")


def obtain(name: str, section: Section, trial: Trial, kept: KeptTrials) -> Measured | None:
    """Return the kept trial, or else measure and keep it. If that fails, say why."""
    title = f"{name}, trial {trial.number + 1}"
    if not trial.is_toy and (earlier := kept.load(name, trial.number)):
        click.echo(f"{title}: kept from before", err=True)
        return earlier
    path = None if trial.is_toy else kept.path(name, trial.number)
    started = time.perf_counter()
    try:
        tables = section.measure(trial)
    except Exception:
        click.echo(f"{title}: failed\n{traceback.format_exc()}", err=True)
        return None
    measured = Measured(tables, time.perf_counter() - started, trial.disturbed)
    if path and path == kept.path(name, trial.number):  # The code may have changed meanwhile.
        save(path, measured)
    disturbed = f", {sum(trial.disturbed)} runs disturbed" if any(trial.disturbed) else ""
    click.echo(f"{title}: {measured.seconds:.0f} s{disturbed}", err=True)
    return measured


if __name__ == "__main__":
    main()
