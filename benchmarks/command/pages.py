"""Writes the kept trials into docs/measurements.md, the README and its plot."""

from collections.abc import Mapping, Sequence

import click

from benchmarks.command import figures, headline
from benchmarks.command.kept import KeptTrials, Measured
from benchmarks.section import Section

NUM_TRIALS = 3
MEASUREMENTS, README, PLOT = "docs/measurements.md", "README.md", "docs/speedup-by-link.png"


def section_tables(section: Section, trials: Sequence[Measured]) -> dict[str, str]:
    return {
        name: figures.table(corner, [trial.tables[name] for trial in trials])
        for name, corner in section.tables.items()
    }


def write_pages(sections: Mapping[str, Section], kept: KeptTrials) -> None:
    """Write all figures, or none if any trial of today's code on this machine is missing."""
    measured = {
        name: [trial for number in range(NUM_TRIALS) if (trial := kept.load(name, number))]
        for name in sections
    }
    if incomplete := [name for name, trials in measured.items() if len(trials) < NUM_TRIALS]:
        raise click.ClickException(
            f"The docs were not written, since trials of this code are missing in: "
            f"{', '.join(incomplete)}. Run again to measure only those."
        )
    all_trials = [trial for trials in measured.values() for trial in trials]
    blocks, by_table = {"set-up": _set_up(kept.machine, all_trials)}, {}
    for name, section in sections.items():
        blocks |= section_tables(section, measured[name])
        for table in section.tables:
            by_table[table] = [trial.tables[table] for trial in measured[name]]
    pages = {MEASUREMENTS: blocks, README: {"headline": headline.bullets(by_table)}}
    texts = {
        page: figures.fill((kept.root / page).read_text("utf-8"), pages[page]) for page in pages
    }
    headline.plot_links(by_table["links"], kept.root / PLOT)
    for page, text in texts.items():
        (kept.root / page).write_text(text, "utf-8")


def _set_up(machine: Mapping[str, str], trials: Sequence[Measured]) -> str:
    disturbed = [flag for trial in trials for flag in trial.disturbed]
    facts = {
        **machine,
        "Time to measure": f"{sum(trial.seconds for trial in trials) / 60:.0f} minutes",
        "Disturbed by other load, and kept": f"{sum(disturbed)} of {len(disturbed)} watched runs",
    }
    return "\n".join(f"- {name}: {fact}" for name, fact in facts.items())
