"""Writes tables and claims as CSV, JSON, Markdown and LaTeX, with all names escaped."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tabulate import tabulate

from ae.comparison.collect import Group, Row
from ae.experiments.columns import TIME_TO_ACCURACY, TRAFFIC, VALIDATION
from ae.results.run import Environment
from ae.tables import notes
from ae.tables.best import best_rows
from ae.tables.cells import CellValue, ReportTable, shown_columns, value_of, with_true_units
from ae.tables.notes import one_line
from ae.tables.verdicts import HEADINGS, Verdict, claims_table, conditions
from runners.datasets.named.names import is_synthetic, title

EXPORT_VERSION = 1

_FORMULA = re.compile(r"\s*[=+@-]")
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&#$~!]")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # After `\\` they would be options.
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}"}
    | {"±": r"$\pm$", "×": r"$\times$"}
)
_CLAIM_COLUMNS = {"Claim": "p{11em}", "Published": "p{8em}", "Measured": "p{8em}", "Note": "p{9em}"}
_CLAIMS_PER_PAGE, _ROWS_PER_PAGE = 12, 30
# Plain rules, for a document that does not load booktabs.
_RULES = "".join(rf"\providecommand{{\{rule}rule}}{{\hline}}" for rule in ("top", "mid", "bottom"))
# Shrinks box 0 to the line, in a document that loads graphicx.
_FITTED = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth"
    r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
)


@dataclass(frozen=True)
class ExportFormat:
    suffix: str
    results: Callable[[Sequence[ReportTable]], str]
    claims: Callable[[Sequence[Verdict]], str]


def _entries(tables: Sequence[ReportTable]) -> Iterator[dict[str, Any]]:
    """Yield one entry per row and dataset, with its figures at full precision."""
    for group in (group for table in tables for group in table.groups):
        shown = shown_columns(group)
        cluster = notes.cluster(group)
        if group.experiment.layout == "throughput":
            shown.append(TRAFFIC)
        elif group.experiment.layout == "accuracy":
            shown.append(group.column(VALIDATION))
        best = best_rows(group)
        for row in group.rows:
            disturbed = [run for run in row.runs.values() if run.disturbed]
            is_known = row.runs and all(run.disturbed is not None for run in row.runs.values())
            evidence = (text for run in disturbed for text in run.disturbances)
            values = {column.heading: value_of(row, column) for column in shown}
            chosen = (run.choice for run in row.runs.values() if run.choice)
            reasons = (value.reason for value in values.values() if value.reason)
            warnings = (text for run in row.runs.values() for text in run.warnings)
            used = row.first.environment if row.first else Environment()
            yield {
                "dataset": title(group.dataset),
                "method": row.exported_label,
                "point": row.point,
                "figures": {heading: _figure(value) for heading, value in values.items()},
                "trials": len(row.runs),
                "approximate": row.first.approximate if row.first else None,
                "wire": row.first.wire if row.first else None,
                "gradient_wire": row.first.gradient_wire if row.first else None,
                "auto_chose": notes.listed(chosen, "; ") or None,
                "problem": notes.listed(reasons, "; ") or None,
                "warnings": " ".join(dict.fromkeys(warnings)) or None,
                "synthetic": is_synthetic(group.dataset),
                "device": used.device_names(" and ") or None,
                "backend": used.backend,
                "cluster": cluster.removeprefix("Cluster: "),
                "disturbed": bool(disturbed) if disturbed or is_known else None,
                "disturbance": notes.listed(evidence, " ") or None,
                "attempts": max(run.num_attempts for run in row.trials.values()),
                "best_by_validation": row in best if best else None,
            } | (_target_details(group, row) if TIME_TO_ACCURACY in shown else {})


def _figure(value: CellValue) -> dict[str, Any]:
    figure = {
        "mean": value.sample.mean,
        "sd": value.sample.spread,
        "within_spread": value.is_within_spread,
        "values": value.sample.values,
    }
    if value.sample.is_ratio:
        low, high = value.interval or (None, None)
        figure |= {"low": low, "high": high, "disturbed": value.is_disturbed}
    return figure


def _target_details(group: Group, row: Row) -> dict[str, Any]:
    accuracy = group.target[0] if group.target else None
    return {"target_accuracy": accuracy, "target_missed": notes.missed_target(row) or None}


def _csv(rows: Sequence[dict[str, Any]]) -> str:
    """Write CSV with all text quoted, so that no locale takes a `;` or a tab for a delimiter."""

    def escape(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return "'" + one_line(value) if _FORMULA.match(one_line(value)) else one_line(value)

    text = io.StringIO()
    headings = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(map(escape, headings))
    writer.writerows([escape(row.get(key)) for key in headings] for row in rows)
    return text.getvalue()


def _results_csv(tables: Sequence[ReportTable]) -> str:
    rows = []
    for entry in _entries(tables):
        row = {key: entry.pop(key) for key in ("dataset", "method")}
        for axis, value in entry.pop("point").items():
            row[f"grid {axis}"] = json.dumps(value) if isinstance(value, list | dict) else value
        for heading, figure in entry.pop("figures").items():
            row |= {heading: figure["mean"], f"{heading} sd": figure["sd"]}
            row[f"{heading} within spread"] = figure["within_spread"]
            details = (key for key in ("low", "high", "disturbed") if key in figure)
            row |= {f"{heading} {key}": figure[key] for key in details}
        rows.append(row | entry)
    return _csv(rows)


def _json(**content: Any) -> str:
    return json.dumps({"format_version": EXPORT_VERSION, **content}, indent=1) + "\n"


def _results_json(tables: Sequence[ReportTable]) -> str:
    experiment = tables[0].groups[0].experiment
    return _json(
        experiment=experiment.name,
        title=experiment.title,
        rows=list(_entries(tables)),
        notes=[{"table": table.title, "notes": table.notes} for table in tables],
    )


def _claims(verdicts: Sequence[Verdict]) -> list[dict[str, Any]]:
    return [
        dict(zip(map(str.lower, HEADINGS), verdict.cells(), strict=True))
        | {"conditions": " ".join(conditions([verdict])), "trials_needed": verdict.trials_needed}
        for verdict in verdicts
    ]


def _markdown(table: ReportTable) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", one_line(text))

    headings, *rows = table.lines(escape)
    ruled = tabulate(rows, headings, tablefmt="github", disable_numparse=True)
    bullets = "".join(f"- {escape(note)}\n" for note in table.notes)
    return f"### {escape(table.title)}\n\n{ruled}\n\n{bullets}"


def _latex_tables(tables: Sequence[ReportTable]) -> str:
    """Write the tables, with a number after any label that would occur again."""
    seen: Counter[str] = Counter()
    output = []
    for table in tables:
        label = "tab:" + re.sub(r"[^\w.:-]+", "-", table.name, flags=re.ASCII)
        seen[label] += 1
        output.append(_latex(table, label if seen[label] == 1 else f"{label}+{seen[label]}"))
    return "\n".join(output)


def _latex(table: ReportTable, label: str) -> str:
    def escape(text: str) -> str:
        return re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX))

    first, *rows = (" & ".join(row) + r" \\" for row in table.lines(escape))
    is_claims = table.headings[0] == HEADINGS[0]
    alignment = "l" + "r" * (len(table.headings) - 1)
    if is_claims:
        alignment = "".join(_CLAIM_COLUMNS.get(heading, "l") for heading in table.headings)
    small = [r"\par\smallskip\raggedright\footnotesize"]
    small += [rf"{escape(note)}\par" for note in table.notes]
    # A float cannot be broken across pages. The claims' notes alone may fill one.
    size = _CLAIMS_PER_PAGE if is_claims else _ROWS_PER_PAGE
    output = []
    for start in range(0, len(rows), size):
        caption = escape(table.title) + (" (continued)" if start else "")
        part = f"+part{start // size + 1}" if start else ""
        output += [
            r"\begin{table}",
            r"\centering",
            _RULES,
            rf"\caption{{{caption}}}",
            rf"\label{{{label}{part}}}",
            r"\sbox0{",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            first,
            r"\midrule",
            *rows[start : start + size],
            r"\bottomrule",
            r"\end{tabular}}",
            _FITTED,
            *(small if not is_claims and start + size >= len(rows) else []),
            r"\end{table}",
        ]
    return "\n".join([*output, *(["{", *small, "}"] if is_claims else []), ""])


def _markdown_tables(tables: Sequence[ReportTable]) -> str:
    return "\n".join(map(_markdown, tables))


def _document(suffix: str, write: Callable[[Sequence[ReportTable]], str]) -> ExportFormat:
    """Make a format that shows the tables as they are printed."""
    return ExportFormat(
        suffix,
        lambda tables: write(list(map(with_true_units, tables))),
        lambda verdicts: write([claims_table(verdicts)]),
    )


FORMATS = {
    "csv": ExportFormat("csv", _results_csv, lambda verdicts: _csv(_claims(verdicts))),
    "markdown": _document("md", _markdown_tables),
    "latex": _document("tex", _latex_tables),
    "json": ExportFormat("json", _results_json, lambda verdicts: _json(claims=_claims(verdicts))),
}
