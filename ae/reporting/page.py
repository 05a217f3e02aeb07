"""Renders `report.html`, a single file that has no scripts and fetches nothing."""

import os
from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate

import jinja2

from ae.comparison.collect import Group
from ae.experiments.catalog import EXPERIMENTS
from ae.reporting.plots import Plot
from ae.tables import notes
from ae.tables.cells import ReportTable
from ae.tables.repeating import command
from ae.tables.verdicts import Verdict, advice, claims_table, conditions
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
    tables: Mapping[str, Sequence[ReportTable]],
    verdicts: Sequence[Verdict],
    plots: Collection[Plot],
    num_left_out: int,
    problems: Sequence[str],
) -> str:
    groups = [
        group
        for of_experiment in tables.values()
        for table in of_experiment
        for group in table.groups
    ]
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
        "environment": _environment,
        "section_starts": lambda group: set(accumulate(map(len, group.sections()))),
    }
    return templates.get_template("page.html").render(
        tables=tables,
        plots=plots,
        num_runs=len(trials),
        num_missing=sum(run.problem is not None for run in trials),
        num_disturbed=sum(bool(run.disturbed) for run in trials),
        advice=advice(verdicts),
        problems=problems,
        num_left_out=num_left_out,
        claims=claims_table(verdicts),
        verdicts=verdicts,
        counts=Counter(verdict.status for verdict in verdicts),
        conditions=conditions(verdicts),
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
