"""Renders `report.html`, a single file that has no scripts and fetches nothing."""

import os
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate

import jinja2

from ae.comparison.collect import Group
from ae.experiments.catalog import EXPERIMENTS
from ae.reporting.plots import Plot
from ae.reporting.speedups import speedup_picture
from ae.tables import notes
from ae.tables.cells import ReportTable
from ae.tables.overview import Overview
from ae.tables.repeating import command
from ae.tables.verdicts import Verdict, claims_table, settling_commands
from runners.datasets.named.names import title

_ENVIRONMENT = {
    "halograph": "Halograph",
    "commit": "Commit",
    "python": "Python",
    "torch": "torch",
    "numpy": "numpy",
    "backend": "Backend",
    "devices": "Devices",
    "hosts": "Hosts",
}


def render_page(
    overview: Overview,
    verdicts: Sequence[Verdict],
    plots: Collection[Plot],
    num_left_out: int,
    problems: Sequence[str],
) -> str:
    tables: dict[str, list[ReportTable]] = defaultdict(list)
    for table in overview.tables:
        tables[table.experiment].append(table)
    groups = [group for table in overview.tables for group in table.groups]
    compared = [verdict.group for verdict in verdicts if verdict.claim.speedups]
    trials = [run for group in groups for run in group.trials()]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ae.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "abspath": os.path.abspath,
        "base64": lambda data: b64encode(data).decode(),
        "command": command,
        "dataset_title": title,
        "disturbances": notes.disturbances,
        "environment": _environment,
        "section_starts": lambda group: set(accumulate(map(len, group.sections()))),
    }
    return templates.get_template("page.html").render(
        tables=tables,
        overview=overview,
        picture=speedup_picture(verdicts),
        plots=plots,
        num_runs=len(trials),
        num_missing=sum(run.problem is not None for run in trials),
        advice=list(settling_commands(verdicts)),
        problems=problems,
        num_left_out=num_left_out,
        claims=claims_table(verdicts),
        verdicts=verdicts,
        counts=Counter(verdict.status for verdict in verdicts),
        papers=list(filter(None, dict.fromkeys(verdict.claim.paper for verdict in verdicts))),
        clusters=notes.listed(map(notes.cluster, compared), " "),
        absent=[experiment for name, experiment in EXPERIMENTS.items() if name not in tables],
    )


def _environment(group: Group) -> dict[str, str]:
    found: dict[str, list[str]] = defaultdict(list)
    for run in group.runs():
        for key, value in run.environment.model_dump(include=set(_ENVIRONMENT)).items():
            if isinstance(value, tuple):
                found[key] += map(str, value)
            elif value:
                found[key].append(str(value))
    return {name: notes.listed(found[key]) for key, name in _ENVIRONMENT.items() if found[key]}
